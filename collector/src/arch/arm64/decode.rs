//! What arm64 instructions do to control and to the stack.

use super::operation::{FRAME_POINTER, LENGTH, NOP, Operation, SP, Transfer, operations, words};
use crate::arch::{Control, Destination, Instruction, StackEffect};

/// What the instructions since the last change of control have put in each register. An address
/// takes two of them, and a jump through a slot three.
struct Contents([Destination; 32]);

impl Contents {
    const UNKNOWN: Self = Self([Destination::Computed; 32]);

    fn address_in(&self, register: u8, offset: i32) -> Option<u64> {
        let Destination::Direct(address) = self.0[usize::from(register)] else { return None };
        Some(address.wrapping_add_signed(offset.into()))
    }

    fn follow(&mut self, operation: Operation) -> Control {
        let computed = Destination::Computed;
        let mut set = |register: u8, content| self.0[usize::from(register)] = content;
        match operation {
            Operation::Address { to, address } => set(to, Destination::Direct(address)),
            Operation::Write(to) => set(to, computed),
            Operation::Add { to, from, amount } => {
                self.0[usize::from(to)] =
                    self.address_in(from, amount).map_or(computed, Destination::Direct);
            }
            Operation::Transfer(transfer) => self.follow_transfer(transfer),
            Operation::Other => {}
            _ => {
                let Self(known) = std::mem::replace(self, Self::UNKNOWN);
                return control(operation, |register| known[usize::from(register)]);
            }
        }
        Control::Next
    }

    fn follow_transfer(&mut self, transfer: Transfer) {
        let place = |register| self.address_in(transfer.base, transfer.offset_of(register)?);
        let loaded = transfer.registers.map(|register| Some((register?, place(register?))));
        if transfer.added_to_base != 0 {
            self.0[usize::from(transfer.base)] = Destination::Computed;
        }
        for (register, place) in loaded.into_iter().flatten().filter(|_| transfer.is_load) {
            self.0[usize::from(register)] = place.map_or(Destination::Computed, Destination::Slot);
        }
    }
}

pub(super) fn control(operation: Operation, content: impl Fn(u8) -> Destination) -> Control {
    match operation {
        Operation::Call(target) => Control::Call(Destination::Direct(target)),
        Operation::CallRegister(register) => Control::Call(content(register)),
        Operation::Jump(target) => Control::Jump(Destination::Direct(target)),
        Operation::JumpRegister(register) => Control::Jump(content(register)),
        Operation::Branch(target) => Control::Branch(target),
        Operation::Return(_) => Control::Return,
        Operation::Trap => Control::Stop,
        _ => Control::Next,
    }
}

pub(super) fn decode(code: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    let mut contents = Contents::UNKNOWN;
    words(code, address).map(move |(address, word)| {
        let operation = Operation::of(word, address);
        let (control, stack) = (contents.follow(operation), stack_effect(operation));
        Instruction { address, length: LENGTH as u8, control, stack, is_padding: is_padding(word) }
    })
}

pub(super) fn is_padding(word: u32) -> bool {
    matches!(word, NOP | 0)
}

pub(super) fn call_before(code: &[u8], end: u64) -> Option<Destination> {
    let word = u32::from_le_bytes(*code.last_chunk().filter(|_| end.is_multiple_of(LENGTH))?);
    match control(Operation::of(word, end.wrapping_sub(LENGTH)), |_| Destination::Computed) {
        Control::Call(destination) => Some(destination),
        _ => None,
    }
}

pub(super) fn direct_calls_of(target: u64, code: &[u8], address: u64) -> impl Iterator<Item = u64> {
    const CALL: u32 = 0x25;
    let calls = words(code, address).filter(|(_, word)| word >> 26 == CALL);
    calls
        .filter(move |(at, word)| Operation::of(*word, *at) == Operation::Call(target))
        .map(|it| it.0)
}

pub(super) fn addresses_taken(code: &[u8], address: u64) -> impl Iterator<Item = u64> {
    let mut contents = Contents::UNKNOWN;
    operations(code, address).filter_map(move |(_, operation)| {
        // A resolver's branches lie between the halves of its addresses.
        if !matches!(operation, Operation::Branch(_)) {
            contents.follow(operation);
        }
        let Operation::Add { to, .. } = operation else { return None };
        contents.address_in(to, 0)
    })
}

fn stack_effect(operation: Operation) -> StackEffect {
    let growth = match operation {
        Operation::Add { to: SP, from: SP, amount } => -amount,
        Operation::Add { to: SP, from: FRAME_POINTER, amount } => {
            return StackEffect::FromFrame(amount);
        }
        Operation::Add { to: FRAME_POINTER, from: SP, amount } => {
            return StackEffect::SetFrame(amount);
        }
        Operation::Transfer(Transfer { base: SP, added_to_base, .. }) => -added_to_base,
        _ if operation.writes(SP) => return StackEffect::Unknown,
        _ => 0,
    };
    match growth {
        _ if operation.writes(FRAME_POINTER) => StackEffect::DropFrame(growth),
        0 => StackEffect::None,
        _ => StackEffect::Grow(growth),
    }
}

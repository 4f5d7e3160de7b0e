//! Unwind rules for code that has none: follow it to a return, and undo what it does to the frame on
//! the way. This serves the vDSO, PLT stubs, veneers and hand-written assembly.

use std::ops::Range;

use collector_common::unwind::Rule;

use super::frame::{Frame, Saved};
use super::no_return;
use super::operation::{FRAME_POINTER, LENGTH, LINK, Operation, SP, Transfer, operations};
use crate::arch::Row;
use crate::{HashMap, HashSet};

/// Instructions visited for one range, and conditional jumps on one path.
const MAX_STEPS: usize = 1 << 14;
const MAX_BRANCHES: usize = 128;
/// Only the linker's code jumps through these.
const STUB_REGISTERS: [u8; 2] = [16, 17];
/// The instructions of a lazy PLT's header, from its push to its jump.
const HEADER_LENGTH: u64 = 5;

/// A rule for each instruction in `wanted`; `default` where no return is found. `code` starts at `base`.
pub(super) fn rows(code: &[u8], base: u64, wanted: Range<u64>, default: Rule) -> Vec<Row> {
    let (solved, visited) = Default::default();
    let mut search = Search { code, base, solved, visited, steps: 0 };
    let row = |address: u64| {
        let solved_before = search.solved.len();
        let frame = search.solve(address, 0).or_else(|| search.at_call_without_return(address));
        let rule = frame.and_then(|frame| frame.rule(Rule::OFFSET));
        // After a search that found nothing at all, what it visited is not worth another visit.
        if search.solved.len() > solved_before {
            search.visited.clear();
        }
        Row { start: address.max(wanted.start), rule: rule.unwrap_or(default) }
    };
    (wanted.start & !(LENGTH - 1)..wanted.end).step_by(LENGTH as usize).map(row).collect()
}

struct Search<'a> {
    code: &'a [u8],
    base: u64,
    solved: HashMap<u64, Frame>,
    visited: HashSet<u64>,
    steps: usize,
}

impl Search<'_> {
    fn operation(&self, address: u64) -> Option<Operation> {
        let code = self.code.get(usize::try_from(address.checked_sub(self.base)?).ok()?..)?;
        Some(operations(code, address).next()?.1)
    }

    fn at_call_without_return(&self, address: u64) -> Option<Frame> {
        matches!(self.operation(address)?, Operation::Call(_) | Operation::CallRegister(_))
            .then_some(())?;
        let earlier = (1..).map_while(|back| self.operation(address.checked_sub(back * LENGTH)?));
        no_return::frame(&Vec::from_iter(earlier.take(no_return::LONGEST_BODY)))
    }

    /// The header hands the resolver two words, which the resolver takes off.
    fn at_stub_jump(&self, address: u64) -> Frame {
        let before = (1..HEADER_LENGTH)
            .filter_map(|back| self.operation(address.checked_sub(back * LENGTH)?));
        let pushed = before.take_while(|it| !matches!(it, Operation::JumpRegister(_))).find_map(
            |it| match it {
                Operation::Transfer(push @ Transfer { base: SP, .. })
                    if push.registers == [Some(16), Some(LINK)] =>
                {
                    Some(-push.added_to_base)
                }
                _ => None,
            },
        );
        Frame { offset: pushed.unwrap_or(0), ..Frame::EMPTY }
    }

    fn solve(&mut self, mut address: u64, branches: usize) -> Option<Frame> {
        let mut path = Vec::new();
        let mut frame = loop {
            if let Some(known) = self.solved.get(&address) {
                break *known;
            }
            self.steps += 1;
            if self.steps > MAX_STEPS || branches > MAX_BRANCHES || !self.visited.insert(address) {
                return None;
            }
            let (operation, next) = (self.operation(address)?, address.wrapping_add(LENGTH));
            path.push((address, operation));
            address = match operation {
                Operation::Return(LINK) => break Frame::EMPTY,
                Operation::JumpRegister(it) if STUB_REGISTERS.contains(&it) => {
                    break self.at_stub_jump(address);
                }
                Operation::Return(_) | Operation::JumpRegister(_) | Operation::Trap => return None,
                Operation::Branch(target) => {
                    break [next, target]
                        .into_iter()
                        .find_map(|way| self.solve(way, branches + 1))?;
                }
                Operation::Jump(target) => target,
                _ => next,
            };
        };
        for (address, operation) in path.into_iter().rev() {
            frame = before(operation, frame)?;
            self.solved.insert(address, frame);
        }
        Some(frame)
    }
}

/// The frame ahead of `operation`, given the one after it.
pub(super) fn before(operation: Operation, mut frame: Frame) -> Option<Frame> {
    match operation {
        // A call that cannot return leads on into other code, where the link register is in use.
        Operation::Call(_) | Operation::CallRegister(_) => {
            return (frame.link != Saved::InRegister).then_some(frame);
        }
        Operation::Add { to, from: from @ (SP | FRAME_POINTER), amount } if to == frame.base => {
            frame = Frame { base: from, offset: frame.offset.checked_add(amount)?, ..frame };
        }
        Operation::Transfer(transfer)
            if transfer.base == frame.base && !operation.writes(frame.base) =>
        {
            frame.offset = frame.offset.checked_add(transfer.added_to_base)?;
            for (register, saved) in
                [(LINK, &mut frame.link), (FRAME_POINTER, &mut frame.frame_pointer)]
            {
                let place =
                    transfer.offset_of(register).and_then(|it| it.checked_sub(frame.offset));
                match (place.map(Saved::At), transfer.is_load) {
                    (Some(place), true) if *saved == Saved::InRegister => *saved = place,
                    (Some(place), false) if *saved == place => *saved = Saved::InRegister,
                    _ => {}
                }
            }
        }
        _ if operation.writes(frame.base) => return None,
        _ => {}
    }
    if operation.writes(FRAME_POINTER) && frame.frame_pointer == Saved::InRegister {
        frame.frame_pointer = Saved::Lost;
    }
    let loses_link = operation.writes(LINK) && frame.link == Saved::InRegister;
    (!loses_link && frame.offset >= 0).then_some(frame)
}

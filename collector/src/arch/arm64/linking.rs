//! The relocations and stubs that arm64 linkers write.

use object::elf;

use super::decode::decode;
use super::operation::{LANDING_PAD, LENGTH, NOP, Operation, operations, words};
use crate::arch::{Control, Destination, Relocation, StubSlot};

const HEADER: u64 = 32;
const STUB: u64 = 16;
/// With a landing pad or an authentication, and padding.
const GUARDED_STUB: u64 = 24;
/// `stp x16, x30, [sp, #-16]!`
const HEADER_PUSH: u32 = 0xa9bf_7bf0;

pub(super) fn relocation(r_type: u32) -> Option<Relocation> {
    match r_type {
        elf::R_AARCH64_JUMP_SLOT | elf::R_AARCH64_GLOB_DAT => Some(Relocation::Symbol),
        elf::R_AARCH64_RELATIVE => Some(Relocation::Relative),
        elf::R_AARCH64_IRELATIVE => Some(Relocation::Resolver),
        _ => None,
    }
}

/// A static program's table has no header.
pub(super) fn header_size(code: &[u8]) -> u64 {
    if words(code, 0).take(2).any(|(_, word)| word == HEADER_PUSH) { HEADER } else { 0 }
}

/// lld pads a stub that needs no landing pad to the size of the others.
pub(super) fn stub_size(code: &[u8]) -> u64 {
    let stubs = code.get(header_size(code) as usize..).unwrap_or_default();
    let mut last = words(stubs, 0).skip((STUB / LENGTH) as usize - 1);
    let ends_in_jump = last
        .next()
        .is_some_and(|(_, it)| matches!(Operation::of(it, 0), Operation::JumpRegister(_)));
    let is_padded = last.next().is_some_and(|(_, word)| word == NOP);
    if ends_in_jump && !is_padded { STUB } else { GUARDED_STUB }
}

pub(super) fn stub_slots(code: &[u8], address: u64) -> impl Iterator<Item = StubSlot> {
    decode(code, address).filter_map(|instruction| match instruction.control {
        Control::Jump(Destination::Slot(slot)) => Some(StubSlot::Address(slot)),
        _ => None,
    })
}

pub(super) fn sole_jump_target(code: &[u8], address: u64) -> Option<u64> {
    let rest = code.strip_prefix(&LANDING_PAD.to_le_bytes()).unwrap_or(code);
    match operations(code, address).next_back()? {
        (_, Operation::Jump(target)) if rest.len() as u64 == LENGTH => Some(target),
        _ => None,
    }
}

//! arm64. Its instructions are all of one length, so the few that matter are told by their bits.

mod decode;
mod frame;
mod go;
mod late_cfi;
mod linking;
mod listing;
mod no_return;
mod operation;
mod return_path;
#[cfg(test)]
mod tests;
mod trampolines;

use std::ops::Range;

use collector_common::unwind::Rule;
use collector_common::unwind::arm64::NUMBERS;
use gimli::{Register, UnwindTableRow};

use self::operation::{LENGTH, LINK, SP, words};
use super::{
    Destination, Disassembled, FrameLayout, FrameState, GoCode, Instruction, InstructionSet, Items,
    PerfAbi, Relocation, Row, StubSlot,
};

const PERF: PerfAbi = PerfAbi {
    ip: 32,
    sp: SP,
    link: Some(LINK),
    for_unwinder: &NUMBERS,
    general_mask: (1 << 33) - 1,
    vector_mask: 0,
    has_precise_levels: false,
};

pub(super) struct Arm64;

impl InstructionSet for Arm64 {
    fn decode<'a>(&self, code: &'a [u8], address: u64) -> Items<'a, Instruction> {
        Box::new(decode::decode(code, address))
    }

    fn decode_first(&self, code: &[u8], address: u64) -> Option<Instruction> {
        decode::decode(code, address).next()
    }

    fn disassemble(&self, code: &[u8], address: u64) -> Vec<Disassembled> {
        listing::disassemble(code, address)
    }

    fn call_before(&self, code: &[u8], end: u64) -> Option<Destination> {
        decode::call_before(code, end)
    }

    fn direct_calls_of<'a>(&self, target: u64, code: &'a [u8], address: u64) -> Items<'a, u64> {
        Box::new(decode::direct_calls_of(target, code, address))
    }

    fn addresses_taken<'a>(&self, code: &'a [u8], address: u64) -> Items<'a, u64> {
        Box::new(decode::addresses_taken(code, address))
    }

    fn sole_jump_target(&self, code: &[u8], address: u64) -> Option<u64> {
        linking::sole_jump_target(code, address)
    }

    fn is_indirect_thunk(&self, _: &[u8]) -> bool {
        false
    }

    fn is_filler(&self, code: &[u8]) -> bool {
        code.len() as u64 >= LENGTH && words(code, 0).all(|(_, word)| decode::is_padding(word))
    }

    fn frame_layout(&self) -> FrameLayout {
        FrameLayout { pushed_by_call: 0, frame_pointer_depth: None, pointer_bytes: 8 }
    }

    fn dwarf_numbers(&self) -> [u8; 16] {
        NUMBERS
    }

    fn rule_from_cfi(
        &self,
        row: &UnwindTableRow<usize>,
        return_column: Register,
        _: &[u8],
    ) -> Rule {
        frame::compile(row, return_column)
    }

    fn late_cfi_reach(&self) -> u64 {
        late_cfi::REACH
    }

    fn rows_for_late_cfi(&self, row: Row, code: &[u8], next: Rule) -> Vec<Row> {
        late_cfi::rows(row, code, next)
    }

    fn rows_from_go(&self, function: &GoCode) -> Vec<Row> {
        go::rows(function)
    }

    fn go_current_goroutine(&self, systemstack: &[u8]) -> Option<i32> {
        go::current_goroutine(systemstack)
    }

    fn trampolines(&self, code: &[u8], address: u64) -> Vec<(Range<u64>, Rule)> {
        trampolines::find(code, address)
    }

    fn rows_from_code(
        &self,
        code: &[u8],
        address: u64,
        _: (u64, bool),
        wanted: Range<u64>,
        default: Rule,
    ) -> Vec<Row> {
        return_path::rows(code, address, wanted, default)
    }

    fn frame_state(&self, rule: Rule, _: u64) -> Option<FrameState> {
        frame::state(rule)
    }

    fn returns_to_link_register(&self, rule: Rule) -> bool {
        frame::returns_to_link_register(rule)
    }

    fn relocation(&self, r_type: u32) -> Option<Relocation> {
        linking::relocation(r_type)
    }

    fn stub_header_size(&self, code: &[u8]) -> u64 {
        linking::header_size(code)
    }

    fn stub_size(&self, code: &[u8]) -> u64 {
        linking::stub_size(code)
    }

    fn stub_size_in(&self, _: &str, code: &[u8]) -> u64 {
        linking::stub_size(code)
    }

    fn stub_slots<'a>(&self, code: &'a [u8], address: u64) -> Items<'a, StubSlot> {
        Box::new(linking::stub_slots(code, address))
    }

    /// Above the first page, and below what only a request for 52-bit addresses gives.
    fn user_addresses(&self) -> Range<u64> {
        4096..1 << 48
    }

    fn perf(&self) -> &'static PerfAbi {
        &PERF
    }
}

//! x86-64, decoded by `iced_x86`.

mod cfi;
mod decode;
mod entry_path;
mod go;
mod linking;
mod listing;
mod return_path;
#[cfg(all(test, target_arch = "x86_64"))]
mod tests;
mod trampolines;

use std::ops::Range;

use collector_common::unwind::Rule;
pub use decode::{addresses_taken, decode, is_indirect_thunk};
use gimli::{Register, UnwindTableRow};
pub use listing::disassemble;

use super::{
    Destination, Disassembled, FrameLayout, FrameState, GoCode, Instruction, InstructionSet, Items,
    PerfAbi, Relocation, Row, StubSlot,
};

pub const MAX_INSTRUCTION: usize = 15;
/// What a call pushes.
pub const WORD: u32 = 8;

const FRAME_LAYOUT: FrameLayout =
    FrameLayout { pushed_by_call: WORD, frame_pointer_depth: Some(2 * WORD), pointer_bytes: WORD };

const PERF: PerfAbi = PerfAbi {
    ip: 8,
    sp: 7,
    link: None,
    for_unwinder: &[0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23],
    // With `ip`, `flags`, `cs` and `ss`; the kernel refuses the other segments.
    general_mask: 0x00ff_0fff,
    // Both halves of `xmm0`.
    vector_mask: 0b11 << 32,
    has_precise_levels: true,
};

pub(super) struct X86_64;

impl InstructionSet for X86_64 {
    fn decode<'a>(&self, code: &'a [u8], address: u64) -> Items<'a, Instruction> {
        Box::new(decode(code, address))
    }

    fn decode_first(&self, code: &[u8], address: u64) -> Option<Instruction> {
        decode(code, address).next()
    }

    fn disassemble(&self, code: &[u8], address: u64) -> Vec<Disassembled> {
        disassemble(code, address).collect()
    }

    fn call_before(&self, code: &[u8], end: u64) -> Option<Destination> {
        decode::call_before(code, end)
    }

    fn direct_calls_of<'a>(&self, target: u64, code: &'a [u8], address: u64) -> Items<'a, u64> {
        Box::new(decode::direct_calls_of(target, code, address))
    }

    fn addresses_taken<'a>(&self, code: &'a [u8], address: u64) -> Items<'a, u64> {
        Box::new(addresses_taken(code, address))
    }

    fn sole_jump_target(&self, code: &[u8], address: u64) -> Option<u64> {
        linking::sole_jump_target(code, address)
    }

    fn is_indirect_thunk(&self, code: &[u8]) -> bool {
        is_indirect_thunk(code)
    }

    fn is_filler(&self, code: &[u8]) -> bool {
        return_path::is_filler(code)
    }

    fn frame_layout(&self) -> FrameLayout {
        FRAME_LAYOUT
    }

    fn dwarf_numbers(&self) -> [u8; 16] {
        std::array::from_fn(|number| number as u8)
    }

    fn rule_from_cfi(&self, row: &UnwindTableRow<usize>, _: Register, section: &[u8]) -> Rule {
        cfi::compile(row, section)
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
        (from, is_start): (u64, bool),
        wanted: Range<u64>,
        default: Rule,
    ) -> Vec<Row> {
        let mut rows = return_path::rows_from_code(code, address, from, wanted.clone(), default);
        if rows.iter().any(|row| row.rule == default) {
            let from_entries = entry_path::rules(code, address, from..wanted.end, is_start);
            for row in rows.iter_mut().filter(|row| row.rule == default) {
                let at = from_entries.partition_point(|(known, _)| known.end <= row.start);
                let found = from_entries.get(at).filter(|(known, _)| known.contains(&row.start));
                row.rule = found.map_or(default, |(_, rule)| *rule);
            }
        }
        rows
    }

    fn frame_state(&self, rule: Rule, offset: u64) -> Option<FrameState> {
        cfi::frame_state(rule, offset)
    }

    fn relocation(&self, r_type: u32) -> Option<Relocation> {
        linking::relocation(r_type)
    }

    fn stub_size(&self, code: &[u8]) -> u64 {
        linking::stub_size(code)
    }

    fn stub_size_in(&self, section: &str, code: &[u8]) -> u64 {
        linking::stub_size_in(section, code)
    }

    fn stub_slots<'a>(&self, code: &'a [u8], address: u64) -> Items<'a, StubSlot> {
        Box::new(linking::stub_slots(code, address))
    }

    /// Above the first page, and below what only a request for five levels of page tables gives.
    fn user_addresses(&self) -> Range<u64> {
        4096..1 << 47
    }

    fn perf(&self) -> &'static PerfAbi {
        &PERF
    }
}

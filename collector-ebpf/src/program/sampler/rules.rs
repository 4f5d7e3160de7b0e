//! Finds the unwind rule for an address.

use collector_common::store::mix;
use collector_common::tables::{MAX_RANGE_PARTS, MAX_ROW_PARTS, PAGE_BITS, PartKey};
use collector_common::unwind::{Rule, UnwindEnd};

use super::scratch::{CACHED_RULE_BITS, Scratch};
use crate::program::kernel::{self, opaque, read_volatile};
use crate::program::maps::{RANGES, ROWS};

/// Sets `scratch.walk.rule`.
///
/// `BadFrame` means that the address is in no known code; `NoTable`, that its rows are not loaded.
#[inline(always)]
pub fn find(scratch: &mut Scratch, address: u64) -> Result<(), UnwindEnd> {
    let (tag, slot) = cache_place(scratch, address);
    if scratch.rules[slot].tag != tag {
        search_tables(scratch, address)?;
        scratch.rules[slot].tag = tag;
        scratch.rules[slot].rule = scratch.walk.rule;
    }
    scratch.walk.rule = scratch.rules[slot].rule;
    Ok(())
}

#[inline(always)]
pub fn cached_slot(scratch: &Scratch, address: u64) -> Option<usize> {
    let (tag, slot) = cache_place(scratch, address);
    (scratch.rules[slot].tag == tag).then_some(slot)
}

#[inline(always)]
fn cache_place(scratch: &Scratch, address: u64) -> (u64, usize) {
    let tag = address ^ read_volatile(&scratch.process.ranges);
    let slot = opaque(mix(0, tag) >> (u64::BITS - CACHED_RULE_BITS));
    (tag, slot as usize % (1 << CACHED_RULE_BITS))
}

/// The state of a walk along a table's parts.
struct PartSearch<'a> {
    key: &'a mut PartKey,
    wanted: u64,
}

extern "C" fn next_range_part(_: u64, search: &mut PartSearch<'_>) -> i64 {
    let further =
        kernel::lookup(&RANGES, search.key).is_some_and(|part| part.next <= search.wanted);
    search.key.part += u32::from(further);
    (!further).into()
}

extern "C" fn next_row_part(_: u64, search: &mut PartSearch<'_>) -> i64 {
    let further = kernel::lookup(&ROWS, search.key).is_some_and(|part| part.next <= search.wanted);
    search.key.part += u32::from(further);
    (!further).into()
}

#[inline(always)]
fn search_tables(scratch: &mut Scratch, address: u64) -> Result<(), UnwindEnd> {
    let key = &mut scratch.part;
    *key = PartKey { table: scratch.process.ranges, page: 0, part: 0 };
    kernel::bpf_loop(MAX_RANGE_PARTS, next_range_part, &mut PartSearch { key, wanted: address });
    let part = kernel::lookup(&RANGES, key).ok_or(UnwindEnd::NoTable)?;
    let position = search(&part.starts, address);
    let start = *element(&part.starts, position).ok_or(UnwindEnd::BadFrame)?;
    let range = element(&part.ranges, position).ok_or(UnwindEnd::BadFrame)?;
    if address < start || address >= range.end {
        return Err(UnwindEnd::BadFrame);
    }
    if range.module == 0 {
        scratch.walk.rule = Rule::of_kind(range.kind as u8);
        return Ok(());
    }

    let offset = address.wrapping_add(range.to_offset);
    let in_page = offset & ((1 << PAGE_BITS) - 1);
    *key = PartKey { table: range.module.into(), page: (offset >> PAGE_BITS) as u32, part: 0 };
    kernel::bpf_loop(MAX_ROW_PARTS, next_row_part, &mut PartSearch { key, wanted: in_page });
    let part = kernel::lookup(&ROWS, key).ok_or(UnwindEnd::NoTable)?;
    let position = search(&part.starts, in_page);
    scratch.walk.rule = *element(&part.rules, position).ok_or(UnwindEnd::NoTable)?;
    Ok(())
}

#[inline(always)]
fn element<T, const N: usize>(array: &[T; N], position: usize) -> Option<&T> {
    array.get(opaque(position as u64) as usize)
}

/// The position of the last start that is not above `wanted`, or 0. No branch depends on the data,
/// which spares the verifier a path for each outcome. Values are below 2^63.
#[inline(always)]
fn search<T: Copy + Into<u64>, const N: usize>(starts: &[T; N], wanted: u64) -> usize {
    let (mut position, mut left) = (0, N);
    while left > 1 {
        let half = left / 2;
        let start = element(starts, position + half).map_or(0, |start| (*start).into());
        let above = opaque((opaque(wanted.wrapping_sub(start)) as i64 >> 63) as u64);
        position += half & !above as usize;
        left -= half;
    }
    position
}

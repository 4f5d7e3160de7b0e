//! Compiles unwind information into rows, for any part of a file on demand. Each source fills the
//! gaps of the one before: `.eh_frame`, `.debug_frame`, Go's table, and the code itself.

use std::ops::Range;

use collector_common::unwind::Rule;
use gimli::UnwindContext;

use super::Binary;
use super::eh_frame::{Entries, Entry};
use super::gaps::{Gap, Gaps};
use crate::arch::{InstructionSet, Row};

/// Bounds the work that a damaged file can cause in one call.
const MAX_CFI_BYTES: usize = 16 << 20;
/// No trampoline is longer.
const TRAMPOLINE: u64 = 32;
const MAX_TRAMPOLINES: usize = 16;
/// Nor does any lie inside a function of more bytes than this.
const SHORT_FUNCTION: u64 = 256;

impl Binary {
    /// The rule at one address. Callers that ask often keep the answer.
    pub fn rule_at(&self, address: u64) -> Rule {
        let rows = self.rows(address..address.saturating_add(1));
        rows.first().map_or(Rule::of_kind(Rule::UNSUPPORTED), |row| row.rule)
    }

    /// Rows that cover all of `addresses`, in order, no two neighbours alike.
    pub fn rows(&self, addresses: Range<u64>) -> Vec<Row> {
        let Some(isa) = self.instruction_set() else {
            return vec![Row { start: addresses.start, rule: Rule::of_kind(Rule::UNSUPPORTED) }];
        };
        let (gaps, mut rows) = (Gaps::of(self, isa), Vec::new());
        let reach = isa.late_cfi_reach();
        let wanted = addresses.start.saturating_sub(reach)..addresses.end.saturating_add(reach);
        let whole = Gap { origin: 0, wanted: wanted.clone() };
        compile(isa, self.eh_frame_entries(), whole, &mut rows, |gap, rows| {
            compile(isa, self.debug_frame_entries(), gap, rows, |gap, rows| gaps.fill(gap, rows));
        });
        let mut rows = tidy(rows);
        if reach > 0 {
            rows = self.with_late_cfi(isa, &rows, wanted.end);
            rows.iter_mut().for_each(|row| row.start = row.start.max(addresses.start));
            rows = tidy(rows);
        }
        for (range, rule) in self.trampolines(isa, &addresses) {
            overlay(&mut rows, range.start.max(addresses.start)..range.end, rule);
        }
        rows.retain(|row| row.start < addresses.end);
        tidy(rows)
    }

    fn with_late_cfi(&self, isa: &dyn InstructionSet, rows: &[Row], end: u64) -> Vec<Row> {
        let last = Row { start: end, rule: Rule::of_kind(Rule::UNSUPPORTED) };
        let mended = rows.iter().zip(rows.iter().skip(1).chain([&last])).flat_map(|(row, next)| {
            let length = next.start.saturating_sub(row.start) as usize;
            let code =
                self.bytes_at(row.start).map_or(&[][..], |all| &all[..length.min(all.len())]);
            [*row].into_iter().chain(isa.rows_for_late_cfi(*row, code, next.rule))
        });
        mended.collect()
    }

    /// Those that reach into `addresses`.
    fn trampolines(
        &self,
        isa: &dyn InstructionSet,
        addresses: &Range<u64>,
    ) -> Vec<(Range<u64>, Rule)> {
        let near =
            addresses.start.saturating_sub(TRAMPOLINE)..addresses.end.saturating_add(TRAMPOLINE);
        // The code is then not read at all, which spares a page fault.
        if self.is_in_long_function(&near) {
            return Vec::new();
        }
        let in_section = |section: Range<u64>| {
            let (start, end) = (section.start.max(near.start), section.end.min(near.end));
            let code = self.bytes_at(start)?.get(..end.checked_sub(start)? as usize)?;
            Some(isa.trampolines(code, start))
        };
        let found = self.code_sections().filter_map(in_section).flatten();
        let is_wanted = |&Range { start, end }: &Range<u64>| {
            start < addresses.end
                && end > addresses.start
                && !self.is_in_long_function(&(start..start.saturating_add(TRAMPOLINE)))
        };
        found.filter(|(range, _)| is_wanted(range)).take(MAX_TRAMPOLINES).collect()
    }

    fn is_in_long_function(&self, addresses: &Range<u64>) -> bool {
        let entry = self.unwind_entry_at(addresses.start);
        entry.is_some_and(|it| {
            addresses.end <= it.end && it.end.wrapping_sub(it.start) > SHORT_FUNCTION
        })
    }

    /// Like [`Self::rows`], with file offsets in place of addresses.
    pub fn rows_by_offset(&self, offsets: Range<u64>) -> Vec<Row> {
        let mut rows = vec![Row { start: offsets.start, rule: Rule::of_kind(Rule::GAP) }];
        let mut covered = offsets.start;
        for (part, address) in self.loaded_parts(offsets) {
            if part.start >= covered {
                covered = part.end;
                let found = self.rows(address..address.saturating_add(part.end - part.start));
                rows.extend(
                    found
                        .into_iter()
                        .map(|row| Row { start: row.start - address + part.start, ..row }),
                );
            }
        }
        tidy(rows)
    }
}

/// Appends the rows that `entries` have for `gap`, and has `fill` append those between them.
fn compile(
    isa: &dyn InstructionSet,
    entries: Option<Entries<'_>>,
    Gap { mut origin, wanted }: Gap,
    rows: &mut Vec<Row>,
    fill: impl Fn(Gap, &mut Vec<Row>),
) {
    let mut covered = wanted.start;
    if let Some(entries) = entries {
        let mut context = Box::new(UnwindContext::new());
        let mut budget = MAX_CFI_BYTES;
        let first = entries.count_up_to(wanted.start).saturating_sub(1);
        let last = entries.count_up_to(wanted.end.saturating_sub(1));
        for entry in (first..last).take(MAX_CFI_BYTES / 64).filter_map(|at| entries.get(at)) {
            let Some(left) = budget.checked_sub(entry.entry_len() + entry.cie().entry_len()) else {
                break;
            };
            budget = left;
            let part = entry.initial_address().max(covered)..entry.end_address().min(wanted.end);
            if part.is_empty() {
                origin = origin.max(entry.end_address().min(covered));
                continue;
            }
            if covered < part.start {
                fill(Gap { origin, wanted: covered..part.start }, rows);
            }
            (covered, origin) = (part.end, part.end);
            compile_entry(isa, &entries, &entry, part, &mut context, rows);
        }
    }
    if covered < wanted.end {
        fill(Gap { origin, wanted: covered..wanted.end }, rows);
    }
}

fn compile_entry<'a>(
    isa: &dyn InstructionSet,
    entries: &Entries<'a>,
    entry: &Entry<'a>,
    part: Range<u64>,
    context: &mut UnwindContext<usize>,
    rows: &mut Vec<Row>,
) {
    if entry.is_signal_trampoline() {
        return rows.push(Row { start: part.start, rule: Rule::of_kind(Rule::SIGNAL) });
    }
    let mut covered = part.start;
    entries.with_rows(entry, context, |table| {
        while covered < part.end {
            let row = table.next_row().ok()??;
            if row.end_address() > covered {
                let rule =
                    isa.rule_from_cfi(row, entry.cie().return_address_register(), entries.section);
                rows.push(Row { start: covered, rule });
                covered = row.end_address();
            }
        }
        Some(())
    });
    if covered < part.end {
        rows.push(Row { start: covered, rule: Rule::of_kind(Rule::UNSUPPORTED) });
    }
}

fn overlay(rows: &mut Vec<Row>, range: Range<u64>, rule: Rule) {
    let first = rows.partition_point(|row| row.start < range.start);
    let after = rows.partition_point(|row| row.start <= range.end);
    let resumed = rows[..after].last().map(|row| Row { start: range.end, ..*row });
    rows.splice(first..after, [Row { start: range.start, rule }].into_iter().chain(resumed));
}

/// Keeps the last of the rows that start together, and the first of those that say the same.
fn tidy(mut rows: Vec<Row>) -> Vec<Row> {
    rows.dedup_by(|later, earlier| {
        let same_start = later.start == earlier.start;
        if same_start {
            *earlier = *later;
        }
        same_start
    });
    rows.dedup_by_key(|row| row.rule);
    rows
}

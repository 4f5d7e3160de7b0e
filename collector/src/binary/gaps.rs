//! Rules for code that `.eh_frame` leaves out.

use std::ops::Range;

use collector_common::unwind::Rule;

use super::{Binary, Row};

/// Room for the dynamic linker's `_start`, which has no entry and runs on into `_dl_start_user`.
const ENTRY_CODE: u64 = 96;

impl Binary {
    /// The rule for code of which nothing more is known.
    pub(super) fn default_rule(&self) -> Rule {
        let keeps_frame_pointers = self.section(".gopclntab").is_some()
            || self.section(".note.go.buildid").is_some()
            || self.unwind_entries().is_none_or(|entries| entries.count() == 0);
        Rule::of_kind(if keeps_frame_pointers { Rule::FRAME_POINTER } else { Rule::GAP })
    }

    pub(super) fn fill_gap(&self, gap: Range<u64>, default: Rule, rows: &mut Vec<Row>) {
        rows.push(Row { start: gap.start, rule: default });
        let entry = self.headers.entry..self.headers.entry.saturating_add(ENTRY_CODE);
        if entry.start < gap.end
            && gap.start < entry.end
            && self.unwind_entry_at(entry.start).is_none()
        {
            rows.push(Row {
                start: entry.start.max(gap.start),
                rule: Rule::of_kind(Rule::OUTERMOST),
            });
            if entry.end < gap.end {
                rows.push(Row { start: entry.end, rule: default });
            }
        }
    }
}

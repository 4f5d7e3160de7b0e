//! The text report.

use std::fmt::Write;

use super::Options;
use crate::profile::{Functions, Profile, percent};
use crate::text::printable;

pub fn render(profile: &Profile, options: &Options) -> String {
    let functions = Functions::new(&profile.tables);
    let mut text = String::new();
    for (index, totals) in profile.all_totals() {
        let name = printable(&profile.events[usize::from(index)].name);
        let _ = writeln!(text, "{name}: {} samples", totals.weight.samples);
        let mut own = crate::IndexMap::<_, u64>::default();
        for (entry, weight) in profile.entries_of(index) {
            *own.entry(functions.physical(entry.stack(options.view).leaf)).or_default() +=
                totals.amount(weight);
        }
        own.sort_by(|_, left, _, right| right.cmp(left));
        for (id, amount) in own.iter().take(20) {
            let share = percent(*amount, totals.amount(totals.weight));
            let _ = writeln!(text, "{share:6.1}%  {}", printable(&functions[*id].name));
        }
    }
    text
}

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::Mapping;

/// A process that remaps without end must not grow our memory with it.
const MAX_REPLACED: usize = 4096;

#[derive(Clone)]
struct Timed {
    mapping: Mapping,
    since: u64,
}

/// The mappings of one program image over time. The kernel reports no unmapping, so a mapping
/// lasts until another takes its place.
#[derive(Clone, Default)]
pub struct AddressSpace {
    current: BTreeMap<u64, Timed>,
    /// Oldest first, each with the time at which it was replaced.
    replaced: VecDeque<(Timed, u64)>,
}

impl AddressSpace {
    /// Returns whether some address changed its meaning.
    pub fn map(&mut self, mapping: Mapping, time: u64) -> bool {
        if mapping.start >= mapping.end {
            return false;
        }
        let (start, end) = (mapping.start, mapping.end);
        let mut changed = false;
        let mut since = time;
        while let Some(old) = self.take_overlapping(start, end) {
            let piece = |start, end| Timed { mapping: old.mapping.slice(start, end), ..old };
            if old.mapping.start < start {
                self.current.insert(old.mapping.start, piece(0, start));
            }
            if old.mapping.end > end {
                self.current.insert(end, piece(end, u64::MAX));
            }
            let covered = piece(start, end);
            let same_bytes = covered.mapping.module == mapping.module
                && covered.mapping.offset == mapping.file_offset(covered.mapping.start);
            if same_bytes {
                since = since.min(old.since);
            } else {
                changed = true;
                self.replaced.push_back((covered, time));
            }
        }
        self.replaced.drain(..self.replaced.len().saturating_sub(MAX_REPLACED));
        self.current.insert(start, Timed { mapping, since });
        changed
    }

    fn take_overlapping(&mut self, start: u64, end: u64) -> Option<Timed> {
        let (&key, last) = self.current.range(..end).next_back()?;
        (last.mapping.end > start).then(|| self.current.remove(&key))?
    }

    /// A few of the mappings that reach into `range` now, or did until just now.
    pub(super) fn lately_within(&self, range: Range<u64>) -> impl Iterator<Item = &Mapping> {
        const FEW: usize = 8;
        let present = self.current.range(..range.end).rev().map(|(_, now)| now).take(FEW);
        let replaced = self.replaced.iter().rev().map(|(old, _)| old).take(FEW);
        let all = present.chain(replaced).map(|timed| &timed.mapping);
        all.filter(move |mapping| mapping.start < range.end && mapping.end > range.start)
    }

    pub(crate) fn size(&self) -> usize {
        self.current.len()
    }

    /// The last address of the highest mapping.
    pub(crate) fn highest_address(&self) -> u64 {
        self.current.last_key_value().map_or(0, |(_, last)| last.mapping.end - 1)
    }

    pub fn overlaps(&self, start: u64, end: u64) -> bool {
        self.current.range(..end).next_back().is_some_and(|(_, last)| last.mapping.end > start)
    }

    /// Whether mapping this would change nothing, as when a JIT flips a page's protection.
    pub fn has(&self, mapping: &Mapping) -> bool {
        self.find(mapping.start, u64::MAX).is_some_and(|known| {
            known.end >= mapping.end && known.slice(mapping.start, mapping.end) == *mapping
        })
    }

    /// Whether each address has meant only one thing.
    pub fn is_settled(&self) -> bool {
        self.replaced.is_empty()
    }

    /// What `address` meant at `time`.
    pub fn find(&self, address: u64, time: u64) -> Option<&Mapping> {
        let later = self.replaced.partition_point(|(_, until)| *until <= time);
        let earlier_meaning = self.replaced.range(later..).map(|(old, _)| old);
        let present_meaning = self.current.range(..=address).next_back().map(|(_, now)| now);
        earlier_meaning
            .chain(present_meaning)
            .find(|timed| timed.mapping.contains(address) && timed.since <= time)
            .map(|timed| &timed.mapping)
    }

    /// The present mappings, by address.
    pub fn mappings(&self) -> impl Iterator<Item = &Mapping> {
        self.current.values().map(|timed| &timed.mapping)
    }

    pub(super) fn forget_before(&mut self, time: u64) {
        self.replaced.retain(|(_, until)| *until >= time);
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::files::Module;
    use crate::model::ModuleKind;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn an_address_means_what_was_last_mapped_there(changes in vec((0..24_u64, 1..8_u64, 0..3_u64), 1..12)) {
            let mut space = AddressSpace::default();
            let mut history = Vec::new();
            for (time, (start, length, offset)) in (1..).zip(changes) {
                let module = Module::new(format!("{time}"), ModuleKind::File, None, None);
                history.push(Mapping { start, end: start + length, offset, executable: true, module });
                space.map(history[history.len() - 1].clone(), time);
            }
            for (time, address) in (0..=history.len()).flat_map(|time| (0..32).map(move |address| (time, address))) {
                let meaning = |mapping: &Mapping| (mapping.module.id(), mapping.file_offset(address));
                let expected = history[..time].iter().rfind(|mapping| mapping.contains(address));
                prop_assert_eq!(space.find(address, time as u64).map(meaning), expected.map(meaning));
            }
        }
    }
}

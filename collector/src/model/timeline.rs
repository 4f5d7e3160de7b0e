//! When samples were taken. It is kept beside them, so that stacks are still judged and named once
//! however many moments they have.

use std::ops::Range;

use crate::model::Weight;

const MAX_BUCKETS: u64 = 1024;
/// About a millisecond, in nanoseconds. Widths are powers of two, so that any two timelines align.
const FIRST_WIDTH: u64 = 1 << 20;
/// Cells beyond one for each item. They take 8 MB.
const MAX_EXTRA_CELLS: usize = 1 << 18;
const NO_CELL: u32 = u32::MAX;

/// Samples of one item, spread evenly over a run of buckets. So a long wait is one cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Cell {
    /// An index into a recording's samples, or into a profile's entries.
    pub item: u32,
    /// The time of its start, divided by the width of a bucket.
    pub first: u64,
    pub buckets: u32,
}

/// Buckets double in width as it grows. It is empty for a source that keeps no times.
#[derive(Clone, Debug)]
pub(crate) struct Timeline {
    /// With their samples, and the sum of their periods.
    cells: Vec<(Cell, [u64; 2])>,
    /// For each item, the index of its newest cell. Samples mostly come in the order of their
    /// times, so only that one can take another.
    newest: Vec<u32>,
    /// Some came out of order, so a cell may be there twice.
    may_repeat: bool,
    /// For cells, where making room has freed too little to try again soon.
    least_room: usize,
    bucket_width: u64,
    earliest: u64,
    latest: u64,
}

impl Default for Timeline {
    fn default() -> Self {
        Self {
            cells: Vec::new(),
            newest: Vec::new(),
            may_repeat: false,
            least_room: 0,
            bucket_width: FIRST_WIDTH,
            earliest: u64::MAX,
            latest: 0,
        }
    }
}

impl Timeline {
    /// `span` is on the clock of [`Origin::span`](crate::model::Origin), and empty for a moment.
    pub(crate) fn add(&mut self, item: u32, span: Range<u64>, weight: Weight) {
        let last = span.end.saturating_sub(1).max(span.start);
        (self.earliest, self.latest) = (self.earliest.min(span.start), self.latest.max(last));
        if self.newest.len() <= item as usize {
            self.newest.resize(item as usize + 1, NO_CELL);
        }
        while self.buckets() > MAX_BUCKETS {
            self.widen(self.bucket_width * 2);
        }
        if self.cells.len() > self.least_room.max(self.newest.len() + MAX_EXTRA_CELLS) {
            self.make_room();
            self.least_room = self.cells.len() / 8 * 9;
        }
        let cell = self.cell(item, span.start, last);
        let amounts = [weight.samples, weight.period];
        if !self.add_to_newest(cell, amounts, self.cells.len()) {
            self.cells.push((cell, amounts));
        }
    }

    /// Leaves enough that it is not soon needed again.
    fn make_room(&mut self) {
        loop {
            self.join_repeats();
            // With two buckets left, cells grow only with the items.
            if self.cells.len() <= self.newest.len() + MAX_EXTRA_CELLS / 8 * 7
                || self.buckets() <= 2
            {
                return;
            }
            self.widen(self.bucket_width * 2);
        }
    }

    /// Adds the cells of `other`, whose items `renumber` gives new indexes or leaves out.
    pub(crate) fn merge(&mut self, other: &Self, renumber: impl Fn(usize) -> Option<u32>) {
        self.widen(other.bucket_width);
        for (cell, weight) in other.cells() {
            if let Some(item) = renumber(cell.item as usize) {
                self.add(item, cell.span(other.bucket_width), weight);
            }
        }
    }

    /// Adds the cells of `other`, which covers `span`, as if that began at `start`.
    pub(crate) fn merge_moved(&mut self, other: &Self, span: &Range<u64>, start: u64) {
        self.widen(other.bucket_width);
        // The first and the last bucket reach beyond the span.
        let moved = |time: u64| start.saturating_add(time.min(span.end).saturating_sub(span.start));
        for (cell, weight) in other.cells() {
            let Range { start, end } = cell.span(other.bucket_width);
            self.add(cell.item, moved(start.min(span.end.saturating_sub(1)))..moved(end), weight);
        }
    }

    pub(crate) fn bucket_width(&self) -> u64 {
        self.bucket_width
    }

    /// A width that is no power of two is rounded down to one.
    pub(crate) fn widen(&mut self, width: u64) {
        if width / 2 < self.bucket_width {
            return;
        }
        let old = std::mem::replace(&mut self.bucket_width, 1 << width.ilog2());
        self.rebuild(old);
    }

    /// Makes each cell the only one of its item and buckets.
    pub(crate) fn join_repeats(&mut self) {
        if std::mem::take(&mut self.may_repeat) {
            self.cells.sort_unstable_by_key(|(cell, _)| *cell);
            self.rebuild(self.bucket_width);
        }
    }

    /// Enters the cells again, in place. Their buckets were of `old_width`.
    fn rebuild(&mut self, old_width: u64) {
        self.newest.fill(NO_CELL);
        let mut kept = 0;
        for index in 0..self.cells.len() {
            let (cell, amounts) = self.cells[index];
            let span = cell.span(old_width);
            let cell = self.cell(cell.item, span.start, span.end - 1);
            if !self.add_to_newest(cell, amounts, kept) {
                self.cells[kept] = (cell, amounts);
                kept += 1;
            }
        }
        self.cells.truncate(kept);
    }

    /// Their weights have no latency. See also [`Self::join_repeats`].
    pub(crate) fn cells(&self) -> impl Iterator<Item = (Cell, Weight)> {
        let weight = |&[samples, period]: &[u64; 2]| Weight { samples, period, latency: 0 };
        self.cells.iter().map(move |(cell, amounts)| (*cell, weight(amounts)))
    }

    pub(super) fn approximate_size(&self) -> usize {
        self.cells.capacity() * size_of::<(Cell, [u64; 2])>() + size_of_val(&self.newest[..])
    }

    fn bucket_at(&self, time: u64) -> u64 {
        time >> self.bucket_width.trailing_zeros()
    }

    fn buckets(&self) -> u64 {
        self.bucket_at(self.latest) - self.bucket_at(self.earliest) + 1
    }

    fn cell(&self, item: u32, start: u64, last: u64) -> Cell {
        let first = self.bucket_at(start);
        Cell { item, first, buckets: (self.bucket_at(last).saturating_sub(first) + 1) as u32 }
    }

    /// False if the item's newest cell is another. `cell` must then be put at the index `free`.
    fn add_to_newest(&mut self, cell: Cell, amounts: [u64; 2], free: usize) -> bool {
        let newest = &mut self.newest[cell.item as usize];
        if let Some((known, sums)) = self.cells.get_mut(*newest as usize) {
            if *known == cell {
                *sums = [0, 1].map(|index| sums[index].saturating_add(amounts[index]));
                return true;
            }
            self.may_repeat |= cell < *known;
        }
        *newest = free as u32;
        false
    }
}

impl Cell {
    pub(crate) fn span(self, bucket_width: u64) -> Range<u64> {
        let time = |bucket: u64| bucket.saturating_mul(bucket_width);
        time(self.first)..time(self.first.saturating_add(self.buckets.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Entry, Event, Filter, Frame, Profile, RawAddress, Task};

    const ONE: Weight = Weight { samples: 1, period: 10, latency: 0 };
    const SECOND: u64 = 1_000_000_000;

    #[test]
    fn an_hour_fits_a_thousand_buckets_and_a_long_wait_one_cell() {
        let mut timeline = Timeline::default();
        for second in 0..3600 {
            timeline.add(0, second * SECOND..second * SECOND, ONE);
        }
        timeline.add(1, 0..3000 * SECOND, ONE);
        let of = |item| timeline.cells().filter(move |(cell, _)| cell.item == item);
        assert!((512..=1024).contains(&of(0).count()), "{}", of(0).count());
        let early = of(0).filter(|(cell, _)| cell.span(timeline.bucket_width).start < 600 * SECOND);
        assert!(early.map(|(_, weight)| weight.samples).sum::<u64>().abs_diff(600) <= 5);
        assert_eq!(of(1).count(), 1);
    }

    #[test]
    fn too_many_cells_cost_precision_and_no_sample() {
        let mut timeline = Timeline::default();
        for (item, bucket) in (0..600).flat_map(|item| (0..500).map(move |it| (item, it))) {
            timeline.add(item, bucket * FIRST_WIDTH..bucket * FIRST_WIDTH, ONE);
        }
        assert_eq!(timeline.bucket_width, 2 * FIRST_WIDTH);
        assert_eq!(timeline.cells().map(|(_, weight)| weight.samples).sum::<u64>(), 600 * 500);
    }

    #[test]
    fn samples_out_of_order_share_cells_and_cost_no_precision() {
        let mut timeline = Timeline::default();
        for bucket in (0..3 * MAX_EXTRA_CELLS as u64).map(|number| number * 7 % 1000) {
            timeline.add(0, bucket * FIRST_WIDTH..bucket * FIRST_WIDTH, ONE);
            assert!(timeline.cells.len() <= MAX_EXTRA_CELLS + 2);
        }
        timeline.join_repeats();
        assert_eq!((timeline.bucket_width, timeline.cells().count()), (FIRST_WIDTH, 1000));
        let samples: u64 = timeline.cells().map(|(_, weight)| weight.samples).sum();
        assert_eq!(samples, 3 * MAX_EXTRA_CELLS as u64);
    }

    #[test]
    fn a_full_timeline_of_two_buckets_is_not_sorted_for_each_cell() {
        let (mut timeline, mut sorts) = (Timeline::default(), 0);
        for (item, bucket) in (0..2 * MAX_EXTRA_CELLS as u32).flat_map(|it| [(it, 1), (it, 0)]) {
            let room = timeline.least_room;
            timeline.add(item, bucket * FIRST_WIDTH..bucket * FIRST_WIDTH, ONE);
            sorts += usize::from(timeline.least_room != room);
            assert!(sorts < 10);
        }
        assert_eq!((sorts > 0, timeline.cells().count()), (true, 4 * MAX_EXTRA_CELLS));
    }

    #[test]
    fn cells_follow_their_entries_through_filters() {
        let events = ["a", "b"].map(|name| Event { name: name.into(), ..Event::default() }).into();
        let mut profile = Profile { events, ..Profile::default() };
        let frame = Frame::named(profile.tables.intern_name("main", None));
        let frame =
            profile.tables.frames.intern(Frame { address: RawAddress::Instruction(1), ..frame });
        let stack = profile.tables.intern_stack(&[frame]).unwrap();
        for (event, pid) in [(0, 1), (0, 2), (1, 2)] {
            let task = profile.tables.tasks.intern(Task { pid, ..Task::default() });
            let item = profile.add(Entry::unchecked(event, task, stack), ONE) as u32;
            let time = (100 + u64::from(item)) * FIRST_WIDTH;
            profile.timeline.add(item, time..time, ONE);
        }
        let cells = |profile: &Profile| -> Vec<_> {
            profile.timeline.cells().map(|(cell, _)| (cell.item, cell.first)).collect()
        };
        let mut part = profile.filtered(&Filter { pids: vec![2], ..Filter::default() });
        assert_eq!(cells(&part), [(0, 101), (1, 102)]);
        part.retain_events(|event| event.name == "b");
        assert_eq!(cells(&part), [(0, 102)]);
    }
}

//! The recent past, as compressed slices: a tenth of the memory of profiles, and exactly known.

use std::collections::VecDeque;
use std::io::Read;
use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use flate2::read::GzDecoder;
use tokio::sync::watch;

use super::lock;
use crate::format::pprof;
use crate::model::{Filter, Profile, View};

/// Each slice may have its own count of mishaps.
const MAX_NOTICES: usize = 16;

/// What was sampled between two cuts.
#[derive(Clone)]
pub struct Slice {
    /// The number of the cut that ended it.
    cut: u64,
    /// In nanoseconds since 1970.
    span: Range<u64>,
    /// The part of that which was asked for.
    wanted: Range<u64>,
    pprof: Bytes,
    /// Those that are not an idle CPU's.
    pub busy_samples: u64,
}

impl Slice {
    pub fn pack(cut: u64, profile: &Profile) -> Result<Self> {
        let mut bytes = Vec::new();
        pprof::write(profile, View::Repaired, &mut bytes)?;
        let span = profile.origin.span();
        let busy = profile.entries.iter().filter(|(entry, _)| !profile.is_idle(entry));
        let busy_samples = busy.map(|(_, weight)| weight.samples).sum();
        Ok(Self {
            cut,
            busy_samples,
            wanted: span.clone(),
            span,
            pprof: Bytes::copy_from_slice(&bytes),
        })
    }

    fn duration(&self) -> Duration {
        Duration::from_nanos(self.span.end - self.span.start)
    }

    /// `None` if nothing of it lies in `span`.
    fn within(&self, span: &Range<u64>) -> Option<Self> {
        let wanted = self.span.start.max(span.start)..self.span.end.min(span.end);
        (!wanted.is_empty()).then(|| Self { wanted, ..self.clone() })
    }

    pub fn size(&self) -> usize {
        self.pprof.len()
    }

    pub fn unpack(&self) -> Result<Profile> {
        let mut bytes = Vec::new();
        GzDecoder::new(&*self.pprof).read_to_end(&mut bytes)?;
        let mut profile = pprof::read(bytes.into())?;
        if self.wanted != self.span {
            profile.cut_to(&self.wanted);
        }
        Ok(profile)
    }

    /// One profile of all that passes `filter`.
    pub fn merge(slices: &[Self], filter: &Filter) -> Result<Profile> {
        let mut merged = Profile::default();
        for slice in slices {
            merged.merge_filtered(&slice.unpack()?, filter);
            merged.notices.truncate(MAX_NOTICES);
        }
        Ok(merged)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Extent {
    pub bytes: u64,
    pub duration: Duration,
}

#[derive(Default)]
struct State {
    slices: VecDeque<Slice>,
    extent: Extent,
    /// For each open window, the cut after which no slice may be forgotten.
    holds: Vec<u64>,
}

pub struct History {
    limit: Extent,
    state: Mutex<State>,
    /// The latest cut that is here, or `u64::MAX` when no more will come.
    reached: watch::Sender<u64>,
}

/// Keeps the slices that come after it was made, whatever the limits.
pub struct Hold<'a> {
    history: &'a History,
    after: u64,
}

impl History {
    pub fn new(limit: Extent) -> Self {
        Self { limit, state: Mutex::default(), reached: watch::Sender::new(0) }
    }

    pub fn add(&self, slice: Slice) {
        let (cut, state) = (slice.cut, &mut *lock(&self.state));
        state.extent.bytes += slice.pprof.len() as u64;
        state.extent.duration += slice.duration();
        state.slices.push_back(slice);
        // The newest stays, so that there is always something to show.
        let kept_after = state.holds.iter().fold(cut - 1, |first, hold| first.min(*hold));
        while let Some(oldest) = state.slices.pop_front_if(|oldest| {
            oldest.cut <= kept_after
                && (state.extent.bytes > self.limit.bytes
                    || state.extent.duration - oldest.duration() >= self.limit.duration)
        }) {
            state.extent.bytes -= oldest.pprof.len() as u64;
            state.extent.duration -= oldest.duration();
        }
        self.reached.send_replace(cut);
    }

    pub fn close(&self) {
        self.reached.send_replace(u64::MAX);
    }

    pub async fn reach(&self, cut: u64) {
        self.reached.subscribe().wait_for(|it| *it >= cut).await.expect("we hold the sender");
    }

    pub fn hold(&self) -> Hold<'_> {
        let mut state = lock(&self.state);
        let after = state.slices.back().map_or(0, |slice| slice.cut);
        state.holds.push(after);
        Hold { history: self, after }
    }

    pub fn between(&self, first_cut: u64, last_cut: u64) -> Vec<Slice> {
        let is_inside = |slice: &&Slice| first_cut < slice.cut && slice.cut <= last_cut;
        lock(&self.state).slices.iter().filter(is_inside).cloned().collect()
    }

    /// The newest `duration`, or all that is retained; oldest first. It goes by the slices'
    /// lengths, since the clock may have been set.
    pub fn last(&self, duration: Duration) -> Vec<Slice> {
        let (state, mut left) = (lock(&self.state), duration.min(self.limit.duration));
        let needed = state.slices.iter().rev().map_while(|slice| {
            let part = left.min(slice.duration());
            let wanted = slice.span.end - part.as_nanos() as u64..slice.span.end;
            (!left.is_zero()).then(|| {
                left -= part;
                Slice { wanted, ..slice.clone() }
            })
        });
        needed.collect::<Vec<_>>().into_iter().rev().collect()
    }

    /// What is retained of `span`, in nanoseconds since 1970; oldest first.
    pub fn during(&self, span: &Range<u64>) -> Vec<Slice> {
        lock(&self.state).slices.iter().filter_map(|slice| slice.within(span)).collect()
    }

    pub fn span(&self) -> Option<Range<u64>> {
        let slices = &lock(&self.state).slices;
        Some(slices.front()?.span.start..slices.back()?.span.end)
    }

    pub fn extent(&self) -> Extent {
        lock(&self.state).extent
    }
}

impl Hold<'_> {
    /// Lets go of the slices up to `cut`.
    pub fn advance(&mut self, cut: u64) {
        lock(&self.history.state).holds.push(cut);
        *self = Self { history: self.history, after: cut };
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        let holds = &mut lock(&self.history.state).holds;
        if let Some(index) = holds.iter().position(|after| *after == self.after) {
            holds.swap_remove(index);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ops::RangeInclusive;

    use super::*;

    const SECOND: u64 = 1_000_000_000;

    fn history(bytes: u64, seconds: u64) -> History {
        History::new(Extent { bytes, duration: Duration::from_secs(seconds) })
    }

    /// Slices of 10 seconds and 100 bytes.
    fn add(history: &History, cuts: RangeInclusive<u64>) {
        for cut in cuts {
            let span = (cut - 1) * 10 * SECOND..cut * 10 * SECOND;
            history.add(Slice {
                cut,
                busy_samples: 0,
                wanted: span.clone(),
                span,
                pprof: vec![0; 100].into(),
            });
        }
    }

    fn cuts(slices: Vec<Slice>) -> Vec<u64> {
        slices.iter().map(|slice| slice.cut).collect()
    }

    #[test]
    fn each_limit_forgets_the_oldest() {
        for (history, kept) in [
            (history(250, 999), &[8, 9][..]),
            (history(9999, 25), &[7, 8, 9]),
            (history(1, 1), &[9]),
        ] {
            add(&history, 1..=9);
            assert_eq!(cuts(history.between(0, 9)), kept);
            assert_eq!(history.extent().bytes, 100 * kept.len() as u64);
        }
    }

    #[test]
    fn an_open_window_loses_nothing_to_the_limits() {
        let history = history(1, 1);
        add(&history, 1..=2);
        let hold = history.hold();
        add(&history, 3..=6);
        assert_eq!(cuts(history.between(2, 5)), [3, 4, 5]);
        drop(hold);
        add(&history, 7..=7);
        assert_eq!(cuts(history.between(0, 7)), [7]);
    }

    #[test]
    fn the_last_slices_cover_what_was_asked_for() {
        let history = history(9999, 999);
        add(&history, 1..=4);
        let seconds = |slices: Vec<Slice>| {
            Vec::from_iter(slices.iter().map(|it| it.wanted.start / SECOND..it.wanted.end / SECOND))
        };
        assert_eq!(seconds(history.last(Duration::from_secs(11))), [29..30, 30..40]);
        assert_eq!(seconds(history.during(&(7 * SECOND..20 * SECOND))), [7..10, 10..20]);
        assert_eq!(seconds(history.during(&(40 * SECOND..u64::MAX))), []);
        assert_eq!(cuts(history.last(Duration::MAX)), [1, 2, 3, 4]);
    }
}

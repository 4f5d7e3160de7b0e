//! How large a request may be.

use std::time::{Duration, Instant};

/// A backend that finds this too large has another fault.
pub const SMALLEST: usize = 4096;
/// A limit that was set by mistake must not leave requests tiny until a restart.
const REMEMBERED: Duration = Duration::from_secs(300);

pub struct SizeLimit {
    given: usize,
    /// What the backend's last refusal allows, and when that came.
    learned: Option<(usize, Instant)>,
}

impl SizeLimit {
    pub fn new(given: usize) -> Self {
        Self { given, learned: None }
    }

    pub fn at(&self, now: Instant) -> usize {
        let recent = self.learned.filter(|(_, time)| now - *time < REMEMBERED);
        recent.map_or(self.given, |(size, _)| size)
    }

    pub fn note_refusal(&mut self, size: usize, now: Instant) {
        self.learned = Some(((size / 2).max(SMALLEST), now));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_halves_it_for_a_while() {
        let (mut limit, began) = (SizeLimit::new(1 << 20), Instant::now());
        let after = |minutes| began + Duration::from_mins(minutes);
        limit.note_refusal(100_000, after(0));
        assert_eq!(limit.at(after(1)), 50_000);
        limit.note_refusal(5000, after(2));
        assert_eq!([6, 8].map(|minutes| limit.at(after(minutes))), [SMALLEST, 1 << 20]);
    }
}

//! How long events and requests gather before we handle them.
//!
//! After other programs have had the CPU, our code and tables are out of its caches, so a wake-up
//! costs much the same however little it does. A build runs the same programs again and again, and
//! then nothing is lost by waiting.

use std::time::Duration;

use super::sizes::Sizes;

/// Waiting for more than these saves little, and risks filling a ring.
const LARGE_BATCH_BYTES: usize = 256 << 10;

/// What has come since the last wait.
#[derive(Clone, Copy, Default)]
pub struct News {
    pub bytes: usize,
    /// It named a file, a container or a runtime that has to be looked at while its process lives,
    /// or code that has moved or may, or asked for a drain.
    pub is_urgent: bool,
}

pub struct Patience {
    shortest: Duration,
    longest: Duration,
    present: Duration,
}

impl Patience {
    pub fn new(sizes: &Sizes, event_bytes: usize) -> Self {
        let shortest = sizes.patience();
        Self { shortest, longest: sizes.longest_patience(event_bytes), present: shortest }
    }

    /// `None` if nothing has come, so that the next thing is handled at once.
    pub fn after(&mut self, news: News) -> Option<Duration> {
        self.present = match news.bytes {
            _ if news.is_urgent => self.shortest,
            0 => self.shortest,
            1..LARGE_BATCH_BYTES => self.longest.min(self.present + self.shortest / 4),
            _ => self.shortest.max(self.present / 2),
        };
        (news.bytes > 0).then_some(self.present)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROUTINE: News = News { bytes: 10_000, is_urgent: false };

    fn after_routine(cpus: u32, rate: u64) -> Patience {
        let sizes = Sizes::new(cpus, rate);
        let mut patience = Patience::new(&sizes, sizes.event_bytes);
        (0..100).for_each(|_| _ = patience.after(ROUTINE));
        patience
    }

    #[test]
    fn it_grows_only_at_a_low_rate_and_with_large_rings() {
        assert!(after_routine(2, 19).present >= Duration::from_millis(200));
        for patience in [after_routine(2, 999), after_routine(256, 19)] {
            assert_eq!(patience.present, patience.shortest);
        }
        let sizes = Sizes::new(2, 19);
        for patience in
            [Patience::new(&sizes, 32 << 10), Patience::new(&sizes.for_waits(9), sizes.event_bytes)]
        {
            assert_eq!(patience.longest, patience.shortest);
        }
    }

    #[test]
    fn news_that_cannot_wait_or_a_flood_ends_it() {
        let urgent = News { is_urgent: true, ..ROUTINE };
        assert_eq!(after_routine(2, 19).after(urgent), Some(Duration::from_millis(40)));
        assert_eq!(after_routine(2, 19).after(News::default()), None);
        let mut patience = after_routine(2, 19);
        (0..3).for_each(|_| _ = patience.after(News { bytes: 1 << 20, ..ROUTINE }));
        assert_eq!(patience.present, patience.shortest);
    }
}

//! How long the parts of the soak go on.

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

/// It ends on time, or when one part fails, since the rest would then show nothing.
pub struct Term {
    end: Instant,
    has_failed: AtomicBool,
}

impl Term {
    pub fn until(end: Instant) -> Self {
        Self { end, has_failed: AtomicBool::new(false) }
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::Relaxed)
    }

    pub fn goes_on(&self) -> bool {
        !self.has_failed() && Instant::now() < self.end
    }

    /// Not past the end.
    pub fn sleep(&self, time: Duration) {
        thread::sleep(time.min(self.end.saturating_duration_since(Instant::now())));
    }

    /// The tests' helpers fail by panicking, which has printed its reason.
    pub fn run<T>(&self, part: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let result = panic::catch_unwind(AssertUnwindSafe(|| part(self)));
        let result = result.unwrap_or_else(|_| Err(anyhow!("a part of the soak panicked")));
        result.inspect_err(|_| self.has_failed.store(true, Ordering::Relaxed))
    }
}

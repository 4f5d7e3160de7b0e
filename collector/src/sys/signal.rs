//! What this process does with a signal.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// Signals this close together count as one: `timeout` and `sudo` may deliver one twice.
pub(crate) const REPEAT_WINDOW: Duration = Duration::from_secs(1);

/// A bit for each signal that [`Override::note`] has seen.
static NOTED: AtomicU64 = AtomicU64::new(0);

/// As under `nohup`.
pub(crate) fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Another action for a standard signal, until this is dropped.
pub(crate) struct Override {
    signal: i32,
    before: libc::sigaction,
}

impl Override {
    pub fn ignore(signal: i32) -> Self {
        Self::set(signal, libc::SIG_IGN)
    }

    /// What the kernel does when there is no handler. An ignored signal stays ignored.
    pub fn uncaught(signal: i32) -> Self {
        Self::set(signal, if is_ignored(signal) { libc::SIG_IGN } else { libc::SIG_DFL })
    }

    /// The signal does nothing but make [`Self::has_come`] true.
    pub fn note(signal: i32) -> Self {
        extern "C" fn note(signal: i32) {
            NOTED.fetch_or(1 << signal, Ordering::SeqCst);
        }
        NOTED.fetch_and(!(1 << signal), Ordering::SeqCst);
        Self::set(signal, note as extern "C" fn(i32) as libc::sighandler_t)
    }

    pub fn has_come(&self) -> bool {
        NOTED.load(Ordering::SeqCst) & (1 << self.signal) != 0
    }

    fn set(signal: i32, handler: libc::sighandler_t) -> Self {
        // SAFETY: all zeros is a valid `sigaction`, and our only handler just changes an atomic.
        unsafe {
            let [mut action, mut before]: [libc::sigaction; 2] = std::mem::zeroed();
            (action.sa_sigaction, action.sa_flags) = (handler, libc::SA_RESTART);
            libc::sigaction(signal, &action, &mut before);
            Self { signal, before }
        }
    }
}

impl Drop for Override {
    fn drop(&mut self) {
        // SAFETY: it is the action that the kernel gave us for this signal.
        unsafe { libc::sigaction(self.signal, &self.before, std::ptr::null_mut()) };
    }
}

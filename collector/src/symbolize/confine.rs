//! Runs a parser on untrusted input in a child process.
//!
//! DWARF can nest until the stack overflows, or share its tables until memory and time run out,
//! and no thread survives that. A child also hands back all the memory that it used.

use std::fs;
use std::io::{self, BufWriter, Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::io::retry_on_intr;
use rustix::process::{DumpableBehavior, Pid, Resource, Rlimit, Signal, WaitOptions};
use serde::Serialize;
use serde::de::DeserializeOwned;

const MAX_ANSWER: u64 = 256 << 20;
/// On a busy machine a child may wait this many times longer than it runs.
const WALL_TIME_FACTOR: u64 = 6;

#[derive(Clone, Copy)]
pub(super) struct Allowance {
    pub memory: u64,
    pub cpu_seconds: u64,
}

/// `None` if `work` gave that, crashed, or exceeded its allowance.
pub(super) fn confined<T: Serialize + DeserializeOwned>(
    allowance: Allowance,
    work: impl FnOnce() -> Option<T>,
) -> Option<T> {
    let (reader, writer) = io::pipe().ok()?;
    // SAFETY: the child takes no lock but the allocator's, which libc resets, and never returns.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let _ = catch_unwind(AssertUnwindSafe(|| {
            drop(reader);
            restrict(allowance);
            let mut writer = BufWriter::new(writer);
            serde_json::to_writer(&mut writer, &work()).map(|()| writer.flush())
        }));
        // SAFETY: it ends the child without running the parent's destructors.
        unsafe { libc::_exit(0) };
    }
    drop(writer);
    let child = Pid::from_raw(child.max(0))?;
    let mut answer = Vec::new();
    // A failure leaves an incomplete answer, which does not parse.
    let _ = reader.take(MAX_ANSWER).read_to_end(&mut answer);
    let _ = retry_on_intr(|| rustix::process::waitpid(Some(child), WaitOptions::empty()));
    serde_json::from_slice(&answer).ok()?
}

fn restrict(allowance: Allowance) {
    let limit = |resource, value| {
        // It fails only where the limit is lower already.
        let _ = rustix::process::setrlimit(
            resource,
            Rlimit { current: Some(value), maximum: Some(value) },
        );
    };
    let statm = fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let data_pages: u64 = statm.split(' ').nth(5).and_then(|pages| pages.parse().ok()).unwrap_or(0);
    limit(Resource::Data, data_pages * rustix::param::page_size() as u64 + allowance.memory);
    limit(Resource::Cpu, allowance.cpu_seconds);
    let _ = rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
    let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
    let silence = fs::OpenOptions::new().write(true).open("/dev/null");
    // SAFETY: these take no pointers. What the child says as it dies is of no use to anyone, and
    // the parent's handlers would report the child's signals as their own.
    unsafe {
        match &silence {
            Ok(null) => libc::dup2(std::os::fd::AsRawFd::as_raw_fd(null), libc::STDERR_FILENO),
            Err(_) => libc::close(libc::STDERR_FILENO),
        };
        libc::signal(libc::SIGINT, libc::SIG_IGN);
        libc::signal(libc::SIGTERM, libc::SIG_IGN);
        libc::alarm((allowance.cpu_seconds * WALL_TIME_FACTOR) as u32);
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    const SMALL: Allowance = Allowance { memory: 64 << 20, cpu_seconds: 1 };

    fn recurse(depth: u64) -> u64 {
        if black_box(true) { black_box(recurse(depth + 1)) } else { depth }
    }

    #[test]
    fn only_the_answer_is_lost() {
        assert_eq!(confined(SMALL, || Some(7)), Some(7));
        assert_eq!(confined(SMALL, || Some(recurse(0))), None);
        assert_eq!(confined(SMALL, || Some(black_box(vec![1u8; 512 << 20]).len())), None);
        assert_eq!(confined(SMALL, || Some((0u64..).find(|n| black_box(*n) == u64::MAX))), None);
        assert_eq!(confined::<u8>(SMALL, || std::panic::resume_unwind(Box::new(()))), None);
    }
}

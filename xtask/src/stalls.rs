//! Runs end-to-end tests, and repeats one that failed while the host stalled the machine.
//!
//! A virtual CPU that waits for its host misses timer ticks while the workload's clock runs on, so
//! a profile and its yardstick then differ through no fault of ours.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use collector_tests::CpuTimes;

/// A stall is at least this share of the CPU time that the machine wanted, and this long in all.
const STALL_PERCENT: f64 = 5.0;
const STALL_SECONDS: f64 = 0.1;
const REPEATS: usize = 2;

struct Failure {
    test: String,
    times: CpuTimes,
}

impl Failure {
    fn was_stalled(&self) -> bool {
        self.times.stolen >= STALL_SECONDS.max(self.times.wanted * STALL_PERCENT / 100.0)
    }

    fn describe(&self) -> String {
        let CpuTimes { wanted, stolen } = self.times;
        format!("{} (the host took {stolen:.1} of {wanted:.1} s)", self.test)
    }
}

/// `harness` gives the test program, set to run one test at a time.
pub fn run_tests(harness: impl Fn() -> Result<Command>, filters: &[OsString]) -> Result<()> {
    let mut failures = run(harness()?.args(filters))?;
    for _ in 0..REPEATS {
        if failures.is_empty() || !failures.iter().all(Failure::was_stalled) {
            break;
        }
        failures.iter().for_each(|failure| println!("REPEATED: {}", failure.describe()));
        let mut again = harness()?;
        again.args(["--exact", "--include-ignored", "--show-output"]);
        failures = run(again.args(failures.iter().map(|it| &it.test)))?;
    }
    let failed: Vec<_> = failures.iter().map(Failure::describe).collect();
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}

fn run(harness: &mut Command) -> Result<Vec<Failure>> {
    let mut child = harness.stdout(Stdio::piped()).spawn().context("cannot start the tests")?;
    let output = child.stdout.take().context("the tests have no output")?;
    // If the harness dies, a process that it started may hold the pipe open for ever.
    let (sender, relayed) = mpsc::channel();
    thread::spawn(move || sender.send(relay(output, &mut io::stdout(), CpuTimes::now)));
    let status = child.wait()?;
    let failures = relayed.recv_timeout(Duration::from_secs(5)).unwrap_or(Ok(None))?;
    let failures = failures.unwrap_or_default();
    ensure!(status.success() == failures.is_empty(), "the tests failed ({status})");
    Ok(failures)
}

/// Copies the harness's output to `to`. `None` unless it ends in a summary that counts these failures.
fn relay(
    output: impl Read,
    to: &mut impl Write,
    mut times: impl FnMut() -> CpuTimes,
) -> Result<Option<Vec<Failure>>> {
    let (mut failures, mut running, mut started) = (Vec::new(), None, times());
    let mut bytes = Vec::new();
    for byte in io::BufReader::new(output).bytes() {
        // Not by lines: a test's name has no end of line until it is over, and it may hang.
        let byte = byte?;
        to.write_all(&[byte])?;
        to.flush()?;
        if byte != b'\n' {
            bytes.push(byte);
            continue;
        }
        let line = String::from_utf8_lossy(&std::mem::take(&mut bytes)).into_owned();
        if line.starts_with("test result: ") {
            return Ok(line.contains(&format!("; {} failed;", failures.len())).then_some(failures));
        }
        let mut rest = &*line;
        if let Some((title, after)) =
            line.strip_prefix("test ").and_then(|it| it.split_once(" ... "))
        {
            (running, rest) = (title.split(' ').next().map(str::to_owned), after);
        }
        // What a test prints comes between its name and its verdict.
        if let Some(test) = running.take_if(|_| matches!(rest, "ok" | "FAILED")) {
            let ended = times();
            let times = ended.since(std::mem::replace(&mut started, ended));
            failures.extend((rest == "FAILED").then_some(Failure { test, times }));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The host takes half of the second test's time, and 4% of the third's.
    fn failures(output: &str) -> Option<Vec<(String, bool)>> {
        let mut times = [(0.0, 0.0), (1.0, 0.0), (3.0, 1.0), (13.0, 1.4)].into_iter();
        let times = || times.next().map(|(wanted, stolen)| CpuTimes { wanted, stolen }).unwrap();
        let mut shown = Vec::new();
        let found = relay(output.as_bytes(), &mut shown, times).unwrap();
        assert_eq!(shown, output.as_bytes());
        Some(found?.into_iter().map(|it| (it.test.clone(), it.was_stalled())).collect())
    }

    const THREE: &str = "test a ... ok\ntest b ... ready\nFAILED\ntest c ... FAILED\n";

    #[test]
    fn each_failure_has_the_stalls_of_its_own_time() {
        let output = format!("{THREE}test result: FAILED. 1 passed; 2 failed; 0 ignored\n");
        assert_eq!(failures(&output), Some(vec![("b".into(), true), ("c".into(), false)]));
    }

    #[test]
    fn a_crash_or_a_failure_that_was_not_seen_is_never_repeated() {
        assert_eq!(failures(THREE), None);
        assert_eq!(failures(&format!("{THREE}test result: FAILED. 1 passed; 3 failed; 0\n")), None);
    }
}

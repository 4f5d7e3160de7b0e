//! Runs end-to-end tests, and repeats one that failed while the host stalled the machine.
//!
//! A virtual CPU that waits for its host misses timer ticks while the workload's clock runs on, so
//! a profile and its yardstick then differ through no fault of ours.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use collector_tests::CpuTimes;

/// Of the CPU time that a test wanted. The tightest tests allow an error of about this size.
const STALLED_PERCENT: f64 = 2.0;
const REPEATS: usize = 2;

#[derive(Debug, PartialEq)]
struct Failure {
    test: String,
    stolen_percent: f64,
}

/// `harness` gives the test program, set to run one test at a time.
pub fn run_tests(harness: impl Fn() -> Result<Command>, filters: &[OsString]) -> Result<()> {
    let mut failures = run(harness()?.args(filters))?;
    let is_stalled = |failure: &Failure| failure.stolen_percent >= STALLED_PERCENT;
    for _ in 0..REPEATS {
        if failures.is_empty() || !failures.iter().all(is_stalled) {
            break;
        }
        for Failure { test, stolen_percent } in &failures {
            println!("REPEATED: {test}, since the host took {stolen_percent:.0}% of its CPU time");
        }
        failures = run(harness()?.arg("--exact").args(failures.iter().map(|it| &it.test)))?;
    }
    let describe = |it: &Failure| format!("{} (the host took {:.0}%)", it.test, it.stolen_percent);
    ensure!(
        failures.is_empty(),
        "failed: {}",
        Vec::from_iter(failures.iter().map(describe)).join(", ")
    );
    Ok(())
}

fn run(harness: &mut Command) -> Result<Vec<Failure>> {
    let mut child = harness.stdout(Stdio::piped()).spawn().context("cannot start the tests")?;
    let output = BufReader::new(child.stdout.take().context("the tests have no output")?);
    let failures = relay(output, &mut io::stdout(), CpuTimes::now)?;
    let status = child.wait()?;
    let failures = failures.unwrap_or_default();
    ensure!(status.success() == failures.is_empty(), "the tests failed ({status})");
    Ok(failures)
}

/// Copies the harness's output to `to`. `None` unless it ends in a summary that counts these failures.
fn relay(
    output: impl BufRead,
    to: &mut impl Write,
    mut times: impl FnMut() -> CpuTimes,
) -> Result<Option<Vec<Failure>>> {
    let (mut failures, mut running, mut started) = (Vec::new(), None, times());
    for line in output.split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        writeln!(to, "{line}")?;
        if line.starts_with("test result: ") {
            return Ok(line.contains(&format!("; {} failed;", failures.len())).then_some(failures));
        }
        let mut rest = &*line;
        if let Some((test, after)) =
            line.strip_prefix("test ").and_then(|it| it.split_once(" ... "))
        {
            (running, rest) = (Some(test.to_owned()), after);
        }
        // What a test prints comes between its name and its verdict.
        if let Some(test) = running.take_if(|_| matches!(rest, "ok" | "FAILED")) {
            let ended = times();
            let CpuTimes { wanted, stolen } = ended.since(std::mem::replace(&mut started, ended));
            let stolen_percent = 100.0 * stolen / wanted.max(f64::MIN_POSITIVE);
            failures.extend((rest == "FAILED").then_some(Failure { test, stolen_percent }));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The host takes half of the second test's time, and none of the others'.
    fn failures(output: &str) -> Option<Vec<(String, f64)>> {
        let mut times = [(0.0, 0.0), (1.0, 0.0), (3.0, 1.0), (4.0, 1.0)].into_iter();
        let times = || times.next().map(|(wanted, stolen)| CpuTimes { wanted, stolen }).unwrap();
        let mut shown = Vec::new();
        let found = relay(output.as_bytes(), &mut shown, times).unwrap();
        assert_eq!(shown, output.as_bytes());
        Some(found?.into_iter().map(|it| (it.test, it.stolen_percent)).collect())
    }

    const THREE: &str = "test a ... ok\ntest b ... ready\nFAILED\ntest c ... FAILED\n";

    #[test]
    fn each_failure_has_the_stalls_of_its_own_time() {
        let output = format!("{THREE}test result: FAILED. 1 passed; 2 failed; 0 ignored\n");
        assert_eq!(failures(&output), Some(vec![("b".into(), 50.0), ("c".into(), 0.0)]));
    }

    #[test]
    fn a_crash_or_a_failure_that_was_not_seen_is_never_repeated() {
        assert_eq!(failures(THREE), None);
        assert_eq!(failures(&format!("{THREE}test result: FAILED. 1 passed; 3 failed; 0\n")), None);
    }
}

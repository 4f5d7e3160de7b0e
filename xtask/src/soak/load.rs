//! What the server has to put up with: many short processes, and readers of every kind.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use collector_tests::{Client, workload_source};

use super::term::Term;

/// Text from the frames of the native programs, of Python and of Java.
pub const FRAMES: [&str; 3] = ["soak-", "churn", "com.sun.tools.javac"];
const PROCESSES_A_SECOND: u32 = 25;
/// As in a build, programs keep coming that were never seen before and are soon deleted.
const RUNS_OF_A_PROGRAM: u32 = 25;
const SCRIPT: &str = "i=0; while [ $i -lt 100 ]; do i=$((i + 1)); done";

#[derive(Clone, Copy)]
pub enum Reader {
    /// Fetches a path, and rests for so many seconds.
    Fetches(&'static str, u64),
    /// Asks, and hangs up after so many seconds without having read.
    Leaves(&'static str, u64),
}

pub const READERS: [Reader; 10] = [
    Reader::Fetches("/debug/pprof/profile?seconds=10", 0),
    Reader::Fetches("/debug/pprof/profile?seconds=14", 1),
    Reader::Fetches("/debug/pprof/profile", 0),
    Reader::Fetches("/debug/pprof/profile?seconds=7&comm=soak*&format=json", 5),
    Reader::Fetches("/debug/pprof/profile?last=20s", 23),
    Reader::Fetches("/?last=10s", 17),
    Reader::Fetches("/metrics", 15),
    Reader::Fetches("/readyz", 2),
    Reader::Leaves("/debug/pprof/profile?seconds=60", 11),
    Reader::Leaves("/debug/pprof/profile?last=20s&format=json", 40),
];

impl Reader {
    /// Returns the number of its requests.
    pub fn run(self, client: Client, term: &Term) -> Result<u64> {
        let rest = |seconds| term.sleep(Duration::from_secs(seconds));
        let mut requests = 0;
        while term.goes_on() {
            requests += 1;
            match self {
                Self::Fetches(path, seconds) => {
                    let response = client.try_get(path).context(path)?;
                    ensure!(response.status == 200, "{path}: {}", response.text());
                    rest(seconds);
                }
                Self::Leaves(path, seconds) => {
                    let _connection = client.ask(path, &[]).context(path)?;
                    rest(seconds);
                }
            }
        }
        Ok(requests)
    }
}

/// Returns how many it started.
pub fn start_processes(scratch: &Path, term: &Term) -> Result<u32> {
    let (began, mut count) = (Instant::now(), 0);
    while term.goes_on() {
        let program = scratch.join(format!("soak-{count}"));
        // If we wrote it, a child of another thread could hold it open, and it would not start.
        crate::shell::run(Command::new("cp").arg("/bin/sh").arg(&program))?;
        for _ in 0..RUNS_OF_A_PROGRAM {
            crate::shell::run(Command::new(&program).args(["-c", SCRIPT]).stdin(Stdio::null()))?;
            count += 1;
            let due = Duration::from_secs(count.into()) / PROCESSES_A_SECOND;
            thread::sleep(due.saturating_sub(began.elapsed()));
        }
        fs::remove_file(program)?;
    }
    Ok(count)
}

/// In turn, a Python that keeps making new code, and Java's compiler. Returns how many pairs ran.
pub fn start_runtimes(scratch: &Path, term: &Term) -> Result<u32> {
    const NEW_CODE: &str =
        "for n in range(3000): exec(f'def churn{n}(): return sum(range(9999))\\nchurn{n}()')";
    let mut count = 0;
    while term.goes_on() {
        crate::shell::run(Command::new("/usr/bin/python3").args(["-c", NEW_CODE]))?;
        let mut javac = Command::new("javac");
        crate::shell::run(javac.arg("-d").arg(scratch).arg(workload_source("java/Known.java")))?;
        count += 1;
        thread::sleep(Duration::from_secs(3));
    }
    Ok(count)
}

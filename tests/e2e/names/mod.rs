//! Frames get the names of the code that really ran, or an honest reason why not.

mod bad_input;
mod containers;
mod kernel;
mod languages;
mod lifetimes;
mod linking;
mod recordings;
mod stripped;

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use collector_tests::{Background, Frame, Profile, Run, Stack, build_c, collector_path, succeed};
use tempfile::TempDir;

/// A folder in which builds of `scripted.c` are made, changed and profiled.
struct Bench(TempDir);

impl Bench {
    /// Outside `/tmp`, which some tests cover with a container's own.
    fn new() -> Self {
        Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The program `file`, which spins in `function`.
    fn build(&self, file: &str, function: &str, flags: &[&str]) -> PathBuf {
        let name = format!("-DNAME={function}");
        let usual = [&name, "-pthread", "-fno-toplevel-reorder"];
        build_c("scripted.c", &self.path(file), &[&usual, flags].concat())
    }

    fn build_library(&self, file: &str, function: &str) -> PathBuf {
        self.build(file, function, &["-shared", "-fPIC", "-Wl,-Bsymbolic"])
    }

    /// A shell in the folder, which is also its home, with `$COLLECTOR` and `$WORKLOADS` set.
    fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-euc", script]).current_dir(self.0.path()).env("HOME", self.0.path());
        command.env("COLLECTOR", collector_path());
        command.env("WORKLOADS", Path::new(env!("CARGO_MANIFEST_DIR")).join("workloads"));
        for name in ["SUDO_UID", "SUDO_GID", "DEBUGINFOD_URLS", "XDG_CACHE_HOME"] {
            command.env_remove(name);
        }
        command
    }

    fn run(&self, script: &str) -> String {
        succeed(&mut self.shell(script)).0
    }

    /// Runs a script that writes `p.json`.
    fn profile(&self, script: &str) -> Run {
        let (stdout, stderr) = succeed(&mut self.shell(script));
        Run { profile: Profile::read(&self.path("p.json")), stdout, stderr }
    }

    /// Profiles a script.
    fn record(&self, script: &str) -> Run {
        std::fs::write(self.path("script"), script).unwrap();
        self.profile("$COLLECTOR run -F 2000 -o p.json -- sh -eu script")
    }

    /// Starts a command, and waits for its first line.
    fn start(&self, command: &str) -> Background {
        let mut process =
            Background::start(self.shell(&format!("exec {command}")).stdout(Stdio::piped()));
        let mut line = String::new();
        BufReader::new(process.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line, "ready\n");
        process
    }

    /// Profiles a process that is already running.
    fn attach(&self, process: &Background) -> Run {
        self.profile(&format!("$COLLECTOR run -F 2000 -o p.json -d 500ms -p {}", process.pid()))
    }
}

fn leaf(stack: &Stack) -> &Frame {
    &stack.stack[0]
}

fn is_in(frame: &Frame, file: &str) -> bool {
    frame.module.as_ref().is_some_and(|module| module.rsplit('/').next() == Some(file))
}

/// Why a frame has no name.
fn reason(frame: &Frame) -> &str {
    frame.other.get("unknown").and_then(|reason| reason.as_str()).unwrap_or_default()
}

/// The leaf frame with the most samples in `file`.
#[track_caller]
fn hottest<'a>(profile: &'a Profile, file: &str) -> &'a Frame {
    let in_file = profile.stacks.iter().filter(|stack| is_in(leaf(stack), file));
    let samples =
        |stack: &&Stack| profile.samples(|other| leaf(other).function == leaf(stack).function);
    leaf(in_file.max_by_key(samples).unwrap_or_else(|| panic!("no samples in {file}")))
}

/// Nearly all samples in the code of `file` are in `function`.
#[track_caller]
fn assert_spins_in(profile: &Profile, file: &str, function: &str) {
    let found = hottest(profile, file);
    assert_eq!(found.function, function, "{found:?}");
    let share = profile
        .percent_of(|stack| is_in(leaf(stack), file), |stack| leaf(stack).function == function);
    assert!(share > 90.0, "{share}% of {file} in {function}");
}

/// The functions inlined at a frame, innermost first.
fn inlined(frame: &Frame) -> Vec<&str> {
    let calls = frame.other.get("inlined").and_then(|calls| calls.as_array());
    calls.into_iter().flatten().map(|call| call["function"].as_str().unwrap()).collect()
}

/// The number of the line of a workload that holds `text`.
fn line_of(workload: &str, text: &str) -> usize {
    let source = std::fs::read_to_string(collector_tests::workload_source(workload)).unwrap();
    source.lines().position(|line| line.contains(text)).unwrap() + 1
}

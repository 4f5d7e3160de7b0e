//! Recordings of real PMUs that other projects have published. They are not part of this one.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use collector_tests::{Frame, has_program, require, succeed};

use super::{Line, hex, perf_script, report, script};

const ABSENT: &str = "needs ../shared/recordings";

fn published(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/recordings").join(name)
}

fn are_present() -> bool {
    published("index.tsv").exists()
}

struct Indexed {
    path: PathBuf,
    samples: u64,
    period: Option<u64>,
    perf_agrees: bool,
}

fn index() -> Vec<Indexed> {
    let row = |line: &str| {
        let cells: Vec<&str> = line.split('\t').collect();
        let (samples, period) = (cells[1].parse().unwrap(), cells[2].parse().ok());
        Indexed { path: published(cells[0]), samples, period, perf_agrees: cells[3] == "yes" }
    };
    let rows: Vec<_> =
        fs::read_to_string(published("index.tsv")).unwrap().lines().skip(1).map(row).collect();
    assert!(!rows.is_empty());
    rows
}

#[test]
fn every_file_gives_the_samples_and_periods_of_its_index() {
    require!(are_present(), ABSENT);
    for Indexed { path, samples, period, .. } in index() {
        let (lines, _) = script(&path, &[]);
        assert!(lines.is_sorted_by_key(|line| line.time), "{path:?}");
        let listed = (lines.len() as u64, lines.iter().map(|line| line.entry.period).sum());
        assert_eq!(listed, (samples, period.unwrap_or(listed.1)), "{path:?}");
        let events = report(&path).0.events;
        let reported =
            events.iter().fold((0, 0), |sum, it| (sum.0 + it.samples, sum.1 + it.period));
        assert_eq!(reported, listed, "{path:?}");
    }
}

#[test]
fn events_threads_and_periods_are_those_of_perf_script() {
    require!(are_present(), ABSENT);
    require!(has_program("perf"), "needs perf");
    // perf prints a line for each member of simpleperf's group, and decodes hardware traces.
    let differs = ["x86-simpleperf-read-group.data", "intel-skl-pt.data"].map(published);
    for file in index().iter().filter(|file| file.perf_agrees && !differs.contains(&file.path)) {
        let tidy = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
        let theirs = perf_script(&file.path, "comm,tid,event");
        let mut theirs: Vec<_> = theirs.lines().map(tidy).collect();
        let describe = |Line { tid, entry, .. }: &Line| {
            tidy(&format!("{} {tid} {}:", entry.comm, entry.event))
        };
        let mut ours: Vec<_> = script(&file.path, &[]).0.iter().map(describe).collect();
        theirs.sort();
        ours.sort();
        assert_eq!(ours.len(), theirs.len(), "{:?}", file.path);
        assert_eq!(ours.iter().zip(&theirs).find(|(a, b)| a != b), None, "{:?}", file.path);
    }
}

#[test]
fn memory_totals_are_those_of_perf_mem_report() {
    require!(are_present(), ABSENT);
    require!(has_program("perf"), "needs perf");
    let path = published("intel-skx-pebs-mem.data");
    let flags = ["mem", "report", "--force", "--stdio", "-n", "--sort=mem", "-i"];
    let (theirs, _) = succeed(Command::new("perf").args(flags).arg(&path));
    let total = theirs.lines().find_map(|line| line.strip_prefix("# Total weight : ")).unwrap();
    let total: f64 = total.parse().unwrap();
    let row = |line: &str| {
        let [share, samples, level, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        let latency = share.strip_suffix('%')?.parse::<f64>().ok()? * total / 100.0;
        let level = level.split('/').next()?.to_lowercase();
        Some((level, (samples.parse::<u64>().ok()?, latency.round() as u64)))
    };
    let theirs: BTreeMap<_, _> = theirs.lines().filter_map(row).collect();

    let (profile, _) = report(&path);
    let levels = profile.events[0].other["memory"]["levels"].as_object().unwrap();
    let ours = levels.iter().map(|(level, sum)| {
        (level.clone(), (sum["samples"].as_u64().unwrap(), sum["latency"].as_u64().unwrap()))
    });
    assert_eq!(ours.collect::<BTreeMap<_, _>>(), theirs);

    let addresses = perf_script(&path, "addr");
    let ours = script(&path, &[]).0.into_iter();
    let ours = ours.map(|line| hex(line.entry.other["data_address"].as_str().unwrap()));
    assert_eq!(ours.collect::<Vec<_>>(), addresses.split_whitespace().map(hex).collect::<Vec<_>>());
}

#[test]
fn branches_are_those_of_perf_script() {
    require!(are_present(), ABSENT);
    require!(has_program("perf"), "needs perf");
    for name in [
        "intel-skl-pebs-lbr",
        "intel-snb-raw-callchain-lbr",
        "amd-branch-stack",
        "arm64-etm-branch-hw-index",
    ] {
        let path = published(&format!("{name}.data"));
        let theirs = perf_script(&path, "brstack");
        let ends = |entry: &str| entry.split('/').take(2).map(hex).collect::<Vec<_>>();
        let mut theirs: Vec<_> = theirs.split_whitespace().map(ends).collect();
        assert_eq!(
            report(&path).0.events.last().unwrap().other["counters"]["branch_records"],
            theirs.len()
        );
        theirs.retain(|ends| ends != &[0, 0]);
        let (lines, _) = script(&path, &[]);
        let ours = lines.iter().filter_map(|line| line.entry.other.get("branches")?.as_array());
        let ours =
            ours.flatten().map(|it| ["from", "to"].map(|end| hex(it[end].as_str().unwrap())));
        assert!(ours.eq(theirs.iter().map(|ends| [ends[0], ends[1]])), "{name}");
    }
}

#[test]
fn an_lbr_call_stack_gives_deep_stacks() {
    require!(are_present(), ABSENT);
    let (lines, _) =
        script(&published("intel-hsw-pebs-lbr-callstack.data"), &["--stacks=interrupt"]);
    let mut deep = 0;
    for Line { entry, .. } in &lines {
        let Some(calls) = entry.other.get("branches").and_then(|it| it.as_array()) else {
            continue;
        };
        let calls: Vec<_> = calls.iter().map(|call| hex(call["from"].as_str().unwrap())).collect();
        let user = entry.stack.iter().filter(|frame| !frame.is_kernel()).map(Frame::address);
        assert_eq!(user.skip(1).collect::<Vec<_>>(), calls, "{entry:?}");
        deep += usize::from(calls.len() >= 4);
    }
    assert!(deep > lines.len() / 2, "{deep} of {}", lines.len());
}

#[test]
fn without_binaries_only_what_addresses_prove_is_flagged() {
    require!(are_present(), ABSENT);
    for (name, program) in [
        ("intel-lnl-pebs-skid.data", "kl_profile"),
        ("intel-hsw-pebs-lbr-callstack.data", "sqlite-bench"),
    ] {
        let (lines, _) = script(&published(name), &["--explain"]);
        let mut proven = 0;
        for Line { entry, ip, .. } in &lines {
            let top = &entry.other["captured"][0];
            assert_eq!(&entry.stack[0].address, ip);
            let flagged = ["repaired", "torn"].contains(&&*entry.verdict);
            if top["module"].as_str() != entry.stack[0].module.as_deref() {
                assert!(flagged, "{entry:?}");
                proven += 1;
            } else if flagged {
                assert_eq!(entry.other["evidence"], "branch_stack", "{entry:?}");
            }
        }
        assert!(proven > 0, "{name}");
        let (_, printed) = report(&published(name));
        let names_it =
            |line: &str| line.contains(&format!("/{program}")) && line.contains("missing");
        assert!(printed.lines().any(names_it), "{printed}");
    }
}

//! Repair against the oracle, restored callers, annotation and the self-test.

use std::path::Path;
use std::process::Command;

use collector_tests::{build_c, collector, collector_path, has_program, record, require, succeed};
use serde_json::Value;

const ORACLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/oracle");

fn has_oracle() -> bool {
    let found = Path::new("/usr/include/x86_64-linux-gnu/libunwind-ptrace.h").exists();
    assert!(found || std::env::var_os("CI").is_none(), "CI must install libunwind-dev");
    found && has_program("python3")
}

/// One recording by the oracle, which can be scored in each form.
struct Oracle(tempfile::TempDir);

impl Oracle {
    fn record(skid: u32, command: &[&str]) -> Self {
        let oracle = Self(tempfile::tempdir().unwrap());
        succeed(oracle.command("record").arg(format!("--skid={skid}")).arg("--").args(command));
        oracle
    }

    fn command(&self, verb: &str) -> Command {
        let mut oracle = Command::new(format!("{ORACLE}/oracle"));
        oracle.arg(verb).arg(self.0.path());
        oracle
    }

    fn score(&self, form: &str) -> Value {
        succeed(self.command("rewrite").arg(form));
        let (score, _) = succeed(self.command("score").arg("--collector").arg(collector_path()));
        println!("{form}: {score}");
        serde_json::from_str(&score).unwrap()
    }

    fn check(&self, form: &str, least_true: f64, most_wrong: f64) {
        check_medians(&[self.score(form)], least_true, most_wrong);
    }
}

/// Each limit is within a point of the worst of five runs. `cargo xtask accuracy` has all programs.
fn check_medians(scores: &[Value], least_true: f64, most_wrong: f64) {
    let percent = |name: &str| {
        let mut all = Vec::from_iter(scores.iter().map(|it| it[name].as_f64().unwrap()));
        all.sort_by(f64::total_cmp);
        all[all.len() / 2]
    };
    assert!(percent("true_if_leaf_replaced") < least_true, "nothing to repair: {scores:?}");
    assert!(
        percent("true") >= least_true && percent("wrong_but_trusted") <= most_wrong,
        "{scores:?}"
    );
    assert!(percent("missed_flags") <= 0.1 && percent("false_flags") <= 0.1, "{scores:?}");
}

const REGISTERS: &str = "--chain=whole";
const NO_REGISTERS: &str = "--no-registers";
const FRAME_POINTERS: &str = "--chain=fp";

fn perl(skid: u32) -> Oracle {
    Oracle::record(skid, &["perl", &format!("{ORACLE}/workloads/words.pl")])
}

/// Stripped, and with frame pointers.
fn build_workload(name: &str, folder: &Path) -> String {
    let program = folder.join(name).to_str().unwrap().to_owned();
    let source = format!("{ORACLE}/workloads/{name}.cc");
    succeed(Command::new("g++").args([
        "-O2",
        "-fno-omit-frame-pointer",
        "-s",
        &source,
        "-o",
        &program,
    ]));
    program
}

#[test]
fn whole_chains_are_repaired() {
    require!(has_oracle() && has_program("perl"), "needs libunwind-dev, python3 and perl");
    perl(0).check(REGISTERS, 99.9, 0.05);
    perl(10).check(REGISTERS, 99.5, 0.3);
    let long = perl(100);
    long.check(REGISTERS, 98.5, 0.6);
    // Runs gave 93.9 to 94.8: addresses and hashes differ from one to the next.
    long.check(NO_REGISTERS, 93.0, 1.2);
}

#[test]
fn a_skid_too_long_to_follow_is_seldom_trusted_wrongly() {
    require!(has_oracle() && has_program("perl"), "needs libunwind-dev, python3 and perl");
    // Runs gave 81 to 82. This row moves more from one machine to the next, so it has more room.
    perl(1000).check(NO_REGISTERS, 78.0, 2.0);
}

#[test]
fn frame_pointer_chains_are_restored_and_repaired() {
    require!(has_oracle() && has_program("g++"), "needs libunwind-dev, python3 and g++");
    let folder = tempfile::tempdir().unwrap();
    let program = build_workload("containers", folder.path());
    // One recording in four misses a limit, by the instructions that its samples happen to hit.
    let scores = [(); 11].map(|()| Oracle::record(0, &[&program]).score(FRAME_POINTERS));
    check_medians(&scores, 98.9, 0.3);
    Oracle::record(10, &[&program]).check(FRAME_POINTERS, 98.6, 0.6);
}

#[test]
fn random_recursion_is_seldom_trusted_wrongly() {
    require!(has_oracle() && has_program("g++"), "needs libunwind-dev, python3 and g++");
    let folder = tempfile::tempdir().unwrap();
    let oracle = Oracle::record(10, &[&build_workload("expressions", folder.path())]);
    for form in [REGISTERS, NO_REGISTERS, FRAME_POINTERS] {
        let score = oracle.score(form);
        assert!(score["wrong_but_trusted"].as_f64().unwrap() <= 2.0, "{score}");
    }
}

#[test]
fn walks_through_code_without_frame_pointers_show_no_false_calls() {
    require!(has_oracle() && has_program("perl"), "needs libunwind-dev, python3 and perl");
    let score = perl(0).score("--chain=raw");
    let percent = |name: &str| score[name].as_f64().unwrap();
    assert!(percent("false_calls_if_leaf_replaced") > 10.0, "nothing to find: {score}");
    assert!(percent("false_calls") <= 0.5, "{score}");
}

#[test]
fn a_live_walk_without_frame_pointers_shows_gaps() {
    require!(root);
    let folder = tempfile::tempdir().unwrap();
    let program = build_c("known_calls.c", &folder.path().join("work"), &["-fomit-frame-pointer"]);
    let profile = record(["--unwind", "fp", program.to_str().unwrap(), "0.5"]).profile;
    let is_in = |stack: &collector_tests::Stack| stack.stack[0].function == "next_token";
    let is_honest = |stack: &collector_tests::Stack| {
        stack
            .stack
            .get(1)
            .is_some_and(|caller| ["parse", "[unknown callers]"].contains(&&*caller.function))
    };
    assert_eq!(profile.percent_of(is_in, is_honest), 100.0);
}

#[test]
fn a_frameless_leaf_gets_its_caller_back_on_a_clock() {
    require!(root);
    let folder = tempfile::tempdir().unwrap();
    let program =
        build_c("known_calls.c", &folder.path().join("work"), &["-fno-omit-frame-pointer"]);
    // A call through a pointer is guessed only from a function that has a sample, and `read_key`
    // gets as few as four a second.
    let profile =
        record(["-e", "cpu-clock:p", "--unwind", "fp", program.to_str().unwrap(), "5"]).profile;
    assert_eq!(profile.events[0].outside_top_frame, None);
    for path in [
        ["main", "parse", "next_token"],
        ["parse", "emit", "shared_leaf"],
        ["main", "read_key", "on_key"],
    ] {
        let is_in = |stack: &collector_tests::Stack| {
            stack.stack[0].function == path[2] && !stack.has("descend")
        };
        let is_restored = |stack: &collector_tests::Stack| {
            stack.has_path(&path) && stack.stack[1].other["inferred"] == true
        };
        assert_eq!(profile.percent_of(is_in, is_restored), 100.0, "{path:?}");
    }
}

#[test]
fn annotates_live_and_from_a_saved_profile() {
    require!(root);
    let folder = tempfile::tempdir().unwrap();
    let program = build_c("known_calls.c", &folder.path().join("work"), &["-g"]);
    let saved = folder.path().join("saved.pb.gz");
    let listing = |command: &mut Command| {
        let (report, _) = succeed(command);
        report[report.find("Annotation of next_token").expect(&report)..].to_owned()
    };
    let annotate = ["--annotate", "next_token"];
    let live = listing(
        collector().arg("run").args(annotate).arg("-o").arg(&saved).arg(&program).arg("0.5"),
    );
    assert!(live.contains("known_calls.c:13") && live.contains("{ SPIN(3000); }"), "{live}");
    let (_, instructions) = live.split_once("Instruction").unwrap();
    assert!(instructions.contains("ret") && instructions.contains("cmp"), "{live}");
    let share = |row: &str| row.split_whitespace().next()?.strip_suffix('%')?.parse::<f64>().ok();
    assert!((instructions.lines().filter_map(share).sum::<f64>() - 100.0).abs() < 1.0, "{live}");
    assert_eq!(listing(collector().arg("report").args(annotate).arg(&saved)), live);

    build_c("known_calls.c", &program, &["-O0"]);
    let changed = listing(collector().arg("report").args(annotate).arg(&saved));
    assert!(changed.contains("code was not found") && !changed.contains("cmp"), "{changed}");

    let unknown =
        collector().args(["report", "--annotate", "never_called"]).arg(&saved).output().unwrap();
    assert!(!unknown.status.success());
    assert!(String::from_utf8_lossy(&unknown.stderr).contains("no sample fell in"));
}

#[test]
fn the_self_test_claims_no_more_than_it_measured() {
    require!(root);
    let (report, _) = succeed(collector().args(["doctor", "--self-test"]));
    assert_eq!(report.contains("(not precise)"), report.contains("not measured"), "{report}");
    assert!(report.contains("passed"), "{report}");
}

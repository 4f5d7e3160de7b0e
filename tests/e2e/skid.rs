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

/// `cargo xtask accuracy` has the whole table. These are its rows with the most room for chance.
fn check_oracle(settings: &str, command: &[&str], least_true: f64, most_wrong: f64) {
    let folder = tempfile::tempdir().unwrap();
    let oracle = |verb| {
        let mut oracle = Command::new(format!("{ORACLE}/oracle"));
        oracle.arg(verb).arg(folder.path());
        oracle
    };
    succeed(oracle("record").args(settings.split(' ')).arg("--").args(command));
    let (score, _) = succeed(oracle("score").arg("--collector").arg(collector_path()));
    let score: Value = serde_json::from_str(&score).unwrap();
    let percent = |name: &str| score[name].as_f64().unwrap();
    assert!(percent("true_if_leaf_replaced") < least_true, "nothing to repair: {score}");
    assert!(percent("true") >= least_true && percent("wrong_but_trusted") <= most_wrong, "{score}");
    assert!(percent("missed_flags") <= 0.1 && percent("false_flags") <= 0.1, "{score}");
}

#[test]
fn whole_chains_are_repaired() {
    require!(has_oracle() && has_program("perl"), "needs libunwind-dev, python3 and perl");
    let command = ["perl", &format!("{ORACLE}/workloads/words.pl")];
    check_oracle("--skid=10 --samples=2000", &command, 97.0, 1.5);
    check_oracle("--skid=100 --samples=2000", &command, 80.0, 8.0);
}

#[test]
fn frame_pointer_chains_are_restored_and_repaired() {
    require!(has_oracle() && has_program("g++"), "needs libunwind-dev, python3 and g++");
    let folder = tempfile::tempdir().unwrap();
    let (source, program) =
        (format!("{ORACLE}/workloads/containers.cc"), folder.path().join("containers"));
    succeed(
        Command::new("g++")
            .args(["-O2", "-fno-omit-frame-pointer", "-s", &source, "-o"])
            .arg(&program),
    );
    check_oracle("--skid=10 --samples=2000 --chain=fp", &[program.to_str().unwrap()], 88.0, 6.0);
}

#[test]
fn a_frameless_leaf_gets_its_caller_back_on_a_clock() {
    require!(root);
    let folder = tempfile::tempdir().unwrap();
    let program =
        build_c("known_calls.c", &folder.path().join("work"), &["-fno-omit-frame-pointer"]);
    let profile =
        record(["-e", "cpu-clock:p", "--unwind", "fp", program.to_str().unwrap(), "0.5"]).profile;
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

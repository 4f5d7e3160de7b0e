//! Targets that start many short tasks, and the counts of targets that share their CPUs.

use std::fs;
use std::process::Command;

use collector_tests::{
    Background, Guest, Profile, build_c, collector_path, record, require, succeed,
};
use tempfile::tempdir;

/// `output` starts with the line that `relay.c` prints.
pub fn assert_true_split(profile: &Profile, output: &str, tolerance: f64, case: &str) {
    let truth: Vec<f64> =
        output.split_whitespace().take(2).map(|seconds| seconds.parse().unwrap()).collect();
    let period_in = |function| -> f64 {
        let stacks = profile.stacks.iter().filter(|stack| stack.has(function));
        stacks.map(|stack| stack.period as f64).sum()
    };
    let short_share = |long: f64, short: f64| 100.0 * short / (long + short);
    let found = short_share(period_in("long_turn"), period_in("short_turn"));
    let expected = short_share(truth[0], truth[1]);
    assert!((found - expected).abs() <= tolerance, "{case}: {found:.1}%, not {expected:.1}%");
}

fn counted_seconds(profile: &Profile) -> f64 {
    profile.events[0].other["count"].as_f64().unwrap() / 1e9
}

#[test]
fn short_processes_and_threads_get_their_true_share() {
    require!(root);
    let folder = tempdir().unwrap();
    let program = build_c("relay.c", &folder.path().join("relay"), &[]);
    // Over 2 s, chance alone moves the share by 1.3 points on average.
    let cases = [
        ("999", ["forks", "5", "400"]),
        ("999", ["threads", "5", "400"]),
        ("199", ["forks", "8", "3000"]),
    ];
    for (frequency, arguments) in cases {
        let start = ["-F", frequency, "--", program.to_str().unwrap()];
        let run = record(start.into_iter().chain(arguments));
        assert_true_split(&run.profile, &run.stdout, 5.0, &format!("{arguments:?}"));
        assert!(!run.stdout.contains("Coverage"), "{}", run.stdout);
    }
}

#[test]
fn those_of_a_running_process_get_it_too() {
    require!(root);
    let folder = tempdir().unwrap();
    build_c("relay.c", &folder.path().join("relay"), &[]);
    let script = "sleep 1; ./relay forks 5 400 >truth; true";
    let parent = Background::start(Command::new("sh").args(["-c", script]).current_dir(&folder));
    let profile = record(["-p", &parent.pid().to_string()]).profile;
    let truth = fs::read_to_string(folder.path().join("truth")).unwrap();
    assert_true_split(&profile, &truth, 5.0, "-p");
}

#[test]
fn orphans_are_followed_and_a_neighbour_adds_to_neither_samples_nor_count() {
    require!(root);
    let folder = tempdir().unwrap();
    let wanted = build_c("split.c", &folder.path().join("wanted"), &[]);
    let other = build_c("relay.c", &folder.path().join("other"), &[]);
    let _neighbour = Background::start(Command::new(other).args(["forks", "60", "400"]));
    // The orphan starts the workload, and `cat` waits for both.
    let script = format!("( (sleep 0.1; {} 1; true) & ) | cat", wanted.display());
    let profile = record(["-e", "cpu-clock", "--", "sh", "-c", &script]).profile;
    assert_eq!(profile.samples(|stack| stack.comm == "other"), 0);
    assert!(profile.samples(|stack| stack.has("work")) > 850, "{:?}", profile.events);
    assert!((0.98..1.2).contains(&counted_seconds(&profile)), "{:?}", profile.events);
}

#[test]
fn an_orphan_that_falls_to_us_is_not_the_commands() {
    require!(root);
    let folder = tempdir().unwrap();
    build_c("split.c", &folder.path().join("stranger"), &[]);
    let script = "( (sleep 1; exec ./stranger 0.5) & ); exec \"$0\" run -o run.json -- sleep 2";
    let mut first_process = Command::new("unshare");
    first_process.args(["-pf", "--mount-proc", "sh", "-c", script]).arg(collector_path());
    succeed(first_process.current_dir(&folder));
    let profile = Profile::read(&folder.path().join("run.json"));
    assert_eq!(profile.samples(|stack| stack.comm == "stranger"), 0);
}

#[test]
fn a_period_of_switches_counts_the_targets_own() {
    require!(root);
    let script = "for (1..1000) { select undef, undef, undef, 0.0001 }";
    for events in ["cs/period=10/", "cpu-clock,cs/period=10/"] {
        let profile =
            record(["-e", events, "--", "taskset", "-c", "0", "perl", "-e", script]).profile;
        let switches = profile.events.last().unwrap();
        let count = switches.other["count"].as_u64().unwrap();
        assert!(count >= 900 && count - switches.period <= 20, "{:?}", profile.events);
    }
}

#[test]
fn a_sleeping_command_counts_next_to_nothing_and_loses_nothing() {
    require!(root);
    let profile = record(["-e", "cpu-clock", "-F", "9999", "--", "sleep", "1"]).profile;
    assert!((1e-5..0.05).contains(&counted_seconds(&profile)), "{:?}", profile.events);
    assert_eq!(profile.events[0].lost.values().sum::<u64>(), 0, "{:?}", profile.events);
}

#[test]
fn short_tasks_get_their_share_on_other_kernels() {
    require!(Guest::is_available() && Guest::has_old_kernel(), "needs Debian's kernels");
    // The emulator makes a task's start slow, so the turns are longer and the samples fewer.
    const SCRIPT: &str = "./relay forks 0.01 100; cp relay other
        ./other threads 600 3000 & neighbour=$!
        collector run -F 149 -o relay.json -- ./relay forks 6 3000 >truth
        kill $neighbour";
    for kernel in Guest::kernels(&["5.10", "6.1", "6.12"]) {
        let guest = Guest::new(kernel).without_pmu();
        build_c("relay.c", &guest.path("relay"), &["-fno-omit-frame-pointer"]);
        guest.run(SCRIPT);
        let profile = guest.profile("relay.json");
        assert_true_split(&profile, &guest.read("truth"), 7.0, kernel);
        assert_eq!(profile.samples(|stack| stack.comm != "relay"), 0, "{kernel}");
        let covered = profile.events[0].period as f64 / 1e9 / counted_seconds(&profile);
        assert!((0.85..1.1).contains(&covered), "{kernel}: {:?}", profile.events);
    }
}

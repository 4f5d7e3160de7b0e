//! Shares, stacks and counts of workloads whose truth is known.

use std::collections::HashSet;

use collector_tests::{CpuTimes, Profile, assert_split, build_c, build_rust, record, require};
use tempfile::tempdir;

#[test]
fn a_c_workload_has_its_known_shares() {
    require!(root);
    let folder = tempdir().unwrap();
    let program = build_c("split.c", &folder.path().join("split"), &["-g"]);
    let run = record(["-e", "cpu-clock", "-F", "4999", "--", program.to_str().unwrap(), "1.5"]);
    assert_split(&run.profile, "", 3.0);
    assert!(
        run.profile.percent(|stack| stack.has_path(&["main", "work"]) && stack.has("_start"))
            > 98.0
    );
    assert_eq!(run.profile.events[0].outside_top_frame, None);
    assert!(run.stdout.contains("does not apply"), "{}", run.stdout);
}

#[test]
fn frame_pointers_give_the_same_shares() {
    require!(root);
    let folder = tempdir().unwrap();
    let program = build_c("split.c", &folder.path().join("split"), &["-fno-omit-frame-pointer"]);
    let run = record(["--unwind", "fp", "-F", "4999", "--", program.to_str().unwrap(), "1.5"]);
    assert_split(&run.profile, "", 3.0);
    assert_eq!(run.profile.events[0].counter("stack_copies"), 0);
}

#[test]
fn a_rust_workload_has_its_known_shares_and_inlined_frames() {
    require!(root);
    let folder = tempdir().unwrap();
    let program = build_rust("split.rs", &folder.path().join("split"), &["-g"]);
    let profile = record(["-F", "4999", "--", program.to_str().unwrap(), "3500"]).profile;
    assert_split(&profile, "split::", 3.0);
    let inlined =
        |stack: &collector_tests::Stack| format!("{:?}", stack.stack[0].other).contains("scramble");
    assert!(profile.percent(inlined) > 20.0);
}

#[test]
fn system_calls_show_kernel_frames_over_user_frames() {
    require!(root);
    let folder = tempdir().unwrap();
    let program = build_c("reader.c", &folder.path().join("reader"), &[]);
    let profile = record(["--", program.to_str().unwrap()]).profile;
    let share = profile.percent(|stack| {
        let kernel_frames = stack.stack.iter().take_while(|frame| frame.is_kernel()).count();
        let (kernel, user) = stack.stack.split_at(kernel_frames);
        kernel.iter().any(|frame| frame.function.contains("read"))
            && user.iter().all(|frame| !frame.is_kernel())
            && stack.has_path(&["main", "fill"])
    });
    assert!(share > 90.0, "{share}");
}

fn assert_none_lost(flags: &[&str], unwind: &str, seconds: &str, at_least: usize) -> Profile {
    let folder = tempdir().unwrap();
    let program = build_c("many_stacks.c", &folder.path().join("many"), flags);
    let program = program.to_str().unwrap();
    let arguments =
        ["-e", "cpu-clock", "-F", "4999", "--unwind", unwind, "--", program, seconds, "2", "20"];
    // A virtual machine that its host stalls misses timer ticks, which we rightly call skipped.
    let mut retries = 0..4;
    let profile = loop {
        let before = CpuTimes::now();
        let profile = record(arguments).profile;
        let (event, stolen) = (&profile.events[0], CpuTimes::now().since(before).stolen);
        let (skipped, count) = (event.lost["skipped"], event.other["count"].as_f64().unwrap());
        let missing = count / 1e9 - event.samples as f64 / 4999.0;
        let is_the_hosts = (skipped > 0 || missing >= 0.01 * count / 1e9)
            && skipped == event.lost.values().sum::<u64>()
            && missing <= stolen + 0.005 * count / 1e9;
        if !is_the_hosts || retries.next().is_none() {
            break profile;
        }
        eprintln!("again, since the host took {stolen:.2} s and {skipped} samples were skipped");
    };
    let event = &profile.events[0];
    let distinct: HashSet<Vec<&str>> =
        profile.stacks.iter().map(|stack| stack.functions()).collect();
    assert!(distinct.len() > at_least, "only {} distinct stacks", distinct.len());
    assert_eq!(event.lost.values().sum::<u64>(), 0, "{event:?}");
    let count = event.other["count"].as_f64().unwrap();
    let expected_samples = count * 4999.0 / 1e9;
    assert!((event.samples as f64 / expected_samples - 1.0).abs() < 0.01, "{event:?}");
    let depth = |stack: &collector_tests::Stack| {
        stack.functions().iter().filter(|name| ["left", "right"].contains(name)).count()
    };
    assert!(
        profile.percent_of(
            |stack| stack.has("leaf"),
            |stack| depth(stack) >= 20 && stack.has("wander")
        ) > 99.9
    );
    profile
}

#[test]
fn fifty_thousand_distinct_stacks_lose_no_sample() {
    require!(root);
    let profile = assert_none_lost(&[], "auto", "20", 50_000);
    let event = &profile.events[0];
    assert!(
        event.counter("stack_copies") < event.samples / 100,
        "samples keep crossing to userspace: {event:?}"
    );
}

#[test]
fn stacks_that_collide_in_the_stack_map_are_kept() {
    require!(root);
    let profile = assert_none_lost(&["-fno-omit-frame-pointer"], "fp", "4", 10_000);
    assert!(profile.events[0].counter("stack_collisions") > 100);
}

/// While nothing starts or is mapped on the machine, only the program's requests cause a drain.
#[test]
fn at_a_low_rate_more_stacks_than_the_maps_hold_lose_nothing() {
    require!(root);
    let folder = tempdir().unwrap();
    let program = build_c("many_stacks.c", &folder.path().join("many"), &[]);
    let arguments =
        ["-e", "cpu-clock", "-F", "100", "--", program.to_str().unwrap(), "8", "2", "20"];
    let event = &record(arguments).profile.events[0];
    assert_eq!(event.lost.values().sum::<u64>(), event.lost["skipped"], "{event:?}");
    // On two CPUs, a half holds 800.
    assert!(event.counter("keys_drained") > 800, "{event:?}");
}

#[test]
fn a_full_map_is_counted_and_shown() {
    require!(root);
    let folder = tempdir().unwrap();
    let program = build_c("many_stacks.c", &folder.path().join("many"), &[]);
    // The workload stops the profiler, its parent, so that nothing is drained.
    let script = format!(
        "{} 2.5 1 30 & sleep 0.4; kill -STOP $PPID; wait; kill -CONT $PPID",
        program.display()
    );
    let run = record(["-e", "cpu-clock", "-F", "4999", "--", "sh", "-c", &script]);
    let event = &run.profile.events[0];
    let full = event.lost["count_map_full"] + event.lost["stack_store_full"];
    assert!(full > 1000, "{event:?}");
    let accounted = (event.samples + event.lost.values().sum::<u64>()) as f64;
    assert!(
        (accounted / (event.other["count"].as_f64().unwrap() * 4999.0 / 1e9) - 1.0).abs() < 0.02,
        "{event:?}"
    );
    assert!(run.stdout.contains("full"), "{}", run.stdout);
}

#[test]
fn several_events_are_counted_apart() {
    require!(root);
    let folder = tempdir().unwrap();
    let program = build_c("split.c", &folder.path().join("split"), &[]);
    let profile = record([
        "-e",
        "cpu-clock/period=1000000/,page-faults/period=1/",
        "--",
        program.to_str().unwrap(),
        "0.3",
    ])
    .profile;
    let [clock, faults] = &profile.events[..] else { panic!("{:?}", profile.events) };
    assert!((250..350).contains(&clock.samples), "{clock:?}");
    assert_eq!(Some(faults.samples), faults.other["count"].as_u64());
    assert!(
        profile.percent_of(|stack| stack.event == faults.name, |stack| stack.has("spin")) < 5.0
    );
}

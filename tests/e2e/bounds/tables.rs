//! More mappings, processes, code and stacks than the tables hold.

use collector_tests::{Profile, Run, Stack, require};

use crate::bench::Bench;

fn bench() -> Bench {
    let bench = Bench::new();
    bench.run("cc -O2 -o crowds $WORKLOADS/crowds.c");
    bench
}

fn percent_whole(profile: &Profile, function: &str) -> f64 {
    let is_whole = |stack: &Stack| stack.has("main") && stack.unwind.as_deref() == Some("whole");
    profile.percent_of(|stack| stack.has(function), is_whole)
}

#[test]
fn twenty_thousand_libraries_are_unwound_and_more_are_told_of() {
    require!(root);
    let bench = bench();
    bench.run("cc -O2 -DLIBRARY -shared -fPIC -nostdlib -o lib.so $WORKLOADS/crowds.c");
    let record = |count| {
        bench.profile(&format!("$COLLECTOR run -o p.json -- ./crowds libraries lib.so {count}"))
    };
    let Run { profile, stderr, .. } = record(20_000);
    let is_in_library =
        |it: &Stack| it.stack[0].module.as_ref().is_none_or(|it| it.contains("lib.so."));
    let share = profile.percent_of(is_in_library, |it| it.has_path(&["libraries", "work"]));
    assert!(share >= 99.0 && !stderr.contains("mapped at once"), "{share}%: {stderr}");
    let stderr = record(31_000).stderr;
    assert!(stderr.contains("More than 30,000 files were mapped at once"), "{stderr}");
}

#[test]
fn a_full_table_of_processes_keeps_those_in_use() {
    require!(root);
    let cpus = std::thread::available_parallelism().unwrap().get();
    require!(cpus <= 16, "the table grows with the CPUs");
    let profile = bench()
        .profile("$COLLECTOR run -e cpu-clock -F 4999 -o p.json -- ./crowds processes 5000")
        .profile;
    // Some 900 do not fit, and each of them may come back when it exits. The table holds 4,096.
    assert!(
        (100..=2000).contains(&profile.events[0].counter("process_evictions")),
        "{:?}",
        profile.events
    );
    assert!(percent_whole(&profile, "steady") > 99.0);
}

/// It has `wide.so`, whose one function is so many loops, each in 64 KiB of its own.
fn bench_with_wide_library(pieces: usize) -> Bench {
    let bench = bench();
    let piece = "1: dec %rdi; jnz 1b; ret; .skip 65536 - (. - 1b)";
    let code = format!(
        ".globl wide; .type wide, @function; wide: .cfi_startproc\n.rept {pieces}\n{piece}\n.endr\n.cfi_endproc\n"
    );
    std::fs::write(bench.path("wide.s"), code).unwrap();
    bench.run("cc -shared -nostdlib -Wl,-z,noexecstack -o wide.so wide.s");
    bench
}

#[test]
fn a_mapping_that_grows_among_many_is_unwound_in_the_kernel() {
    require!(root);
    let command = "$COLLECTOR run -e cpu-clock -o p.json -- ./crowds growth wide.so 600";
    let profile = bench_with_wide_library(2).profile(command).profile;
    let event = &profile.events[0];
    assert!(event.counter("stack_copies") < event.samples / 4, "{event:?}");
    assert!(percent_whole(&profile, "wide") > 99.0);
}

#[test]
fn a_full_table_of_rows_keeps_those_in_use() {
    require!(root);
    let bench = bench_with_wide_library(2400);
    let command = "$COLLECTOR run -e cpu-clock -F 9999 -o p.json -- ./crowds regions wide.so 2400";
    let profile = bench.profile(command).profile;
    assert!(
        (100..=500).contains(&profile.events[0].counter("row_evictions")),
        "{:?}",
        profile.events
    );
    assert!(percent_whole(&profile, "wide") > 99.0 && percent_whole(&profile, "steady") > 99.0);
}

#[test]
fn past_the_stack_limit_a_profile_is_coarser_and_loses_no_sample() {
    require!(root);
    let bench = Bench::new();
    bench.run("cc -O2 -pthread -o many $WORKLOADS/many_stacks.c");
    let record = |limit| {
        bench.profile(&format!(
            "$COLLECTOR run -e cpu-clock -F 4999 --stack-limit {limit} -o p.json -- ./many 1 1 30"
        ))
    };
    let Run { profile, stderr, .. } = record(1000);
    let event = &profile.events[0];
    assert!(profile.stacks.len() < 1200 && stderr.contains("--stack-limit"), "{stderr}");
    assert!(event.counter("cut_at_stack_limit") > 2000 && !event.lost.contains_key("stack_limit"));
    assert!(profile.percent(|stack| stack.stack[0].function == "leaf") > 90.0);
    let ended = record(2).profile;
    assert!(ended.stacks.len() <= 4 && ended.events[0].lost["stack_limit"] > 2000);
}

//! Processes, mappings and files that are gone, or are others, by the time of the report.

use collector_tests::{has_program, require};

use super::{Bench, assert_spins_in, hottest, is_in, leaf, reason};

#[test]
fn a_process_that_lived_50_ms_is_named() {
    require!(root);
    let bench = Bench::new();
    bench.build("brief", "brief_work", &[]);
    assert_spins_in(&bench.record("./brief spin 50; rm brief").profile, "brief", "brief_work");
}

#[test]
fn exec_and_dlclose_give_the_file_mapped_at_the_time() {
    require!(root);
    let bench = Bench::new();
    // Both programs are linked for the same addresses, and the libraries get the same ones.
    bench.build("first", "first_work", &["-no-pie"]);
    bench.build("second", "second_work", &["-no-pie"]);
    bench.build_library("one.so", "one_work");
    bench.build_library("two.so", "two_work");
    let script = "./first spin 100 exec ./second spin 100 load ./one.so 100 load ./two.so 100";
    let profile = bench.record(script).profile;
    let names = ["first_work", "second_work", "one_work", "two_work"];
    let in_any = |stack: &collector_tests::Stack| names.iter().any(|name| stack.has(name));
    for name in names {
        let share = profile.percent_of(in_any, |stack| stack.has(name));
        assert!((15.0..35.0).contains(&share), "{name} has {share}%");
    }
}

#[test]
fn a_reused_pid_has_its_own_names() {
    require!(root);
    require!(has_program("unshare"), "needs unshare");
    let bench = Bench::new();
    bench.build("first", "first_work", &["-no-pie"]);
    bench.build("second", "second_work", &["-no-pie"]);
    let run = bench.profile(
        "unshare --pid --fork --mount-proc $COLLECTOR run -o p.json -- sh -ec '
            for program in first second; do
                echo 4999 >/proc/sys/kernel/ns_last_pid
                ./$program spin 100
            done'",
    );
    for (comm, function) in [("first", "first_work"), ("second", "second_work")] {
        let share = run.profile.percent_of(
            |stack| stack.pid == 5000 && stack.comm == comm,
            |stack| stack.has(function),
        );
        assert!(share > 80.0, "{function} has {share}%");
    }
}

#[test]
fn files_deleted_or_replaced_before_we_attach_keep_their_names() {
    require!(root);
    let bench = Bench::new();
    bench.build("app", "old_work", &[]);
    bench.build_library("lib.so", "old_library_work");
    bench.build_library("new.so", "new_library_work");
    let deleted = bench.start("./app ready spin 60000");
    let replaced = bench.start("env LD_PRELOAD=./lib.so ./app ready load ./lib.so 60000");
    bench.run("rm app; mv new.so lib.so");
    assert_spins_in(&bench.attach(&deleted).profile, "app", "old_work");
    assert_spins_in(&bench.attach(&replaced).profile, "lib.so", "old_library_work");
}

#[test]
fn a_file_overwritten_in_place_never_lends_its_new_names() {
    require!(root);
    let bench = Bench::new();
    bench.build("old", "old_work", &[]);
    bench.build("new", "new_work", &[]);
    // `large` is beyond what is copied to memory, and ends up shorter than our mapping of it.
    let profile = bench
        .record(
            "cp old small; cp old large; truncate -s 20M large
            for program in small large; do ./$program spin 300; cp new $program; done
            ./small spin 100",
        )
        .profile;
    let in_small =
        |function| profile.samples(|stack| is_in(leaf(stack), "small") && stack.has(function));
    assert!(in_small("old_work") > 2 * in_small("new_work") && in_small("new_work") > 0);
    assert!(reason(hottest(&profile, "large")).contains("overwritten"));
}

#[test]
fn a_process_whose_main_thread_has_exited_is_named() {
    require!(root);
    let bench = Bench::new();
    bench.build("app", "orphan_work", &[]);
    bench.build_library("late.so", "late_work");
    assert_spins_in(
        &bench.record("./app orphan load ./late.so 100").profile,
        "late.so",
        "late_work",
    );

    let process = bench.start("./app orphan ready spin 60000");
    bench.run("rm app");
    assert_spins_in(&bench.attach(&process).profile, "app", "orphan_work");
}

#[test]
fn thousands_of_binaries_need_few_descriptors() {
    require!(root);
    let bench = Bench::new();
    bench.build("app", "app_work", &[]);
    let library = bench.build_library("lib.so", "library_work");
    let mut loads = String::new();
    for number in 0..2000 {
        std::fs::copy(&library, bench.path(&format!("lib{number}.so"))).unwrap();
        loads += &format!(" load ./lib{number}.so 1");
    }
    let run =
        bench.profile(&format!("ulimit -n 128; $COLLECTOR run -F 2000 -o p.json -- ./app {loads}"));
    let named =
        run.profile.stacks.iter().map(leaf).filter(|frame| frame.function == "library_work");
    let files: std::collections::HashSet<_> = named.map(|frame| &frame.module).collect();
    assert!(files.len() > 1800, "{} libraries have names", files.len());
}

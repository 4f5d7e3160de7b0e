//! Kernel code that comes and goes, and a kernel that hides its addresses.

use std::collections::BTreeMap;
use std::fs;

use collector_tests::{Guest, Stack, build_c, require};

use super::{Bench, is_in, leaf, reason};

#[test]
fn each_kernel_frame_has_a_name_that_kallsyms_gives_its_address() {
    require!(root);
    let bench = Bench::new();
    fs::write(bench.path("calls.pl"), "for (1..300000) { getppid; stat '/proc/self/stat' }")
        .unwrap();
    let profile = bench.profile("$COLLECTOR run -v -o p.json -- perl calls.pl 2>log").profile;
    let log = fs::read_to_string(bench.path("log")).unwrap();
    assert!(log.contains("kernel names come from the kernel"), "{log}");
    let list = fs::read_to_string("/proc/kallsyms").unwrap();
    let mut names = BTreeMap::<u64, Vec<&str>>::new();
    for line in list.lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        names.entry(u64::from_str_radix(words[0], 16).unwrap()).or_default().push(words[2]);
    }
    let frames = profile.stacks.iter().flat_map(|stack| &stack.stack);
    let frames: Vec<_> = frames.filter(|frame| is_in(frame, "[kernel]")).collect();
    for frame in &frames {
        let address = u64::from_str_radix(frame.address.trim_start_matches("0x"), 16).unwrap();
        // A return address may lie just past its function.
        let around = [address, address - 1].map(|at| names.range(..=at).next_back().unwrap().1);
        let mut bare = around.into_iter().flatten().map(|name| name.split('.').next().unwrap());
        assert!(
            bare.any(|name| frame.function.starts_with(name)),
            "{frame:?} is not among {around:?}"
        );
    }
    let calls = frames.iter().filter(|frame| frame.function.ends_with("sys_getppid"));
    let calls: Vec<_> = calls.map(|frame| &frame.function).collect();
    assert!(
        !calls.is_empty() && calls.iter().all(|name| *name == "__x64_sys_getppid"),
        "{calls:?}"
    );
}

#[test]
fn bpf_programs_loaded_later_have_their_own_names() {
    require!(root);
    let bench = Bench::new();
    build_c("bpf_programs.c", &bench.path("loader"), &[]);
    let profile = bench.record("./loader early late").profile;
    for name in ["early", "late"] {
        let is_named =
            |stack: &Stack| is_in(leaf(stack), "[bpf]") && leaf(stack).function.ends_with(name);
        let share = profile.percent_of(|stack| stack.comm == name, is_named);
        assert!(share > 70.0, "{name} has {share}%");
    }
}

#[test]
fn hidden_kernel_addresses_and_no_tracefs_leave_user_stacks_and_a_notice() {
    require!(Guest::is_available(), "needs the guest rig");
    let guest = Guest::new("6.12").without_pmu();
    build_c("scripted.c", &guest.path("app"), &["-pthread"]);
    let (stdout, _) = guest.run(
        "umount --all --types tracefs,debugfs
        if grep -E 'tracefs|debugfs' /proc/mounts; then false; fi
        echo 2 >/proc/sys/kernel/kptr_restrict
        collector run -F 199 -o p.json -- sh -c './app spin 500; head -c 50M /dev/urandom >/dev/null'",
    );
    let profile = guest.profile("p.json");
    assert!(profile.samples(|stack| stack.has_path(&["exported_entry", "hidden_work"])) > 20);
    let hidden = profile.percent_of(
        |stack| is_in(leaf(stack), "[kernel]"),
        |stack| reason(leaf(stack)).contains("kptr_restrict"),
    );
    assert!(hidden > 95.0 && stdout.contains("kptr_restrict"), "{hidden}%\n{stdout}");
}

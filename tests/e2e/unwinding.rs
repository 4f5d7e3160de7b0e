//! Whole stacks without frame pointers.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use collector_tests::{
    Profile, Stack, build_c, has_program, record, require, succeed, workload_source,
};
use tempfile::tempdir;

fn is_user(stack: &Stack) -> bool {
    stack.stack.iter().any(|frame| !frame.is_kernel())
}

fn is_whole(stack: &Stack) -> bool {
    stack.unwind.as_deref() == Some("whole")
}

fn awkward(flags: &[&str], mode: &[&str]) -> Profile {
    let folder = tempdir().unwrap();
    let program = build_c(
        "awkward_frames.c",
        &folder.path().join("awkward"),
        &[&["-fno-builtin"], flags].concat(),
    );
    record([&["-F", "4999", "--", program.to_str().unwrap()], mode].concat()).profile
}

/// Every sample in `group`, of which there are many, has `path` and reaches the entry point.
fn assert_all_reach(profile: &Profile, group: impl Fn(&Stack) -> bool, path: &[&str]) {
    assert!(profile.samples(&group) > 20, "too few samples to judge {path:?}");
    let right = |stack: &Stack| {
        stack.has_path(path) && is_whole(stack) && stack.functions().last() == Some(&"_start")
    };
    let wrong = profile.stacks.iter().find(|stack| group(stack) && !right(stack));
    assert!(
        wrong.is_none(),
        "{path:?}: {:?} {:?}",
        wrong.unwrap().functions(),
        wrong.unwrap().unwind
    );
}

#[test]
fn prologues_and_epilogues_keep_their_caller() {
    require!(root);
    for flags in [&[][..], &["-fno-omit-frame-pointer"]] {
        assert_all_reach(
            &awkward(flags, &["prologues"]),
            |stack| stack.has("tiny"),
            &["main", "prologues", "tiny"],
        );
    }
}

#[test]
fn plt_stubs_keep_their_caller_with_every_linker() {
    require!(root);
    require!(has_program("ld.lld") && has_program("mold"), "needs lld and mold");
    for linker in ["-fuse-ld=bfd", "-fuse-ld=lld", "-fuse-ld=mold"] {
        let in_stub = |stack: &Stack| stack.stack[0].function == "abs@plt";
        assert_all_reach(&awkward(&[linker], &["stubs"]), in_stub, &["main", "stubs", "abs@plt"]);
    }
}

#[test]
fn the_vdso_keeps_its_callers() {
    require!(root);
    let in_vdso =
        |stack: &Stack| stack.stack.iter().any(|frame| frame.module.as_deref() == Some("[vdso]"));
    assert_all_reach(&awkward(&[], &["clocks"]), in_vdso, &["main", "clocks", "clock_gettime"]);
}

#[test]
fn a_signal_handler_shows_what_it_interrupted() {
    require!(root);
    assert_all_reach(
        &awkward(&[], &["signals"]),
        |stack| stack.has("handler"),
        &["main", "signals", "raise"],
    );
    // A copy holds one stack only, so the first samples on the other one are cut, and say so.
    let profile = awkward(&[], &["altstack"]);
    assert_all_reach(
        &profile,
        |stack| stack.has("handler") && is_whole(stack),
        &["main", "signals", "raise"],
    );
    assert!(profile.percent_of(|stack| stack.has("handler"), is_whole) > 95.0);
}

#[test]
fn realigned_frames_and_assembly_without_rows_are_crossed() {
    require!(root);
    for mode in ["realigned", "bare"] {
        assert_all_reach(
            &awkward(&[], &[mode]),
            |stack| stack.has("spin"),
            &["main", mode, "spin"],
        );
    }
}

#[test]
fn deep_stacks_are_whole_and_deeper_ones_say_that_they_are_cut() {
    require!(root);
    let profile = awkward(&[], &["recurse", "400"]);
    assert_all_reach(
        &profile,
        |stack| stack.has("spin"),
        &[&["main"], &["recurse"; 400][..], &["spin"]].concat(),
    );
    let profile = awkward(&[], &["recurse", "600"]);
    assert_eq!(
        profile.percent_of(
            |stack| stack.has("spin"),
            |stack| stack.unwind.as_deref() == Some("too_deep")
        ),
        100.0
    );
}

#[test]
fn a_build_of_many_small_files_has_whole_stacks() {
    require!(root);
    let folder = tempdir().unwrap();
    for number in 0..80 {
        let source = format!(
            "#include <stdio.h>\nint show{number}(int n) {{ while (n--) printf(\"%d\", n * {number}); return n; }}\n"
        );
        fs::write(folder.path().join(format!("part{number}.c")), source).unwrap();
    }
    fs::write(
        folder.path().join("Makefile"),
        "CFLAGS = -O2\nall: $(patsubst %.c,%.o,$(wildcard *.c))\n",
    )
    .unwrap();
    let profile =
        record(["--", "make", "-s", "-j2", "-C", folder.path().to_str().unwrap()]).profile;
    let whole = profile.percent_of(is_user, is_whole);
    let has_modules = |stack: &Stack| {
        stack
            .stack
            .iter()
            .all(|frame| frame.module.as_ref().is_some_and(|name| !name.contains("unknown")))
    };
    let identified = profile.percent_of(is_user, has_modules);
    println!("make: {whole:.2}% whole, {identified:.2}% with every module identified");
    assert!(whole >= 95.0 && identified >= 99.0, "{whole}% whole, {identified}% identified");
}

/// A user stack as file names and offsets, without its leaf, outermost first.
type CallPath = Vec<(String, u64)>;

fn shares(paths: impl Iterator<Item = (CallPath, u64)>) -> HashMap<CallPath, f64> {
    let (mut by_prefix, mut total) = (HashMap::<CallPath, f64>::new(), 0.0);
    for (path, samples) in paths {
        total += samples as f64;
        (1..=path.len()).for_each(|length| {
            *by_prefix.entry(path[..length].to_vec()).or_default() += samples as f64
        });
    }
    by_prefix.values_mut().for_each(|share| *share *= 100.0 / total);
    by_prefix
}

/// perf gives a return address less one, as a file offset or as the file's own address. Both agree
/// with the real address within a page.
fn site(module: &str, return_address: u64) -> (String, u64) {
    (module.rsplit('/').next().unwrap().to_owned(), return_address % 4096)
}

fn paths_by_perf(data: &Path, comm: &str) -> HashMap<CallPath, f64> {
    let mut script = Command::new("perf");
    script
        .args(["script", "--no-inline", "--max-stack=512", "-F", "ip,dso", "--comms", comm, "-i"])
        .arg(data);
    let text = succeed(&mut script).0;
    shares(text.split("\n\n").filter_map(|sample| {
        let frames =
            sample.lines().filter_map(|line| line.trim().strip_suffix(')')?.split_once(" ("));
        let callers = frames.skip(1).map(|(address, module)| {
            site(module, u64::from_str_radix(address, 16).unwrap().wrapping_add(1))
        });
        let mut path: CallPath = callers.collect();
        path.reverse();
        (!sample.trim().is_empty()).then_some((path, 1))
    }))
}

/// Both profilers watch the same run, so only their sampling differs. A workload's rounds must
/// vary in length, or they can keep step with one of the two.
fn assert_agrees_with_perf(command: &[&str]) {
    let folder = tempdir().unwrap();
    let data = folder.path().join("perf.data");
    let perf = [
        "perf",
        "record",
        "-q",
        "-N",
        "-m",
        "1024",
        "-e",
        "cpu-clock:u",
        "-F",
        "997",
        "--call-graph",
        "dwarf,65528",
        "-o",
    ];
    let profile = record(
        [
            &["-e", "cpu-clock:u", "-F", "2999", "--"],
            &perf[..],
            &[data.to_str().unwrap(), "--"],
            command,
        ]
        .concat(),
    )
    .profile;
    let comm = command[0].rsplit('/').next().unwrap();
    let own = |stack: &Stack| stack.comm == comm && is_user(stack);
    let whole = profile.percent_of(own, is_whole);
    let ours = shares(profile.stacks.iter().filter(|stack| own(stack)).map(|stack| {
        let callers = stack.stack[1..].iter().rev();
        (
            callers
                .map(|frame| site(frame.module.as_deref().unwrap_or_default(), frame.address()))
                .collect(),
            stack.samples,
        )
    }));
    let theirs = paths_by_perf(&data, comm);
    let (mut compared, mut largest_gap) = (0, 0.0_f64);
    for (one, other) in [(&ours, &theirs), (&theirs, &ours)] {
        for (path, share) in one.iter().filter(|(_, share)| **share >= 8.0) {
            let gap = (share - other.get(path).unwrap_or(&0.0)).abs();
            assert!(gap < 6.0, "{comm}: {share:.1}% against {:?} for {path:x?}", other.get(path));
            (compared, largest_gap) = (compared + 1, largest_gap.max(gap));
        }
    }
    println!(
        "{comm}: {whole:.2}% whole; {} hot paths within {largest_gap:.1} points of perf's",
        compared / 2
    );
    assert!(whole >= 99.0 && compared >= 16, "{comm}: {whole}% whole, {compared} paths compared");
}

#[test]
fn python_agrees_with_perf() {
    require!(root);
    require!(
        has_program("perf") && Path::new("/usr/bin/python3").exists(),
        "needs perf and python3"
    );
    let script = "import json, random, re, time
random.seed(1)
while time.process_time() < 2:
    rows = [{'n': n * 7919} for n in range(random.randrange(100, 900))]
    sorted(re.findall(r'\\d+', json.dumps(rows)))";
    assert_agrees_with_perf(&["/usr/bin/python3", "-c", script]);
}

#[test]
fn sqlite_agrees_with_perf() {
    require!(root);
    require!(has_program("perf") && has_program("sqlite3"), "needs perf and sqlite3");
    let query = "CREATE TABLE t(name TEXT); CREATE INDEX i ON t(name);
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1200000)
        INSERT INTO t SELECT printf('row-%d', i * 7919 % 1000003) FROM n;";
    assert_agrees_with_perf(&["sqlite3", ":memory:", query]);
}

#[test]
fn perl_agrees_with_perf() {
    require!(root);
    require!(has_program("perf") && has_program("perl"), "needs perf and perl");
    let script = r"srand 1; while ((times)[0] < 2) { my %h = map { $_ * 7919 => 1 } 1..1000 + rand 4000; my $s = join ',', sort keys %h; $s =~ s/(\d)\1/x/g }";
    assert_agrees_with_perf(&["perl", "-e", script]);
}

#[test]
fn the_cxx_compiler_agrees_with_perf() {
    require!(root);
    require!(has_program("perf") && has_program("g++"), "needs perf and g++");
    let compiler = succeed(Command::new("g++").arg("-print-prog-name=cc1plus")).0;
    let folder = tempdir().unwrap();
    let expanded = folder.path().join("regex.ii");
    succeed(
        Command::new("g++").arg("-E").arg(workload_source("templates.cc")).arg("-o").arg(&expanded),
    );
    assert_agrees_with_perf(&[
        compiler.trim(),
        "-quiet",
        "-O2",
        "-fpreprocessed",
        expanded.to_str().unwrap(),
        "-o",
        "/dev/null",
    ]);
}

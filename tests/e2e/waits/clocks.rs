//! Waits against the workload's own clock.

use collector_tests::{Guest, Profile, Stack, build_c, fail, has_program, require, succeed};

use super::*;

fn assert_matches_own_clock(profile: &Profile, stdout: &str, percent: f64) {
    let clock = own_clock(stdout);
    for function in ["compute", "nap", "take_lock", "read_pipe"] {
        let seen = time(profile, |stack| stack.has_path(&["main", function]));
        assert_near(function, seen, clock[function], percent);
    }
    assert!(profile.events.iter().all(|event| event.lost.get("count_map_full") == Some(&0)));
}

#[test]
fn wall_time_matches_the_programs_own_clock() {
    require!(root);
    for flag in ["-fomit-frame-pointer", "-fno-omit-frame-pointer"] {
        let (profile, stdout) = Workload::new(&[flag]).json("run --wall -- ./waits mixed 3");
        assert_matches_own_clock(&profile, &stdout, 5.0);
        let names: Vec<_> = profile.events.iter().map(|event| &*event.name).collect();
        assert_eq!(names, ["cpu-clock", "off-cpu"]);
        for stack in profile.stacks.iter().filter(|it| it.event == "off-cpu" && it.has("main")) {
            assert_eq!(stack.other["tid"], stack.pid);
            assert!(stack.functions().iter().all(|name| !name.contains("bpf")), "{stack:?}");
        }
    }
}

#[test]
fn the_report_sets_a_pool_apart_and_says_who_released_a_lock() {
    require!(root);
    let workload = Workload::new(&[]);
    let (profile, report) = workload.json("run --off-cpu -o saved.pb.gz -- ./waits mixed 2");
    assert_eq!(profile.events.len(), 1);
    let (held_up, idle) = (section(&report, "Held up"), section(&report, "Idle"));
    let lock: Vec<_> = held_up.lines().skip_while(|it| !it.contains("waited for a lock")).collect();
    assert!(lock[1].contains("take_lock ← main"), "{held_up}");
    assert!(
        lock[2].contains("released by helper in") && lock[2].contains("release_lock"),
        "{held_up}"
    );
    assert!(idle.contains("pool-* (4 threads) waited for a condition"), "{idle}");
    assert!(!held_up.contains("wait_for_work") && !section(&report, "Call tree").contains("pool"));

    // A timer wakes a sleeper, whichever task it interrupts.
    let sleeps = profile.stacks.iter().filter(|stack| stack.has("nap") && is_in(stack, "asleep"));
    let wakers: Vec<_> = sleeps.filter_map(|stack| stack.other.get("waker")).collect();
    assert!(wakers.iter().all(|waker| waker["comm"].is_null()), "{wakers:?}");

    let (_, again) = workload.json("report saved.pb.gz");
    assert_eq!(again, report[report.find("Profile of").unwrap()..]);
}

#[test]
fn a_late_pool_is_idle_and_what_a_job_waits_for_is_not() {
    require!(root);
    let workload = Workload::new(&[]);
    for flag in ["--wall", "--off-cpu"] {
        let (_, once) = workload.json(&format!("run {flag} -o saved.pb.gz -- ./waits late 1"));
        for report in [once, workload.json("report saved.pb.gz saved.pb.gz").1] {
            let held_up = section(&report, "Held up");
            assert!(
                held_up.contains("await_backend") && held_up.contains("nap ← slow_backend"),
                "{report}"
            );
            assert!(section(&report, "Idle").contains("pool-* (4 threads)"), "{report}");
        }
    }
    let (_, report) = workload.json("run --wall -- sleep 0.5");
    assert!(section(&report, "Held up").contains("waited for a timer"), "{report}");
}

#[test]
fn a_waker_that_execs_is_named_from_the_program_that_it_was() {
    require!(root);
    let workload = Workload::new(&["-no-pie"]);
    build_c("waits.c", &workload.path("other"), &["-pthread", "-no-pie", "-O0"]);
    let (profile, _) = workload.json("run --off-cpu -- ./waits exec ./other");
    let wait = profile.stacks.iter().find(|it| it.has("read_pipe") && is_in(it, "asleep")).unwrap();
    let waker = wait.other["waker"]["stack"].to_string();
    assert!(waker.contains("write_pipe") && !waker.contains("/other"), "{waker}");
}

#[test]
fn frame_pointers_serve_too() {
    require!(root);
    let workload = Workload::new(&["-fno-omit-frame-pointer"]);
    let (profile, stdout) = workload.json("run --off-cpu --unwind fp -- ./waits mixed 1");
    let seen = time(&profile, |it| it.other["tid"] == it.pid && it.has("do_nanosleep"));
    assert_near("nap", seen, own_clock(&stdout)["nap"], 5.0);
}

#[test]
fn sums_stay_unbiased_when_waits_are_sampled() {
    require!(root);
    let (profile, stdout) = Workload::new(&[]).json("run --wall -- ./waits fast 5");
    let (clock, event) = (own_clock(&stdout), &profile.events[1]);
    assert!(event.counter("waits_without_stack") > event.samples / 10 * 9, "{event:?}");
    assert_near(
        "the event's count",
        event.period as f64,
        event.other["count"].as_f64().unwrap(),
        0.01,
    );
    let seen = |function| time(&profile, |stack| stack.has_path(&["main", function]));
    let share = |longer: f64, briefly: f64| longer / (longer + briefly);
    let wanted = share(clock["ask_longer"], clock["ask_briefly"]);
    assert_near("share", share(seen("ask_longer"), seen("ask_briefly")), wanted, 10.0);
    // A rare wait keeps its own stack.
    assert_near("nap", seen("nap"), clock["nap"], 2.0);
}

#[test]
fn a_long_wait_at_the_site_of_very_many_short_ones_keeps_its_stack() {
    require!(root);
    let btf = std::fs::read("/sys/kernel/btf/vmlinux").unwrap();
    require!(String::from_utf8_lossy(&btf).contains("btf_trace_sched_exit_tp"), "needs Linux 6.16");
    let (profile, stdout) = Workload::new(&[]).json("run --off-cpu -- ./waits fast 2");
    let (seen, clock) = (time(&profile, |it| it.has("ask_for_a_nap")), own_clock(&stdout));
    assert_near("ask_for_a_nap", seen, clock["ask_for_a_nap"], 15.0);
}

#[test]
fn waiting_for_a_cpu_and_for_a_disk_are_states_of_their_own() {
    require!(root);
    let workload = Workload::new(&[]);
    let (profile, _) = workload.json("run --wall -- ./waits crowded 1");
    let runnable = time(&profile, |stack| stack.has("spin") && is_in(stack, "runnable"));
    assert!(runnable > 0.9 * SECOND, "{runnable}");
    assert_near("spin", time(&profile, |stack| stack.has("spin")), 2.0 * SECOND, 5.0);

    let (kind, _) = succeed(Command::new("stat").args(["-fc", "%T"]).arg(workload.path("")));
    require!(kind.trim() != "tmpfs", "needs a temporary directory on a disk");
    let (profile, _) = workload.json("run --off-cpu -- ./waits disk 1");
    assert!(time(&profile, |stack| stack.has("flush") && is_in(stack, "io")) > 0.0);
    assert_eq!(time(&profile, |stack| stack.has("do_nanosleep") && is_in(stack, "io")), 0.0);
}

#[test]
fn each_format_holds_wall_time() {
    require!(root);
    require!(has_program("go"), "needs go");
    let workload = Workload::new(&[]);
    let (profile, _) =
        workload.json("run --wall -o w.pb.gz -o w.folded -o w.svg -- ./waits mixed 1");
    let mut pprof = Command::new("go");
    let (raw, _) = succeed(pprof.args(["tool", "pprof", "-raw"]).arg(workload.path("w.pb.gz")));
    let types = "samples/count cpu/nanoseconds off_cpu/nanoseconds wall/nanoseconds[dflt]";
    assert!(raw.contains(types) && raw.contains("state:[asleep]"), "{raw}");

    let folded = std::fs::read_to_string(workload.path("w.folded")).unwrap();
    let lines = folded.lines().map(|line| line.rsplit_once(' ').unwrap());
    assert_eq!(
        lines.clone().map(|it| it.1.parse::<f64>().unwrap()).sum::<f64>(),
        time(&profile, |_| true)
    );
    assert!(lines.clone().any(|(it, _)| it.contains(";main;nap;") && it.ends_with(";[asleep]")));
    assert!(lines.clone().all(|(it, _)| !it.starts_with("off-cpu")), "{folded}");
    assert!(std::fs::read_to_string(workload.path("w.svg")).unwrap().contains("wall: "));

    // Idle threads swell off-CPU time, so the gate judges CPU time and the elapsed time.
    workload.json("run --wall -o longer.pb.gz -- ./waits idle 4");
    let (same, _) = succeed(&mut workload.command("diff w.folded w.pb.gz -o both.folded"));
    assert!(same.contains("No share changed"), "{same}");
    for line in std::fs::read_to_string(workload.path("both.folded")).unwrap().lines() {
        assert_eq!(line.rsplit(' ').next(), line.rsplit(' ').nth(1), "{line}");
    }
    let gate = |flags: &str| {
        let line = format!("diff --fail-above 25% {flags}w.pb.gz longer.pb.gz");
        let output = workload.command(&line).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        (output.status.code(), said.contains("elapsed time grew"), said.contains("off-cpu grew"))
    };
    assert_eq!([gate(""), gate("-e off-cpu ")], [(Some(3), true, false), (Some(3), true, true)]);
}

#[test]
fn what_cannot_be_recorded_is_refused_with_the_remedy() {
    require!(root);
    let workload = Workload::new(&[]);
    for (flags, remedy) in [
        ("--wall -e page-faults", "--off-cpu"),
        ("--off-cpu -C 0", "leave out -C"),
        ("--off-cpu -c 1000", "use -F"),
    ] {
        let message = fail(&mut workload.command(&format!("run {flags} -- true")));
        assert!(message.contains(remedy), "{message}");
    }
}

#[test]
fn waits_are_right_on_other_kernels() {
    require!(Guest::is_available(), "needs Debian's tools for the guest");
    for kernel in Guest::kernels(&["6.1", "6.12"]) {
        let guest = Guest::new(kernel).without_pmu();
        build_c("waits.c", &guest.path("waits"), &["-pthread"]);
        let (stdout, _) = guest.run(
            "./waits mixed 0.1 >/dev/null
            collector run --off-cpu -o mixed.json -- ./waits mixed 3 | grep '^[a-z_]* [0-9]*$'
            collector run --off-cpu -F 19 -o fast.json -- ./waits fast 2 >/dev/null
            ./waits idle 600 >/dev/null & sleep 1
            collector run --off-cpu -o idle.json -d 1 -p $! >/dev/null; kill $!",
        );
        let (mixed, clock) = (guest.profile("mixed.json"), own_clock(&stdout));
        for (function, in_kernel) in [("take_lock", "do_futex"), ("read_pipe", "pipe_read")] {
            let seen = time(&mixed, |it| it.other["tid"] == it.pid && it.has(in_kernel));
            assert_near(&format!("{kernel} {function}"), seen, clock[function], 10.0);
            assert!(time(&mixed, |it| it.has_path(&["main", function])) > 0.9 * seen, "{kernel}");
        }
        let is_released = |it: &Stack| {
            it.other.get("waker").is_some_and(|it| it.to_string().contains("release_lock"))
        };
        assert!(mixed.stacks.iter().any(|it| it.has("take_lock") && is_released(it)), "{kernel}");
        let fast = &guest.profile("fast.json").events[0];
        assert!(fast.counter("waits_without_stack") > fast.samples / 2, "{kernel}: {fast:?}");
        assert_near(kernel, fast.period as f64, fast.other["count"].as_f64().unwrap(), 0.01);
        let idle = guest.profile("idle.json");
        let pool = time(&idle, |stack| stack.has("wait_for_work"));
        assert_near(kernel, pool, 4.0 * duration(&idle), 10.0);
    }
}

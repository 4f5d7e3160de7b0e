//! Programs that people run, and the ways in which they profile them.
//!
//! A guest's files are remote, and slow to fetch. A program that needs its file from the first
//! sample on is copied to `/tmp`.

use std::fs;
use std::process::Command;

use collector_tests::{
    ARM64_COMPILER, Truth, assert_split, has_program, require, succeed, workload_source,
};

use super::*;

#[test]
fn a_known_split_has_its_shares_in_run_and_in_serve() {
    for guest in guests() {
        build(&guest, "split.c", "split", &["-fomit-frame-pointer"]);
        guest.run(
            "collector run -e cpu-clock -F 999 -o run.json -- ./split 6
            ./split 600 & collector serve -e cpu-clock -F 999 -p $! &
            get() { busybox wget -qO \"$1\" \"http://127.0.0.1:7470/$2\"; }
            until get metrics.txt metrics 2>/dev/null; do kill -0 $!; sleep 1; done
            get serve.json 'debug/pprof/profile?seconds=8&format=json'",
        );
        for name in ["run.json", "serve.json"] {
            let mut profile = guest.profile(name);
            // Under emulation the program's clock takes a large part, which is none of the split.
            profile.stacks.retain(|it| !it.has("clock_gettime") && it.has("work"));
            assert_split(&profile, "", 3.0);
            let reaches_root =
                |it: &Stack| is_whole(it) && it.has_path(&["main", "work"]) && it.has("_start");
            assert_share(name, &profile, |it| it.has("spin"), reaches_root, 100.0);
        }
        assert!(guest.read("metrics.txt").contains("collector_samples_total"));
    }
}

#[test]
fn python_and_sqlite_have_whole_stacks() {
    const SCRIPT: &str = r#"
        collector run -F 499 -o python3.json -- python3 -c 'import json, re, time
end = time.process_time() + 4
while time.process_time() < end: sorted(re.findall(r"\d+", json.dumps([{"n": n * 7919} for n in range(300)])))'
        collector run -F 499 -o sqlite3.json -- sqlite3 :memory: "CREATE TABLE t(name TEXT); CREATE INDEX i ON t(name);
            WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100000)
            INSERT INTO t SELECT printf('row-%d', i * 7919 % 1000003) FROM n;""#;
    for guest in guests() {
        guest.run(SCRIPT);
        for name in ["python3", "sqlite3"] {
            let profile = guest.profile(&format!("{name}.json"));
            assert_share(name, &profile, |it| it.unwind.is_some(), is_whole, 99.0);
        }
    }
}

/// The first samples come before the interpreter is known, and under emulation they are many.
#[test]
fn python_frames_are_those_that_python_reports() {
    for guest in guests() {
        fs::copy(workload_source("python/known_stack.py"), guest.path("known.py")).unwrap();
        guest.run(
            "export PYTHONPYCACHEPREFIX=/tmp/compiled
            python3 known.py truth | tail -n 1 >truth.json
            cp -L /usr/bin/python3 /tmp
            coproc { exec /tmp/python3 known.py; }
            read -ru ${COPROC[0]}
            collector run -F 499 -d 6s -p $COPROC_PID -o all.pb.gz
            collector report all.pb.gz --time 1, -o python.json",
        );
        let truth = Truth::new(serde_json::from_str::<Vec<_>>(&guest.read("truth.json")).unwrap());
        let is_true = |it: &Stack| truth.holds(&it.frames_in("python"));
        assert_share("Python chains", &guest.profile("python.json"), |_| true, is_true, 99.0);
    }
}

#[test]
fn wall_time_agrees_with_the_programs_own_clock() {
    for guest in guests() {
        build(&guest, "waits.c", "waits", &[]);
        let (stdout, _) = guest.run(
            "collector run --wall -F 499 -q -o wall.json -- ./waits mixed 5
            coproc { exec python3 -Suc 'import time\ndef doze(): print(); time.sleep(600)\ndoze()'; }
            read -ru ${COPROC[0]}; sleep 1
            collector run --off-cpu -d 1s -p $COPROC_PID -q -o asleep.json",
        );
        let profile = guest.profile("wall.json");
        for function in ["compute", "nap", "take_lock", "read_pipe"] {
            let own =
                stdout.lines().find_map(|it| it.strip_prefix(function)?.trim().parse::<f64>().ok());
            let stacks =
                profile.stacks.iter().filter(|it| it.has_path(&["main", function]) && is_whole(it));
            let ratio = stacks.map(|it| it.period as f64).sum::<f64>() / own.unwrap();
            println!("    {function}: {ratio:.3} of its own time");
            assert!((0.9..1.1).contains(&ratio));
        }
        let asleep = guest.profile("asleep.json");
        let dozes = |it: &Stack| {
            is_whole(it) && it.frames_in("python").first().is_some_and(|it| it.0 == "doze")
        };
        assert!(asleep.stacks.iter().any(dozes), "{:?}", asleep.stacks);
    }
}

fn build_go(go: &str, guest: &Guest, name: &str, uses_c: bool) {
    let mut command = Command::new(go);
    command
        .current_dir(workload_source("go_switches"))
        .args(["build", "-buildvcs=false", "-o"])
        .arg(guest.path(name));
    command.args(
        uses_c
            .then_some(["-buildmode=pie", "-ldflags=-s -w -linkmode=external"])
            .into_iter()
            .flatten(),
    );
    command.envs([
        ("GOARCH", "arm64"),
        ("GOTOOLCHAIN", "local"),
        ("GOPROXY", "off"),
        ("CC", ARM64_COMPILER),
    ]);
    command.env("GOCACHE", concat!(env!("CARGO_TARGET_TMPDIR"), "/go-cache"));
    succeed(command.env("CGO_ENABLED", u8::from(uses_c).to_string()));
}

/// A copy holds one stack, and under emulation rows are slow to come. So the second round is judged.
#[test]
fn go_is_unwound_across_every_switch() {
    require!(has_program("go1.21") && has_program("go1.26"), "needs Go 1.21 and 1.26");
    for guest in guests() {
        let programs = [
            ("go1.21", "old", false),
            ("go1.21", "old-c", true),
            ("go1.26", "new", false),
            ("go1.26", "new-c", true),
        ];
        programs.iter().for_each(|(go, name, uses_c)| build_go(go, &guest, name, *uses_c));
        guest.run(
            "for name in old old-c new new-c; do
                cp $name /tmp
                GODEBUG=adaptivestackstart=0 collector run -e cpu-clock -F 999 -o all.pb.gz -- /tmp/$name twice
                collector report all.pb.gz --time 50%-100% -o $name.json
            done",
        );
        for (_, name, uses_c) in programs {
            let mut profile = guest.profile(&format!("{name}.json"));
            assert_share(name, &profile, |it| it.unwind.is_some(), is_whole, 98.0);
            // There the kernel has rewritten only some of the registers.
            profile.stacks.retain(|it| !it.has("do_signal") && !it.has("__arm64_sys_rt_sigreturn"));
            let leads = |inner: &str, outer: &[&str]| {
                let right = |stack: &Stack| {
                    let mut callers =
                        stack.functions().into_iter().skip_while(|name| !name.starts_with(inner));
                    is_whole(stack)
                        && outer.iter().all(|wanted| callers.any(|name| name == *wanted))
                };
                let group = |it: &Stack| it.functions().iter().any(|name| name.starts_with(inner));
                assert_share(&format!("  {inner}"), &profile, group, right, 95.0);
            };
            leads("main.computing", &["main.main", "runtime.goexit"]);
            leads("runtime.copystack", &["runtime.goexit"]);
            leads("runtime.gcDrain", &["runtime.systemstack", "runtime.goexit"]);
            leads("main.signalling", &["main.main", "runtime.goexit"]);
            if uses_c {
                leads(
                    "main.callback",
                    &["runtime.cgocallback", "runtime.asmcgocall", "runtime.cgocall", "main.enter"],
                );
            }
            let is_direct = |it: &Stack| {
                ["main.computing", "main.callback"]
                    .iter()
                    .any(|caller| it.has_path(&[caller, "main.frameless"]))
            };
            assert_share(
                "  main.frameless",
                &profile,
                |it| it.has("main.frameless"),
                is_direct,
                100.0,
            );
            assert!(
                profile.samples(|it| it.has_path(&[
                    "main.descend",
                    "main.descend",
                    "runtime.morestack",
                    "runtime.newstack"
                ])) > 20
            );
            assert!(
                profile.samples(|it| it.has("runtime.sigtramp") && it.has("main.signalling")) > 0
            );
        }
    }
}

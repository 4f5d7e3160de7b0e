//! Go is unwound by its own tables, across its switches of stacks, and takes our profiles.

use collector_tests::{Profile, Stack, has_program, require};

use crate::bench::Bench;

const PRELUDE: &str = concat!(
    "export GOPROXY=off GOTOOLCHAIN=local CC=cc GOFLAGS=-buildvcs=false GOCACHE=",
    env!("CARGO_TARGET_TMPDIR"),
    "/go-cache; $GO telemetry off 2>/dev/null || true"
);

fn build(bench: &Bench, go: &str, workload: &str, command: &str) -> String {
    bench.run(&format!("GO={go}; {PRELUDE}; HERE=$PWD; cd $WORKLOADS/{workload}; {command} 2>&1"))
}

/// Nearly all stacks that pass through `inner` go on through `outer`, in that order, to their root.
#[track_caller]
fn assert_leads(profile: &Profile, inner: &str, outer: &[&str]) {
    let leads = |stack: &Stack| {
        let mut callers = stack.functions().into_iter().skip_while(|name| *name != inner);
        outer.iter().all(|wanted| callers.any(|name| name == *wanted))
            && stack.unwind.as_deref() == Some("whole")
    };
    // The first few samples across a switch are copies, which end there.
    let samples = profile.samples(|stack| stack.has(inner));
    assert!(samples >= 100, "{samples} samples in {inner} are too few for a share");
    let share = profile.percent_of(|stack| stack.has(inner), leads);
    let wrong = profile.stacks.iter().find(|stack| stack.has(inner) && !leads(stack));
    assert!(
        share > 95.0,
        "{share:.1}% from {inner}: {:?}",
        wrong.map(|it| (it.functions(), &it.unwind))
    );
}

fn crosses_every_switch(go: &str) {
    require!(root);
    require!(has_program(go) && has_program("ld.lld"), "needs this Go and lld");
    let bench = Bench::new();
    let external = "-buildmode=pie -ldflags='-s -w -linkmode=external -extldflags=-fuse-ld=lld'";
    build(&bench, go, "go_switches", "CGO_ENABLED=0 $GO build -o $HERE/pure");
    build(&bench, go, "go_switches", &format!("CGO_ENABLED=1 $GO build {external} -o $HERE/mixed"));
    for program in ["pure", "mixed"] {
        let profile =
            bench.profile(&format!("$COLLECTOR run -F 4999 -o p.json -- ./{program}")).profile;
        let whole = profile
            .percent_of(|it| it.unwind.is_some(), |it| it.unwind.as_deref() == Some("whole"));
        assert!(whole > 98.0, "{program}: {whole:.1}% whole");
        assert_leads(&profile, "main.computing", &["main.main", "runtime.goexit"]);
        let is_direct = |it: &Stack| {
            ["main.computing", "main.callback"]
                .iter()
                .any(|caller| it.has_path(&[caller, "main.frameless"]))
        };
        assert!(profile.percent_of(|it| it.has("main.frameless"), is_direct) > 99.9);
        assert_leads(&profile, "runtime.copystack", &["runtime.goexit"]);
        assert!(
            profile.samples(|it| it.has_path(&[
                "main.descend",
                "runtime.morestack",
                "runtime.newstack"
            ])) > 100
        );
        assert_leads(&profile, "runtime.gcDrain", &["runtime.systemstack", "runtime.goexit"]);
        assert_leads(&profile, "runtime.sighandler", &["runtime.sigtramp"]);
        assert!(
            profile.samples(|it| it.has("runtime.sighandler") && it.has("main.signalling")) > 0
        );
        if program == "mixed" {
            let through_c =
                ["runtime.cgocallback", "runtime.asmcgocall", "runtime.cgocall", "main.enter"];
            assert_leads(&profile, "main.callback", &through_c);
        }
    }
}

#[test]
fn go_1_21_is_unwound_across_every_switch() {
    crosses_every_switch("go1.21");
}

#[test]
fn the_newest_go_is_unwound_across_every_switch() {
    crosses_every_switch("go1.26");
}

#[test]
fn go_inlines_more_with_our_profile() {
    require!(root);
    require!(has_program("go1.26"), "needs Go 1.26");
    let bench = Bench::new();
    let inlines_mix = |flags: &str| {
        let command = format!("CGO_ENABLED=0 $GO build -gcflags=-m {flags} -o $HERE/app");
        build(&bench, "go1.26", "go_optimized", &command).contains("inlining call to mix")
    };
    assert!(!inlines_mix(""));
    let profile =
        bench.profile("$COLLECTOR run -e cpu-clock -o p.json -o p.pb.gz -- ./app").profile;
    let has_step = |it: &Stack| {
        it.stack[0].other.get("inlined").is_some_and(|it| it[0]["function"] == "main.step")
    };
    assert!(profile.samples(has_step) > 0, "no inlined frame is read");
    assert!(inlines_mix("-pgo=$HERE/p.pb.gz"));
}

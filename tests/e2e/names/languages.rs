//! Go, and code that is compiled as it runs.

use collector_tests::{Profile, has_program, require};

use super::{Bench, assert_spins_in, hottest, inlined, line_of, reason};

/// Runs the rest of the line with its own PIDs and its own `/tmp`, which end with it.
const CONTAINED: &str =
    r#"unshare --mount --pid --fork --mount-proc sh -ec 'mount -t tmpfs tmp /tmp; exec "$@"' sh"#;

fn assert_mostly_in(profile: &Profile, part_of_name: &str) {
    let share = profile.percent_of(
        |stack| {
            stack
                .stack
                .iter()
                .any(|frame| matches!(frame.module.as_deref(), Some("[jit]" | "[anon]")))
        },
        |stack| stack.functions().iter().any(|name| name.contains(part_of_name)),
    );
    assert!(share > 50.0, "{share}% of compiled code in {part_of_name}");
}

#[test]
fn stripped_go_has_names_lines_and_inlined_frames() {
    require!(root);
    require!(has_program("go"), "needs go");
    let bench = Bench::new();
    let cache = concat!(env!("CARGO_TARGET_TMPDIR"), "/go-cache");
    bench.run(&format!(
        "export GOCACHE={cache} GOPROXY=off GOTOOLCHAIN=local CGO_ENABLED=0
        go telemetry off 2>/dev/null || true
        go build -ldflags='-s -w' -o fixed $WORKLOADS/spin.go
        go build -ldflags='-s -w' -buildmode=pie -o pie $WORKLOADS/spin.go"
    ));
    let profile = bench.record("./fixed; ./pie").profile;
    for file in ["fixed", "pie"] {
        assert_spins_in(&profile, file, "main.goWork");
        let in_file = |frame: &&collector_tests::Frame| super::is_in(frame, file);
        let mut leaves = profile.stacks.iter().map(super::leaf).filter(in_file);
        let frame = leaves.find(|frame| inlined(frame) == ["main.inlinedStep"]).expect(file);
        assert!(frame.other["file"].as_str().unwrap().ends_with("spin.go"));
        assert_eq!(frame.other["line"], line_of("spin.go", "sink = inlinedStep"));
    }
    assert!(
        profile.percent(|stack| stack.has_path(&["runtime.main", "main.main", "main.goWork"]))
            > 50.0
    );
}

#[test]
fn node_is_named_by_its_perf_map_which_it_may_delete() {
    require!(root);
    require!(has_program("node") && has_program("unshare"), "needs node and unshare");
    let bench = Bench::new();
    let node = "node --perf-basic-prof $WORKLOADS/spin.js";
    assert_mostly_in(
        &bench.record(&format!("{node} & wait; rm /tmp/perf-$!.map")).profile,
        "scriptWork",
    );
    assert_mostly_in(&bench.record(&format!("{CONTAINED} {node}")).profile, "scriptWork");
}

#[test]
fn java_in_a_container_is_named_by_the_map_that_it_writes_at_exit() {
    require!(root);
    require!(has_program("javac") && has_program("unshare"), "needs a JDK and unshare");
    let bench = Bench::new();
    bench.run("javac -d . $WORKLOADS/Spin.java");
    let run = bench.record(&format!(
        "{CONTAINED} java -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions \
         -XX:+DumpPerfMapAtExit -XX:-Inline Spin"
    ));
    assert_mostly_in(&run.profile, "Spin.javaWork");
}

#[test]
fn compiled_code_with_no_map_says_how_to_get_one() {
    require!(root);
    let bench = Bench::new();
    bench.build("app", "work", &[]);
    let profile = bench.record("./app jit 100").profile;
    assert!(reason(hottest(&profile, "[anon]")).contains("--perf-basic-prof"));
}

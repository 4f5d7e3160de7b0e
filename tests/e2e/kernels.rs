//! Other kernels, and what would disturb the host: offline CPUs and a lowered sample rate.

use collector_tests::{Guest, Stack, assert_split, build_c, require};

use crate::python::runs;

const SCRIPT: &str = r#"
    ./split 0.01; ./awkward none
    collector run -F 499 -o split.json -- ./split 4 >/dev/null
    for mode in signals realigned "recurse 300"; do
        collector run -F 499 -o "${mode% *}.json" -- ./awkward $mode >/dev/null
    done
    collector run -F 499 -o python.json -- /usr/bin/python3 -Sc 'sum(n * n for n in range(1000000))' >/dev/null

    online=/sys/devices/system/cpu/cpu1/online
    cp split before; cp split after
    collector run -a -F 99 -o hotplug.json -- sh -ec "
        taskset -c 1 ./before 0.5; echo 0 >$online; sleep 1; echo 1 >$online; sleep 1.5; taskset -c 1 ./after 1" >/dev/null

    echo 250 >/proc/sys/kernel/perf_event_max_sample_rate
    collector run -e cpu-clock -c 500000 -o throttled.json -- ./split 2 >throttled.txt
"#;

#[test]
fn stacks_hold_and_mishaps_are_shown_on_other_kernels() {
    require!(Guest::is_available(), "needs Debian's tools for the guest");
    for kernel in Guest::kernels(&["6.1", "6.12"]) {
        let guest = Guest::new(kernel).without_pmu();
        build_c("split.c", &guest.path("split"), &[]);
        build_c("awkward_frames.c", &guest.path("awkward"), &[]);
        let (_, notices) = guest.run(SCRIPT);
        assert!(!notices.contains("frame pointers"), "{notices}");

        assert_split(&guest.profile("split.json"), "", 10.0);
        let is_whole = |stack: &Stack| stack.unwind.as_deref() == Some("whole");
        for name in ["signals", "realigned", "recurse"] {
            let right = |stack: &Stack| is_whole(stack) && stack.has_path(&["main", name]);
            let share =
                guest.profile(&format!("{name}.json")).percent_of(|stack| stack.has("spin"), right);
            assert!(share >= 99.0, "{kernel} {name}: {share}");
        }
        let share =
            guest.profile("python.json").percent_of(|stack| stack.unwind.is_some(), is_whole);
        assert!(share >= 99.0, "{kernel} python: {share}");
        let is_in_sum = |stack: &Stack| runs(stack, "<genexpr>") && runs(stack, "<module>");
        assert!(guest.profile("python.json").percent(is_in_sum) > 20.0, "{kernel}");

        let hotplug = guest.profile("hotplug.json");
        for comm in ["before", "after"] {
            assert!(
                hotplug.samples(|stack| stack.comm == comm && stack.has("work")) > 10,
                "{kernel}: {comm}"
            );
        }
        assert!(hotplug.other["notices"].to_string().contains("came online"));

        let throttled = &guest.profile("throttled.json").events[0];
        assert!(throttled.lost["throttled"] > throttled.samples / 2, "{kernel}: {throttled:?}");
        assert!(guest.read("throttled.txt").contains("throttled"));
    }
}

#[test]
fn a_kernel_too_old_for_the_unwinder_uses_frame_pointers() {
    require!(Guest::is_available() && Guest::has_old_kernel(), "needs Debian 11's kernel");
    let guest = Guest::new("5.10").without_pmu();
    build_c("split.c", &guest.path("split"), &["-fno-omit-frame-pointer"]);
    let (_, notices) = guest.run("./split 0.01; collector run -F 499 -o split.json -- ./split 4");
    assert!(notices.contains("frame pointers"), "{notices}");
    assert_split(&guest.profile("split.json"), "", 10.0);
}

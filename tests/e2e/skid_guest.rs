//! Flagging and repair of live samples, on the simulated PMU.

use collector_tests::{Guest, Profile, Stack, build_c, require};
use serde_json::Value;

/// Every call that `known_calls.c` can make, but for that of `finish`.
const CALLS: [(&str, &[&str]); 6] = [
    ("main", &["parse", "read_key", "read_value", "descend"]),
    ("parse", &["next_token", "emit"]),
    ("emit", &["shared_leaf"]),
    ("read_key", &["on_key"]),
    ("read_value", &["on_value"]),
    ("descend", &["descend", "shared_leaf"]),
];

const SCRIPT: &str = r#"
    address() { nm work | awk -v name="$1" '$3 == name { print "0x" $1 }'; }
    pmu every 4
    pmu fixed_ip "$(address never_called)"
    collector run -o moved.json -- ./work 1.5
    pmu fixed_ip "$(address next_token)"
    collector run --stacks interrupt -o moved-within.json -- ./work 1.5
    pmu fixed_ip 0
    pmu skid_ns 50000
    collector run -o auto.json -- ./work 2
    collector run --unwind fp -o fp.json -- ./work 2
    for late in 0 1; do
        pmu late_branches $late
        collector run --unwind fp --branch-stack -o branches-$late.json -- ./unoptimized 1
    done
    pmu late_branches 0
    collector run --unwind fp --branch-stack=call-stack -o call-stack.json -- ./unoptimized 1
    collector doctor --self-test --json >self-test.json
"#;

fn is_flagged(stack: &Stack) -> bool {
    matches!(&*stack.verdict, "repaired" | "torn")
}

fn is_user(stack: &Stack) -> bool {
    !stack.stack[0].is_kernel()
}

/// `finish` runs under `parse` itself only where that makes no tail call.
pub fn check_repairs(profile: &Profile, caller_of_finish: &str, least_repaired: f64) {
    let calls = [&CALLS[..], &[(caller_of_finish, &["finish"])]].concat();
    let is_ours = |function: &str| calls.iter().any(|(_, callees)| callees.contains(&function));
    for stack in profile.stacks.iter().filter(|stack| stack.verdict != "torn") {
        let user = stack.stack.iter().filter(|frame| !frame.is_kernel());
        let functions: Vec<&str> = user.map(|frame| &*frame.function).collect();
        for pair in functions.windows(2).filter(|pair| is_ours(pair[0]) || is_ours(pair[1])) {
            let is_call = |(caller, callees): &(&str, &[&str])| {
                *caller == pair[1] && callees.contains(&pair[0])
            };
            assert!(calls.iter().any(is_call), "{} cannot call {}: {stack:?}", pair[1], pair[0]);
        }
    }
    let flagged = profile.percent_of(is_user, is_flagged);
    assert!(flagged > 10.0, "only {flagged:.1}% have skid");
    let repaired = profile.percent_of(
        |stack| is_user(stack) && is_flagged(stack),
        |stack| stack.verdict == "repaired",
    );
    assert!(repaired > least_repaired, "only {repaired:.1}% of the flagged are repaired");
}

#[test]
fn live_samples_are_flagged_and_repaired() {
    require!(Guest::is_available(), "needs Debian's packages and gcc-12");
    for kernel in Guest::kernels(&["6.12", "6.1"]) {
        let guest = Guest::new(kernel);
        build_c("known_calls.c", &guest.path("work"), &["-no-pie", "-fno-omit-frame-pointer"]);
        build_c("known_calls.c", &guest.path("unoptimized"), &["-O0", "-fcf-protection=none"]);
        guest.run(SCRIPT);

        let moved = guest.profile("moved.json");
        assert!(moved.events[0].precise, "{:?}", moved.events);
        let flagged = moved.percent_of(is_user, is_flagged);
        assert!((flagged - 25.0).abs() <= 2.0, "{kernel}: {flagged:.1}% flagged");

        let within = guest.profile("moved-within.json");
        let is_there = |stack: &Stack| stack.stack[0].function == "next_token";
        assert_eq!(within.percent_of(is_there, is_flagged), 0.0, "{kernel}");
        assert!(within.percent_of(is_user, is_flagged) > 10.0, "{kernel}");

        let unwound = guest.profile("auto.json");
        check_repairs(&unwound, "main", 70.0);
        assert!(unwound.samples(|stack| stack.other["evidence"] == "registers") > 0, "{kernel}");
        check_repairs(&guest.profile("fp.json"), "main", 50.0);

        for name in ["branches-0.json", "branches-1.json", "call-stack.json"] {
            let profile = guest.profile(name);
            check_repairs(&profile, "parse", 70.0);
            let by_branches = profile.percent_of(
                |stack| is_user(stack) && is_flagged(stack),
                |stack| stack.other["evidence"] == "branch_stack",
            );
            assert!(by_branches > 50.0, "{kernel} {name}: {by_branches:.1}%");
        }

        let score: Value = serde_json::from_str(&guest.read("self-test.json")).unwrap();
        let count = |name: &str| score[name].as_u64().unwrap();
        assert!(
            count("outside_top_frame") > 0 && count("true") > count("true_if_leaf_replaced"),
            "{score}"
        );
    }
}

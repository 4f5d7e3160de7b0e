//! Probing, memory samples, branch stacks and a busy PMU, on the simulated PMU.

use collector_tests::{Guest, Profile, Stack, build_c, require};
use serde_json::{Value, json};

const SCRIPT: &str = r#"
parameters=/sys/module/precise_pmu/parameters
# Frame pointers load faster, and leave the record's registers out of the evidence.
quick() { collector run --unwind fp "$@"; }
refused() { if collector run "${@:2}" -- true 2>"$1"; then return 1; fi; }

pmu needs_aux 1
collector run --mem --ldlat 50 -c 1000000 -o memory.json -- ./work 3000 >memory.txt
cat $parameters/last_config1 >threshold.txt

pmu max_precise 2
quick -c 2000000 -o lower.json -e cycles:P,mem_load_retired.l3_miss:up -- ./work 2000
cat $parameters/last_config >vendor.txt
refused too_precise.txt -e cycles:ppp
collector doctor --json >doctor.json

# Debian's paranoid level, 3, wants more than CAP_PERFMON.
if setpriv --bounding-set -sys_admin collector run -- true 2>paranoid.txt; then exit 1; fi

pmu busy 2
mkfifo /run/ready
./hold_event 0 'a second word' >/run/ready &
holder=$!
read -r </run/ready
echo $holder >holder.txt
refused busy.txt
pmu refusals 0
# Without forking, which is slow here.
nap() { read -r -t 0.05 <>/run/ready || true; }
(while read -r count <$parameters/refusals && ((count == 0)); do nap; done; kill $holder) &
quick -o waited.json -- true
pmu busy 0

pmu skid_ns 300000
branches() { quick -e cycles:upp -c 2000000 -o "$1" "$2" -- ./work 10000; }
branches history.json --branch-stack
branches call_stack.json --branch-stack=call-stack
pmu late_branches 1
branches late.json --branch-stack
"#;

fn check_memory(guest: &Guest) {
    let profile = guest.profile("memory.json");
    let (event, memory) = (&profile.events[0], &profile.events[0].other["memory"]);
    assert_eq!((&*event.name, event.precise), ("mem-loads/ldlat=50/ppp", true));
    assert_eq!(guest.read("threshold.txt").trim(), "50");
    assert!(event.samples > 20, "{event:?}");
    let all =
        json!({"samples": event.samples, "period": event.period, "latency": 123 * event.samples});
    assert_eq!(memory["levels"], json!({"l3": all}));
    assert_eq!(memory["cache_lines"][0]["address"], "0x12345640");
    let report = guest.read("memory.txt");
    assert!(["0x12345640", "L3", "123"].iter().all(|text| report.contains(text)), "{report}");
}

fn check_probing(guest: &Guest) {
    let events = guest.profile("lower.json").events;
    assert_eq!((&*events[0].name, events[0].precise), ("cycles:pp", true));
    // Level 1 never sets the exact flag.
    assert!(events[1].samples > 0 && events[1].other["exact"] == 0, "{:?}", events[1]);
    assert_eq!(guest.read("vendor.txt").trim(), 0x20d1.to_string());
    let message = guest.read("too_precise.txt");
    assert!(message.contains("highest precise level on cpu is 2; use cycles:pp,"), "{message}");
    let doctor: Value = serde_json::from_str(&guest.read("doctor.json")).unwrap();
    assert_eq!(
        (&doctor["pmus"][0]["precise_level"], &doctor["default_event"]),
        (&json!(2), &json!("cycles:pp"))
    );
}

fn check_busy(guest: &Guest) {
    let holder = format!("PID {}: ./hold_event 0 a second word", guest.read("holder.txt").trim());
    let message = guest.read("busy.txt");
    assert!(message.contains("the PMU is busy") && message.contains(&holder), "{message}");
    assert_eq!(guest.profile("waited.json").events[0].name, "cycles:pp");
}

fn check_branches(name: &str, profile: &Profile) {
    let in_leaf = |stack: &Stack| stack.functions()[0].ends_with("_leaf");
    let outside = |stack: &Stack| stack.skid.as_deref() == Some("sibling") && in_leaf(stack);
    let is_true = |stack: &Stack| {
        stack.has_path(&["main", "first", "short_leaf"])
            || stack.has_path(&["main", "second", "long_leaf"])
    };
    let by_branches = |stack: &Stack| stack.other["evidence"] == "branch_stack";
    assert!(profile.samples(outside) > 20, "{name}: {:?}", profile.events);
    assert!(profile.percent_of(outside, by_branches) > 90.0, "{name}: {:?}", profile.events);
    let wrong =
        profile.stacks.iter().find(|stack| in_leaf(stack) && by_branches(stack) && !is_true(stack));
    assert!(wrong.is_none(), "{name}: {wrong:?}");
}

fn check_kernel(kernel: &str) {
    println!("on {kernel}");
    let guest = Guest::new(kernel);
    build_c("two_dispatchers.c", &guest.path("work"), &["-O0", "-fcf-protection=none"]);
    build_c("hold_event.c", &guest.path("hold_event"), &[]);
    guest.run(SCRIPT);
    check_memory(&guest);
    check_probing(&guest);
    assert!(guest.read("paranoid.txt").contains("sysctl kernel.perf_event_paranoid=2"));
    check_busy(&guest);
    for name in ["history.json", "call_stack.json", "late.json"] {
        check_branches(name, &guest.profile(name));
    }
}

#[test]
fn precise_events_open_and_give_their_fields() {
    require!(
        Guest::is_available() && collector_tests::has_program("perf"),
        "needs Debian, and perf"
    );
    Guest::kernels(&["6.12", "6.1"]).iter().copied().for_each(check_kernel);
}

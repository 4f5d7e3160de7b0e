//! Stacks against those that single-stepping has shown to be true (`tests/oracle`).

use collector_tests::{collector, succeed};
use serde_json::Value;

use super::*;

const GAP: u64 = 0;
const PROGRAMS: [&str; 3] = [
    "sqlite3 :memory: 'CREATE TABLE t(a PRIMARY KEY); INSERT INTO t VALUES (1), (2.5); SELECT sum(a) FROM t'",
    "python3 -Sc 'print(sorted(str(n ** 40) for n in range(9)))'",
    "bash -c 'for word in {a..f}; do printf %5s ${word^^} $((3 ** 5)); done'",
];

/// This machine reads the recording, with the guest's files. Its vDSO is not among them.
fn stacks(guest: &Guest, form: &str) -> Vec<Vec<u64>> {
    let mut script = collector();
    script
        .args(["script", "--json", "--symfs"])
        .arg(guest.root())
        .arg(guest.path(&format!("{form}.data")));
    let address =
        |frame: &Value| u64::from_str_radix(&frame["address"].as_str().unwrap()[2..], 16).unwrap();
    let stack = |line| {
        serde_json::from_str::<Value>(line).unwrap()["stack"]
            .as_array()
            .unwrap()
            .iter()
            .map(address)
            .collect()
    };
    succeed(&mut script).0.lines().map(stack).collect()
}

/// Where only a restored caller's function is known, its address is one past that function's start.
fn has_false_call(stack: &[u64], truth: &[u64]) -> bool {
    let is_same = |(shown, real): (&u64, &u64)| {
        shown == real || (shown % 4 == 1 && real.wrapping_sub(*shown) < 1024)
    };
    let is_true = |call: &[u64]| truth.windows(2).any(|it| call.iter().zip(it).all(is_same));
    stack.windows(2).any(|call| !call.contains(&GAP) && !is_true(call))
}

#[test]
fn every_instruction_has_its_true_stack() {
    for guest in guests() {
        build(&guest, "../oracle/shadow_stack.c", "shadow_stack", &[]);
        for program in PROGRAMS {
            guest.run(&format!("taskset -c 0 ./shadow_stack 15000 {program}"));
            let truths: Vec<Vec<u64>> = guest
                .read("truth.jsonl")
                .lines()
                .map(|it| serde_json::from_str(it).unwrap())
                .collect();
            println!("    {}: {} instructions", program.split(' ').next().unwrap(), truths.len());
            assert!(truths.len() > 2000);
            for (form, least_true, most_false) in
                [("dump", 99.0, 0.7), ("link", 95.0, 1.0), ("walk", 90.0, 2.0)]
            {
                let stacks = stacks(&guest, form);
                assert_eq!(stacks.len(), truths.len());
                let percent = |test: fn(&[u64], &[u64]) -> bool| {
                    let count = stacks
                        .iter()
                        .zip(&truths)
                        .filter(|(stack, truth)| test(stack, truth))
                        .count();
                    100.0 * count as f64 / truths.len() as f64
                };
                let (right, wrong) =
                    (percent(|stack, truth| stack == truth), percent(has_false_call));
                println!("      {form}: {right:.2}% true, {wrong:.2}% with a false call");
                assert!(right >= least_true && wrong <= most_false);
            }
        }
    }
}

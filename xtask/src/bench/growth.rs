//! How the cost grows with ten times the duration, the processes, the threads or the distinct stacks.

use std::fs;

use anyhow::Result;

use super::meter::Cost;
use super::{Bench, lost, print_costs};

pub fn run(bench: &mut Bench) -> Result<()> {
    for source in [
        "workloads/metered.c",
        "workloads/split.c",
        "workloads/many_stacks.c",
        "workloads/crowds.c",
    ] {
        bench.build(source)?;
    }
    fs::write(bench.file("spawn"), "for _ in $(seq $1); do ./split 0.002; done")?;
    let cases = [
        ("duration", ["./split 3", "./split 30"]),
        ("processes", ["sh spawn 500", "sh spawn 5000"]),
        ("threads", ["./crowds threads 500", "./crowds threads 5000"]),
        ("distinct stacks", ["./many_stacks 10 2 20 5000", "./many_stacks 10 2 20 50000"]),
    ];
    let (mut rows, mut all_lost) = (Vec::new(), 0.0);
    for (what, works) in cases {
        let [small, large] = bench.compare(1, &works, |work| {
            let cost = bench
                .cost(&[format!("collector run -e cpu-clock -F 4999 -- ./metered used {work}")])?;
            let event = bench.summary("collector.pb.gz")?;
            if lost(&event) > 0.0 {
                println!("{work} lost {}", event["lost"]);
            }
            all_lost += lost(&event);
            Ok(Cost { cpu: cost.cpu - bench.number("used")?, ..cost })
        })?;
        rows.extend(works.into_iter().zip([small, large]));
        if what == "duration" {
            bench.target(
                "growth: memory, ten times the duration",
                large.memory / small.memory,
                1.2,
            );
        } else {
            bench.target(
                &format!("growth: memory, ten times the {what}"),
                large.memory / small.memory,
                10.0,
            );
            bench.target(
                &format!("growth: CPU, ten times the {what}"),
                large.cpu / small.cpu,
                10.0,
            );
        }
    }
    print_costs("collector's own cost at 4,999 Hz", rows);
    bench.target("growth: samples lost", all_lost, 0.0);
    Ok(())
}

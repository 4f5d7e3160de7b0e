//! The viewer on 100,000 distinct stacks.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};

use super::Bench;
use crate::{packages, shell};

const STACKS: usize = 100_000;
const FUNCTIONS: u64 = 5000;

#[derive(serde::Deserialize)]
struct Milliseconds {
    open: f64,
    zoom: f64,
    search: f64,
}

pub fn run(bench: &mut Bench) -> Result<()> {
    bench.build("workloads/many_stacks.c")?;
    fs::write(bench.file("random.folded"), random_stacks()?)?;
    bench.cost(&[
        "collector run -q -e cpu-clock -F 9999 -o recorded.html -o recorded.folded -- ./many_stacks 7 2 27",
        "collector report -q random.folded -o random.html",
    ])?;
    println!("\n| profile | stacks | MB | browser | open, ms | slowest zoom | slowest search |");
    println!("| --- | --: | --: | --- | --: | --: | --: |");
    let mut worst = [0.0_f64; 4];
    for name in ["recorded", "random"] {
        let stacks = fs::read_to_string(bench.file(&format!("{name}.folded")))?.lines().count();
        ensure!(stacks >= STACKS, "{name} has only {stacks} distinct stacks");
        let page = bench.file(&format!("{name}.html"));
        let megabytes = fs::metadata(&page)?.len() as f64 / 1e6;
        let mut node = Command::new(packages::node(packages::TOOLS_NODE)?);
        node.arg(shell::workspace().join("tests/browser/bench.mjs")).arg(page);
        let output = node.args(["a", "absent", "^.*(7|t)[^:]*$", "Widget1234"]).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let times: BTreeMap<String, Milliseconds> = serde_json::from_slice(&output.stdout)?;
        for (browser, Milliseconds { open, zoom, search }) in times {
            println!(
                "| {name} | {stacks} | {megabytes:.1} | {browser} | {open:.0} | {zoom:.0} | {search:.0} |"
            );
            let figures = [open / 1000.0, zoom, search, megabytes];
            worst = std::array::from_fn(|index| worst[index].max(figures[index]));
        }
    }
    let targets =
        [("seconds to open", 2.0), ("ms to zoom", 100.0), ("ms to search", 100.0), ("MB", 10.0)];
    for ((measure, limit), figure) in targets.into_iter().zip(worst) {
        bench.target(&format!("viewer: {measure}"), figure, limit);
    }
    Ok(())
}

/// The hard case: 20 to 45 frames with long names, which share next to nothing.
fn random_stacks() -> Result<String> {
    let (mut text, mut state) = (String::new(), 1_u64);
    let mut below = |limit: u64| {
        // Knuth's MMIX generator.
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) % limit
    };
    for _ in 0..STACKS {
        text += "main";
        for depth in 1..20 + below(26) {
            // Near the root a program has few choices.
            let function = below(if depth < 5 { 4 } else { FUNCTIONS });
            write!(text, ";app::Widget{function}::update(Context const&)")?;
        }
        writeln!(text, " {}", 1 + below(9))?;
    }
    Ok(text)
}

//! `collector report` against `perf report`, on files of a million samples.

use std::fs::{self, File};
use std::io::{BufWriter, Write};

use anyhow::{Context, Result, ensure};

use super::{Bench, count, print_costs};
use crate::shell;

const SAMPLES: usize = 1_000_000;
const RECORD_SAMPLE: u8 = 9;
const FINISHED_ROUND: [u8; 8] = [68, 0, 0, 0, 0, 0, 8, 0];
/// Where the file's header has the offset and size of its records.
const DATA_SECTION: usize = 40;
/// Where the oracle's sample records have their time.
const SAMPLE_TIME: usize = 24;

pub fn run(bench: &mut Bench) -> Result<()> {
    bench.build("oracle/workloads/containers.cc")?;
    record_plain(bench)?;
    record_skidded(bench)?;
    record_machine(bench)?;
    for (file, label, most_time) in [
        ("plain.data", "recorded by perf", 1.0 / 3.0),
        ("skidded.data", "with skid", 1.0 / 3.0),
        ("machine.data", "of the whole machine", 0.25),
    ] {
        let tools = [
            ("collector", format!("collector report {file}")),
            ("perf", format!("perf report --stdio --no-inline -i {file}")),
        ];
        let costs = bench.compare(bench.rounds, &tools, |(_, line)| bench.cost(&[line]))?;
        let event = bench.summary(file)?;
        ensure!(
            count(&event["samples"]) >= SAMPLES as f64,
            "{file} has only {} samples",
            event["samples"]
        );
        let title = format!(
            "report on {} samples {label}, {} repaired",
            event["samples"], event["verdicts"]["repaired"]
        );
        print_costs(&title, tools.iter().map(|(name, _)| *name).zip(costs));
        bench.target(
            &format!("import, {label}: time ÷ perf's"),
            costs[0].wall / costs[1].wall,
            most_time,
        );
        bench.target(
            &format!("import, {label}: memory ÷ perf's"),
            costs[0].memory / costs[1].memory,
            0.5,
        );
    }
    Ok(())
}

fn record_plain(bench: &Bench) -> Result<()> {
    fs::write(bench.file("twice"), "for _ in 1 2; do timeout 28 ./containers & done; wait")?;
    bench
        .cost(&["perf record -N -e cpu-clock -F 25000 -g -m 16M -o plain.data -- sh twice"])
        .map(drop)
}

/// While Cargo builds this workspace: the compiler is a large program with many sampled functions.
fn record_machine(bench: &Bench) -> Result<()> {
    let seconds = 56_usize.div_ceil(std::thread::available_parallelism()?.get());
    let mut perf = bench
        .command("perf record -q -N -a -e cpu-clock -F 25000 -g -m 16M -o machine.data -- sh -c");
    perf.arg(format!("timeout {seconds} \"$@\"; [ $? = 124 ]")).args(["sh", env!("CARGO")]);
    perf.args("build -q --offline --release --target-dir built --manifest-path".split(' '));
    let rustc = std::path::Path::new(env!("CARGO")).with_file_name("rustc");
    perf.env("RUSTC", rustc).envs(option_env!("CARGO_HOME").map(|home| ("CARGO_HOME", home)));
    shell::run(perf.arg(shell::workspace().join("collector/Cargo.toml")))
}

/// The oracle single-steps, and is slow, so its samples are repeated with later times.
fn record_skidded(bench: &Bench) -> Result<()> {
    let mut oracle = bench.command("python3");
    oracle.arg(shell::workspace().join("tests/oracle/oracle"));
    shell::run(
        oracle.args("record skid --samples 20000 --skid 10 --chain fp -- ./containers".split(' ')),
    )?;
    let mut original = fs::read(bench.file("skid/perf.data"))?;
    let field = |at: usize| {
        original[at..]
            .first_chunk()
            .map(|bytes| u64::from_le_bytes(*bytes) as usize)
            .context("short header")
    };
    let (start, size) = (field(DATA_SECTION)?, field(DATA_SECTION + 8)?);
    let (mut records, mut rest) = (Vec::new(), &original[start..start + size]);
    while let [.., low, high] = rest.get(..8).unwrap_or_default() {
        let (record, after) = rest.split_at(u16::from_le_bytes([*low, *high]).into());
        records.push(record.to_vec());
        rest = after;
    }
    let (samples, others): (Vec<_>, Vec<_>) =
        records.into_iter().partition(|record| record[0] == RECORD_SAMPLE);
    let rounds = SAMPLES.div_ceil(samples.len());
    let (others, round_size) =
        (others.concat(), samples.iter().map(Vec::len).sum::<usize>() + FINISHED_ROUND.len());
    original[DATA_SECTION + 8..][..8]
        .copy_from_slice(&((others.len() + rounds * round_size) as u64).to_le_bytes());
    let mut file = BufWriter::new(File::create(bench.file("skidded.data"))?);
    file.write_all(&[&original[..start], &others].concat())?;
    let mut times = (1_000_000_000_u64..).step_by(1000);
    for _ in 0..rounds {
        for (sample, time) in samples.iter().zip(&mut times) {
            file.write_all(
                &[&sample[..SAMPLE_TIME], &time.to_le_bytes(), &sample[SAMPLE_TIME + 8..]].concat(),
            )?;
        }
        file.write_all(&FINISHED_ROUND)?;
    }
    Ok(file.flush()?)
}

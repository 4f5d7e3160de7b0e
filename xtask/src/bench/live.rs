//! The cost of a whole job, of one sample, and of starting.

use std::fs;

use anyhow::Result;

use super::meter::Cost;
use super::{Bench, count, lost, print_costs};

pub const PYTHON_JOB: &str = "import json, re, time
records = [{'id': n, 'name': f'item-{n * 7919 % 1000}', 'tags': ['a', 'b', n / 3]} for n in range(300)]
while time.process_time() < 10:
    text = json.dumps(records)
    names = sorted(re.findall(r'item-\\d+', text))
    total = sum(len(record['name']) for record in json.loads(text) if record['name'] >= names[10])
";
const PERF_REPORT: &str = "perf report --stdio";

/// samply asks for `perf_event_paranoid` to be at most 1, even as root. This puts it back.
struct LoweredParanoia(String);

impl LoweredParanoia {
    const SETTING: &str = "/proc/sys/kernel/perf_event_paranoid";

    fn if_needed() -> Result<Option<Self>> {
        let level = fs::read_to_string(Self::SETTING)?.trim().to_owned();
        if level.parse::<i32>()? <= 1 {
            return Ok(None);
        }
        eprintln!(
            "For samply, kernel.perf_event_paranoid is 1 in place of {level} during this benchmark"
        );
        fs::write(Self::SETTING, "1")?;
        Ok(Some(Self(level)))
    }
}

impl Drop for LoweredParanoia {
    fn drop(&mut self) {
        if let Err(error) = fs::write(Self::SETTING, &self.0) {
            eprintln!("cannot set kernel.perf_event_paranoid back to {}: {error}", self.0);
        }
    }
}

pub fn job(bench: &mut Bench) -> Result<()> {
    let _paranoia = LoweredParanoia::if_needed()?;
    bench.build("workloads/metered.c")?;
    fs::write(bench.file("job.py"), PYTHON_JOB)?;
    let work = "./metered used /usr/bin/python3 job.py";
    let perf = |mode: &str| {
        vec![
            format!("perf record -N -e cpu-clock -F 4999 {mode} -- {work}"),
            format!("{PERF_REPORT} --no-inline"),
        ]
    };
    let tools = [
        ("collector", vec![format!("collector run -e cpu-clock -F 4999 -- {work}")]),
        (
            "samply",
            vec![format!("samply record --save-only --unstable-presymbolicate -r 4999 -- {work}")],
        ),
        ("perf, DWARF mode", perf("--call-graph dwarf")),
        ("perf -g (stacks not whole)", perf("-g")),
    ];
    let costs = bench.compare(bench.rounds, &tools, |(_, lines)| {
        let cost = bench.cost(lines)?;
        Ok(Cost { cpu: cost.cpu - bench.number("used")?, ..cost })
    })?;
    print_costs(
        "python3 for 10 s at 4,999 Hz: the tool's own cost",
        tools.iter().map(|(name, _)| *name).zip(costs),
    );
    let event = bench.summary("collector.pb.gz")?;
    let (samples, counters) = (count(&event["samples"]), &event["counters"]);
    println!(
        "\n{samples} samples, {} lost, {} whole, {} unwound from copies; {:.1} samples for each key drained",
        lost(&event),
        event["unwind"]["whole"],
        counters["stack_copies"],
        samples / count(&counters["keys_drained"]),
    );
    let [ours, samply, dwarf, _] = costs;
    bench.target("job: CPU ÷ samply's", ours.cpu / samply.cpu, 0.25);
    bench.target("job: CPU ÷ perf's DWARF mode", ours.cpu / dwarf.cpu, 0.2);
    bench.target("job: peak memory ÷ samply's", ours.memory / samply.memory, 1.0);
    Ok(())
}

/// A timer's interrupt would drown the cost of a sample, so every page fault of a loop is sampled.
pub fn sample(bench: &mut Bench) -> Result<()> {
    bench.build("workloads/faults.c")?;
    let collector = |unwind: &str| {
        format!("collector run -e page-faults -c 1 --unwind {unwind} -- ./faults time")
    };
    let tools = [
        ("nothing", "./faults time".into()),
        ("perf record, the IP alone", "perf record -N -B -e page-faults -c 1 -m 16M -- ./faults time".into()),
        ("perf record -g", "perf record -N -B -e page-faults -c 1 -m 64M -g -- ./faults time".into()),
        ("bpftrace", "bpftrace -e software:page-faults:1{@[pid,comm,kstack,ustack]=count()}END{clear(@)} -c ./faults~time".into()),
        ("collector --unwind fp", collector("fp")),
        ("collector", collector("auto")),
    ];
    let times = bench.compare(bench.rounds * 2 + 1, &tools, |(_, line)| {
        bench.cost(&[line])?;
        Ok(Cost { wall: bench.number("time")?, ..Cost::default() })
    })?;
    let added = times.map(|time| time.wall - times[0].wall);
    println!(
        "\n| added to a page fault of {:.0} ns, 32 frames deep | ns |\n| --- | --: |",
        times[0].wall
    );
    tools
        .iter()
        .zip(added)
        .skip(1)
        .for_each(|((name, _), added)| println!("| {name} | {added:.0} |"));
    let [_, _, perf, bpftrace, walked, unwound] = added;
    bench.target("sample: `--unwind fp` ÷ bpftrace", walked / bpftrace, 1.1);
    bench.target("sample: `.eh_frame` unwinding ÷ `perf record -g`", unwound / perf, 0.5);
    Ok(())
}

pub fn startup(bench: &mut Bench) -> Result<()> {
    let tools = [
        ("collector", &["collector run -- true"][..]),
        ("perf", &["perf record -N -g -- true", PERF_REPORT]),
    ];
    let costs = bench.compare(bench.rounds * 3, &tools, |(_, lines)| bench.cost(lines))?;
    print_costs("`true`, from start to report", tools.iter().map(|(name, _)| *name).zip(costs));
    bench.target("start-up: time ÷ perf's", costs[0].wall / costs[1].wall, 1.0);
    bench.target("start-up: seconds", costs[0].wall, 0.3);
    Ok(())
}

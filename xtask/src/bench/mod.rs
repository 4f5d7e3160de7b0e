//! `cargo xtask bench`: runs collector and its peers on the same work, and prints the ratios.

mod bounds;
mod gate;
mod growth;
mod import;
mod java;
mod live;
pub mod meter;
mod node;
mod python;
mod serve;
mod shares;
mod viewer;
mod waits;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde_json::Value;
use tempfile::TempDir;

use self::meter::Cost;
use crate::{packages, shell};

#[derive(clap::Args)]
pub struct Args {
    /// Only these benchmarks
    benchmarks: Vec<Benchmark>,
    /// Measure this binary, and build none
    #[arg(long, value_name = "PATH")]
    collector: Option<PathBuf>,
    /// Each figure is the median of this many rounds, in which the tools take turns
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Benchmark {
    Job,
    Sample,
    Startup,
    Import,
    Serve,
    Growth,
    Bounds,
    Gate,
    Waits,
    Python,
    Java,
    Node,
    Viewer,
}

struct Bench {
    folder: TempDir,
    collector: PathBuf,
    path: OsString,
    rounds: u32,
    /// Each measure, its figure, and the most that it may be.
    results: Vec<(String, f64, f64)>,
}

pub fn run(args: Args) -> Result<()> {
    let collector =
        args.collector.map_or_else(shell::build_release, |path| Ok(path.canonicalize()?))?;
    if args.benchmarks != [Benchmark::Gate] {
        packages::install_peers()?;
    }
    if !rustix::process::geteuid().is_root() {
        let mut again = shell::as_root(std::env::current_exe()?, &["PATH", "CARGO_TARGET_DIR"])?;
        again.args(["bench", "--rounds", &args.rounds.to_string(), "--collector"]).arg(collector);
        let names = args.benchmarks.iter().filter_map(|benchmark| benchmark.to_possible_value());
        return shell::run(again.args(names.map(|name| name.get_name().to_owned())));
    }
    let mut bench = Bench {
        folder: TempDir::new()?,
        collector,
        path: packages::search_path()?,
        rounds: args.rounds,
        results: Vec::new(),
    };
    let is_wanted =
        |benchmark: &&Benchmark| args.benchmarks.is_empty() || args.benchmarks.contains(benchmark);
    for benchmark in Benchmark::value_variants().iter().filter(is_wanted) {
        match benchmark {
            Benchmark::Job => live::job(&mut bench),
            Benchmark::Sample => live::sample(&mut bench),
            Benchmark::Startup => live::startup(&mut bench),
            Benchmark::Import => import::run(&mut bench),
            Benchmark::Serve => serve::run(&mut bench),
            Benchmark::Growth => growth::run(&mut bench),
            Benchmark::Bounds => bounds::run(&mut bench),
            Benchmark::Gate => gate::run(&mut bench),
            Benchmark::Waits => waits::run(&mut bench),
            Benchmark::Python => python::run(&mut bench),
            Benchmark::Java => java::run(&mut bench),
            Benchmark::Node => node::run(&mut bench),
            Benchmark::Viewer => viewer::run(&mut bench),
        }?;
    }
    println!("\n| measure | result | at most | |\n| --- | --: | --: | --- |");
    for (measure, figure, limit) in &bench.results {
        println!(
            "| {measure} | {figure:.3} | {limit:.3} | {} |",
            if figure <= limit { "met" } else { "**missed**" }
        );
    }
    ensure!(bench.results.iter().all(|(_, figure, limit)| figure <= limit), "a target was missed");
    Ok(())
}

impl Bench {
    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A command line of plain words, to run in the scratch folder. A word may hold `~` for a space.
    fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace().map(|word| word.replace('~', " "));
        let program = words.next().unwrap_or_default();
        let mut command = Command::new(if program == "collector" {
            &self.collector
        } else {
            Path::new(&program)
        });
        command
            .args(words)
            .current_dir(self.folder.path())
            .env("PATH", &self.path)
            .env("HOME", self.folder.path());
        command.env_remove("DEBUGINFOD_URLS").env_remove("SUDO_UID");
        command
    }

    /// Runs the command lines one after another.
    fn cost(&self, lines: &[impl AsRef<str>]) -> Result<Cost> {
        lines.iter().try_fold(Cost::default(), |cost, line| {
            Ok(cost.then(meter::measure(&mut self.command(line.as_ref()))?))
        })
    }

    /// The median cost of each tool, of rounds in which they take turns.
    fn compare<T, const N: usize>(
        &self,
        rounds: u32,
        tools: &[T; N],
        mut cost: impl FnMut(&T) -> Result<Cost>,
    ) -> Result<[Cost; N]> {
        let mut costs = [(); N].map(|()| Vec::new());
        for _ in 0..rounds {
            for (tool, costs) in tools.iter().zip(&mut costs) {
                costs.push(cost(tool)?);
            }
        }
        Ok(costs.map(|costs| meter::median_cost(&costs)))
    }

    /// Compiles a file under `tests` into the scratch folder, with frame pointers.
    fn build(&self, source: &str) -> Result<()> {
        let source = shell::workspace().join("tests").join(source);
        let compiler =
            if source.extension().is_some_and(|ending| ending == "cc") { "c++" } else { "cc" };
        let mut command = self.command(&format!("{compiler} -O2 -fno-omit-frame-pointer -o"));
        shell::run(command.arg(source.file_stem().unwrap_or_default()).arg(&source))
    }

    /// The number that a workload has written.
    fn number(&self, name: &str) -> Result<f64> {
        fs::read_to_string(self.file(name))?
            .parse()
            .with_context(|| format!("{name} holds no number"))
    }

    /// The first event of a saved profile, as JSON.
    fn summary(&self, saved: &str) -> Result<Value> {
        self.cost(&[format!("collector report {saved} -o summary.json")])?;
        #[derive(serde::Deserialize)]
        struct Profile {
            events: Vec<Value>,
        }
        let json = BufReader::new(File::open(self.file("summary.json"))?);
        let profile: Profile = serde_json::from_reader(json)?;
        profile.events.into_iter().next().context("the profile has no event")
    }

    fn target(&mut self, measure: &str, figure: f64, at_most: f64) {
        self.results.push((measure.into(), figure, at_most));
    }
}

fn print_costs<'a>(title: &str, rows: impl IntoIterator<Item = (&'a str, Cost)>) {
    println!("\n| {title} | wall, s | CPU, s | memory, MB |\n| --- | --: | --: | --: |");
    for (name, Cost { wall, cpu, memory }) in rows {
        println!("| {name} | {wall:.2} | {cpu:.3} | {memory:.0} |");
    }
}

fn count(value: &Value) -> f64 {
    value.as_f64().unwrap_or(0.0)
}

fn lost(event: &Value) -> f64 {
    event["lost"].as_object().into_iter().flat_map(|reasons| reasons.values()).map(count).sum()
}

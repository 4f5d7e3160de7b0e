//! `cargo xtask accuracy`: scores the repair against the oracle in `tests/oracle`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::{packages, shell};

#[derive(clap::Args)]
pub struct Args {
    /// Only these programs
    #[arg(value_parser = PROGRAMS.map(|(name, _)| name))]
    programs: Vec<String>,
    /// Score this binary, and build none
    #[arg(long, value_name = "PATH")]
    collector: Option<PathBuf>,
    /// Samples in each recording
    #[arg(long, default_value_t = 4000)]
    samples: u32,
    /// For the moments of the samples and the lengths of their skids
    #[arg(long, default_value_t = 1)]
    seed: u32,
}

const PROGRAMS: [(&str, &str); 7] = [
    ("python3", "whole"),
    ("sqlite3", "whole"),
    ("perl", "whole"),
    ("bash", "whole"),
    ("cc1plus", "whole"),
    ("containers", "fp"),
    ("ledger", "fp"),
];

/// What every program must meet, in percent of its samples.
struct Target {
    chain: &'static str,
    skid: u32,
    least_true: f64,
    most_wrong: f64,
}

const TARGETS: [Target; 5] = [
    Target { chain: "whole", skid: 0, least_true: 99.5, most_wrong: 0.2 },
    Target { chain: "whole", skid: 10, least_true: 97.0, most_wrong: 1.5 },
    Target { chain: "whole", skid: 100, least_true: 80.0, most_wrong: 8.0 },
    Target { chain: "fp", skid: 0, least_true: 98.5, most_wrong: 1.0 },
    Target { chain: "fp", skid: 10, least_true: 88.0, most_wrong: 6.0 },
];
const MOST_BAD_FLAGS: f64 = 0.1;

const HEADER: &str = "\
| chains | skid | program | outside | IP ignored | leaf replaced | IP pushed | `true` | `wrong_but_trusted` | `missed_flags` | `false_flags` |
| --- | --- | --- | --: | --: | --: | --: | --: | --: | --: | --: |";

#[derive(Deserialize)]
struct Score {
    ip_outside_top_frame: f64,
    true_if_ip_ignored: f64,
    true_if_leaf_replaced: f64,
    true_if_ip_pushed: f64,
    r#true: f64,
    wrong_but_trusted: f64,
    missed_flags: f64,
    false_flags: f64,
}

impl Target {
    fn is_met_by(&self, score: &Score) -> bool {
        score.r#true >= self.least_true
            && score.wrong_but_trusted <= self.most_wrong
            && score.missed_flags.max(score.false_flags) <= MOST_BAD_FLAGS
    }

    fn label(&self) -> String {
        let chain = if self.chain == "fp" { "frame pointers" } else { self.chain };
        match self.skid {
            0 => format!("{chain} | one"),
            mean => format!("{chain} | mean {mean}"),
        }
    }
}

pub fn run(args: Args) -> Result<()> {
    packages::install()?;
    let collector = args.collector.clone().map_or_else(shell::build_release, Ok)?;
    let folder = tempfile::tempdir()?;
    let is_wanted =
        |name: &str| args.programs.is_empty() || args.programs.iter().any(|it| it == name);
    let mut programs = Vec::new();
    for (name, chain) in PROGRAMS.into_iter().filter(|(name, _)| is_wanted(name)) {
        programs.push((name, chain, prepare(name, folder.path())?));
    }
    println!("{HEADER}");
    let mut misses = Vec::new();
    for target in &TARGETS {
        let label = target.label();
        let Target { least_true, most_wrong, .. } = target;
        println!(
            "| {label} | *target* | | | | | ≥ {least_true} | ≤ {most_wrong} | ≤ {MOST_BAD_FLAGS} | ≤ {MOST_BAD_FLAGS} |"
        );
        for (name, _, command) in programs.iter().filter(|(_, chain, _)| *chain == target.chain) {
            let score = measure(command, target, &args, &collector, &folder.path().join("run"))
                .with_context(|| format!("cannot score {name}"))?;
            println!(
                "| {label} | {name} | {:.1} | {:.1} | {:.1} | {:.1} | **{:.2}** | {:.2} | {:.2} | {:.2} |",
                score.ip_outside_top_frame,
                score.true_if_ip_ignored,
                score.true_if_leaf_replaced,
                score.true_if_ip_pushed,
                score.r#true,
                score.wrong_but_trusted,
                score.missed_flags,
                score.false_flags,
            );
            if !target.is_met_by(&score) {
                misses.push(format!("{name} ({})", label.replace(" | ", ", skid ")));
            }
        }
    }
    ensure!(misses.is_empty(), "targets missed: {}", misses.join("; "));
    Ok(())
}

fn oracle_path(name: &str) -> PathBuf {
    shell::workspace().join("tests/oracle").join(name)
}

/// Builds what a program needs in `folder`, and returns its command line.
fn prepare(name: &str, folder: &Path) -> Result<Vec<OsString>> {
    let workload = |file: &str| oracle_path("workloads").join(file).into_os_string();
    let built = folder.join(name).into_os_string();
    let build = |compiler: &str, flags: &[&str], source: &str| {
        shell::run(Command::new(compiler).args(flags).arg(workload(source)).arg("-o").arg(&built))
    };
    Ok(match name {
        // Not the one on the path, which may be a wrapper script.
        "python3" => vec!["/usr/bin/python3".into(), workload("text.py")],
        "sqlite3" => {
            let script = std::fs::read_to_string(workload("index.sql"))?;
            vec![name.into(), ":memory:".into(), script.into()]
        }
        "perl" => vec![name.into(), workload("words.pl")],
        "bash" => vec![name.into(), workload("shell.sh")],
        "cc1plus" => {
            build("g++", &["-std=c++17", "-E"], "templates.cc")?;
            let path = Command::new("g++").arg("-print-prog-name=cc1plus").output()?.stdout;
            let path = String::from_utf8(path)?;
            let words = [path.trim(), "-quiet", "-O2", "-fpreprocessed", "-o", "-"];
            words.into_iter().map(OsString::from).chain([built]).collect()
        }
        "containers" => {
            build("g++", &["-O2", "-fno-omit-frame-pointer"], "containers.cc")?;
            vec![built]
        }
        _ => {
            // libunwind, which gives the truth, misreads what lld links.
            let flags =
                ["-O", "--edition=2024", "-Cforce-frame-pointers=yes", "-Clinker-features=-lld"];
            build("rustc", &flags, "ledger.rs")?;
            vec![built]
        }
    })
}

fn measure(
    command: &[OsString],
    target: &Target,
    args: &Args,
    collector: &Path,
    run: &Path,
) -> Result<Score> {
    let oracle = |verb: &str| {
        let mut oracle = Command::new(oracle_path("oracle"));
        oracle.arg(verb).arg(run).stderr(Stdio::inherit());
        oracle
    };
    let settings = [
        format!("--chain={}", target.chain),
        format!("--skid={}", target.skid),
        format!("--samples={}", args.samples),
        format!("--seed={}", args.seed),
    ];
    shell::run(oracle("record").args(settings).arg("--").args(command))?;
    let output = oracle("score").arg("--collector").arg(collector).output()?;
    ensure!(output.status.success(), "the oracle failed ({})", output.status);
    Ok(serde_json::from_slice(&output.stdout)?)
}

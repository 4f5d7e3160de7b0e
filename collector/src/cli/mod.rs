//! The command line: one thin file a subcommand.

mod doctor;
mod duration;
mod list;
pub mod presentation;
mod run;
mod script;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A Linux profiler that counts in the kernel and repairs skidded stacks.
#[derive(Parser)]
#[command(name = "collector", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Profile a command, processes, a cgroup or the whole machine
    Run(run::Args),
    /// Print the samples of a perf.data one by one, in time order
    Script(script::Args),
    /// Say what this machine can do, and how to fix what it cannot
    Doctor(doctor::Args),
    /// List this machine's events, and which of them are precise
    List(list::Args),
}

pub fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Run(args) => run::run(args),
        Command::Script(args) => script::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::List(args) => list::run(args),
    };
    result.unwrap_or_else(|error| {
        eprintln!("collector: {error:#}");
        ExitCode::FAILURE
    })
}

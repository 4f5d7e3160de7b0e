//! The command line: one thin file a subcommand.

pub mod presentation;
mod run;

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
}

pub fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Run(args) => run::run(args),
    };
    result.unwrap_or_else(|error| {
        eprintln!("collector: {error:#}");
        ExitCode::FAILURE
    })
}

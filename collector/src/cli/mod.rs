//! The command line: one thin file a subcommand.

mod diff;
mod doctor;
pub(crate) mod flags;
mod list;
mod manual;
mod perf_commands;
pub mod presentation;
mod report;
mod run;
mod script;
mod serve;
mod top;

pub use crate::sys::allocator::Allocator;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

pub use crate::released::in_cli::*;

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
    ///
    /// It samples at 999 Hz by default and prints a report. With no -o it saves collector.pb.gz.
    #[command(alias = "record")]
    Run(run::Args),
    /// Watch the hottest functions live, with their callers and callees
    ///
    /// It samples at 999 Hz by default and shows the last ten seconds. Press ? for the keys.
    Top(top::Args),
    /// Report on a saved profile, a perf.data, or another tool's pprof or folded file
    Report(report::Args),
    /// Show what got slower and faster between two profiles, or fail if it is slower
    Diff(diff::Args),
    /// Print the samples of a perf.data one by one, in time order
    Script(script::Args),
    /// Profile continuously, at 19 Hz by default, and serve profiles, a page and metrics
    Serve(serve::Args),
    /// Say what this machine can do, and how to fix what it cannot
    Doctor(doctor::Args),
    /// List this machine's events, and which of them are precise
    List(list::Args),
    /// Print a script that completes commands and flags in a shell
    Completions(manual::Completions),
    /// Print the manual page
    Man,
}

fn parse() -> Result<Cli, clap::Error> {
    let mut command = serve::let_flags_win(Cli::command());
    let matches = command.try_get_matches_from_mut(std::env::args_os())?;
    Cli::from_arg_matches(&matches).map_err(|error| error.format(&mut command))
}

pub fn main() -> ExitCode {
    let cli = match parse() {
        Ok(cli) => cli,
        Err(error) => {
            let Some(advice) = perf_commands::advice(&error) else { error.exit() };
            crate::view::notice(&advice);
            return ExitCode::from(error.exit_code() as u8);
        }
    };
    let result = match cli.command {
        Command::Run(args) => run::run(args),
        Command::Top(args) => top::run(args),
        Command::Report(args) => report::run(args),
        Command::Diff(args) => diff::run(args),
        Command::Completions(args) => manual::completions(&args, Cli::command()),
        Command::Man => manual::man(Cli::command()),
        Command::Script(args) => script::run(args),
        Command::Serve(args) => serve::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::List(args) => list::run(args),
    };
    result.unwrap_or_else(|error| {
        crate::view::notice(&format!("{error:#}"));
        ExitCode::FAILURE
    })
}

//! `collector serve`: continuous profiling.

use std::process::ExitCode;

use clap::parser::ValueSource;
use clap::{Arg, ArgGroup, Command};

use super::flags::from_environment;
use crate::serve;
use crate::serve::{PushArgs, ServerArgs};
use crate::source::live::CaptureArgs;

#[derive(clap::Args)]
#[command(mut_args = from_environment)]
pub struct Args {
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    push: PushArgs,
    #[command(flatten)]
    capture: CaptureArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    serve::run_pushing(&args.server, Some(&args.push), &args.capture).map(|()| ExitCode::SUCCESS)
}

/// Ignores each variable whose flag is excluded by one on the command line, as `-F` is by `-c`.
pub fn let_flags_win(program: Command) -> Command {
    let mut trial = program.clone().ignore_errors(true);
    let matches = trial.try_get_matches_from_mut(std::env::args_os()).unwrap_or_default();
    let (Some(given), Some(serve)) =
        (matches.subcommand_matches("serve"), trial.find_subcommand("serve"))
    else {
        return program;
    };
    let is_typed =
        |arg: &&Arg| given.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine);
    let typed: Vec<&Arg> = serve.get_arguments().filter(is_typed).collect();
    let yields = |arg: &&Arg| typed.iter().any(|flag| exclude_each_other(serve, arg, flag));
    let yielding: Vec<_> = serve.get_arguments().filter(yields).map(Arg::get_id).collect();
    program.mut_subcommand("serve", |serve| {
        serve.mut_args(|arg| if yielding.contains(&arg.get_id()) { arg.env(None) } else { arg })
    })
}

fn exclude_each_other(command: &Command, one: &Arg, other: &Arg) -> bool {
    let excludes = |one, other| command.get_arg_conflicts_with(one).contains(&other);
    let allows_only_one = |group: &ArgGroup| {
        let holds = |arg: &Arg| group.get_args().any(|id| id == arg.get_id());
        holds(one) && holds(other) && !group.clone().is_multiple()
    };
    excludes(one, other) || excludes(other, one) || command.get_groups().any(allows_only_one)
}

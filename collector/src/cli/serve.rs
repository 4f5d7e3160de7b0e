use std::process::ExitCode;

use crate::capture::CaptureArgs;
use crate::serve::{self, ServerArgs};

#[derive(clap::Args)]
#[command(mut_args = serve::from_environment)]
pub struct Args {
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    capture: CaptureArgs,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    serve::run(&args.server, &args.capture).map(|()| ExitCode::SUCCESS)
}

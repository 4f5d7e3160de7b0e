use std::process::ExitCode;

use crate::doctor::Diagnosis;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let diagnosis = Diagnosis::of_this_machine();
    if args.json {
        output::print(&(serde_json::to_string_pretty(&diagnosis)? + "\n"))?;
    } else {
        output::print(&diagnosis.to_string())?;
    }
    Ok(ExitCode::SUCCESS)
}

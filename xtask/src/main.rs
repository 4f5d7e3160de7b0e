//! Build, test and measurement tasks: `cargo xtask --help`.

mod shell;

use clap::Parser;

#[derive(Parser)]
#[command(name = "cargo xtask", about = "Build, test and measurement tasks")]
enum Task {
    /// Build the release binary
    Build,
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Build => shell::build_release().map(drop),
    }
}

//! `cargo xtask run` and `cargo xtask install`.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use rustix::fs::Access;

use crate::shell;

#[derive(clap::Args)]
pub struct RunArgs {
    /// For `collector run` [default: -d 5s, which profiles the whole machine]
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct InstallArgs {
    /// Where to put it [default: /usr/local/bin, or another directory that sudo searches]
    #[arg(long)]
    dir: Option<PathBuf>,
}

pub fn run(RunArgs { arguments }: RunArgs) -> Result<()> {
    let mut command = shell::as_root(shell::build_release()?, &["DEBUGINFOD_URLS", "NO_COLOR"])?;
    command.arg("run");
    match arguments.first() {
        None => command.args(["-d", "5s"]),
        // Our own parser has taken the `--` that stood before this command.
        Some(word) if !word.as_encoded_bytes().starts_with(b"-") => command.arg("--"),
        Some(_) => &mut command,
    };
    // It takes our place, so that Ctrl-C and the exit status are its own.
    Err(command.args(arguments).exec()).context("cannot start collector")
}

pub fn install(InstallArgs { dir }: InstallArgs) -> Result<()> {
    let binary = shell::build_release()?;
    let directory = std::path::absolute(dir.unwrap_or_else(directory_that_sudo_searches))?;
    let existing = directory.ancestors().find(|path| path.exists());
    let mut command = match existing.map(|path| rustix::fs::access(path, Access::WRITE_OK)) {
        Some(Ok(())) => Command::new("install"),
        _ => shell::as_root("install", &[])?,
    };
    let installed = directory.join("collector");
    shell::run(command.args(["-D", "-m", "755"]).arg(binary).arg(&installed))?;
    println!("Installed {}", installed.display());
    Ok(())
}

/// sudo has its own `PATH`, and Red Hat's leaves out `/usr/local`.
fn directory_that_sudo_searches() -> PathBuf {
    const CHOICES: [&str; 2] = ["/usr/local/bin", "/usr/bin"];
    let output = Command::new("sudo").args(["printenv", "PATH"]).output();
    let path = output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned());
    let searched: Vec<_> = env::split_paths(path.as_deref().unwrap_or("").trim()).collect();
    let choice =
        CHOICES.map(Path::new).into_iter().find(|choice| searched.iter().any(|d| d == choice));
    choice.unwrap_or(Path::new(CHOICES[0])).to_owned()
}

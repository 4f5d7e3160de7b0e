//! `cargo xtask image`.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use crate::shell;

/// With a target named, the flag that links statically stays away from build scripts and macros.
const TARGET: &str = "x86_64-unknown-linux-gnu";
const STATIC: &str = "-C target-feature=+crt-static";

#[derive(clap::Args)]
pub struct Args {
    /// The image's name
    #[arg(short, long, default_value = concat!("localhost/collector:", env!("CARGO_PKG_VERSION")))]
    tag: String,
    /// What builds it [default: podman, else docker]
    #[arg(long, value_parser = ["podman", "docker"])]
    engine: Option<String>,
}

pub fn build(Args { tag, engine }: Args) -> Result<()> {
    let works = |engine: &&str| {
        Command::new(engine).arg("--version").stdout(Stdio::null()).status().is_ok()
    };
    let candidates = engine.as_deref().map_or(vec!["podman", "docker"], |engine| vec![engine]);
    let engine = (candidates.iter().copied().find(works))
        .with_context(|| format!("install {} first", candidates.join(" or ")))?;
    let context = tempfile::tempdir()?;
    fs::copy(build_static()?, context.path().join("collector"))?;
    for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
        fs::copy(shell::workspace().join(licence), context.path().join(licence))?;
    }
    let mut command = Command::new(engine);
    command.args(["build", "--tag", &tag, "--file"]);
    shell::run(command.arg(shell::workspace().join("deploy/Containerfile")).arg(context.path()))?;
    println!("Built {tag}");
    Ok(())
}

fn build_static() -> Result<PathBuf> {
    let directory = shell::target_directory().join("image");
    let flags = std::env::var("RUSTFLAGS").unwrap_or_default();
    let mut cargo = shell::cargo();
    cargo.env("RUSTFLAGS", format!("{flags} {STATIC}")).env_remove("CARGO_ENCODED_RUSTFLAGS");
    cargo.args(["build", "--release", "--locked", "--package", "collector", "--target", TARGET]);
    shell::run(cargo.arg("--target-dir").arg(&directory))?;
    Ok(directory.join(TARGET).join("release/collector"))
}

//! `cargo xtask image`.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result};

use crate::{arm64, shell};

const STATIC: &str = "-C target-feature=+crt-static";
const PROFILE: &str = "release-lto";

#[derive(clap::Args)]
pub struct Args {
    /// The name of this machine's image. Each also gets this name with `-amd64` or `-arm64` added
    #[arg(short, long, default_value = concat!("localhost/collector:", env!("CARGO_PKG_VERSION")))]
    tag: String,
    /// What builds it [default: podman, else docker]
    #[arg(long, value_parser = ["podman", "docker"])]
    engine: Option<String>,
    /// What to build for [default: this machine's architecture]
    #[arg(long, value_delimiter = ',')]
    arch: Vec<Architecture>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Architecture {
    #[value(alias = "x86_64", alias = "x86-64")]
    Amd64,
    #[value(alias = "aarch64")]
    Arm64,
}

impl Architecture {
    const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::Amd64 };

    fn name(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }
}

pub fn build(Args { tag, engine, mut arch }: Args) -> Result<()> {
    let works = |engine: &&str| {
        Command::new(engine).arg("--version").stdout(Stdio::null()).status().is_ok()
    };
    let candidates = engine.as_deref().map_or(vec!["podman", "docker"], |engine| vec![engine]);
    let engine = (candidates.iter().copied().find(works))
        .with_context(|| format!("install {} first", candidates.join(" or ")))?;
    if arch.is_empty() {
        arch.push(Architecture::HOST);
    }
    arch.into_iter().try_for_each(|architecture| build_for(architecture, engine, &tag))
}

/// The image runs nothing while it is built, so another architecture needs no emulator.
fn build_for(architecture: Architecture, engine: &str, tag: &str) -> Result<()> {
    let context = tempfile::tempdir()?;
    fs::copy(build_static(architecture)?, context.path().join("collector"))?;
    for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
        fs::copy(shell::workspace().join(licence), context.path().join(licence))?;
    }
    let mut tags = vec![format!("{tag}-{}", architecture.name())];
    tags.extend((architecture == Architecture::HOST).then(|| tag.to_owned()));
    let mut command = Command::new(engine);
    command.args(["build", "--platform", &format!("linux/{}", architecture.name())]);
    command.args(tags.iter().flat_map(|tag| ["--tag", tag])).arg("--file");
    shell::run(command.arg(shell::workspace().join("deploy/Containerfile")).arg(context.path()))?;
    tags.iter().for_each(|tag| println!("Built {tag}"));
    Ok(())
}

/// With a target named, the flag that links statically stays away from build scripts and macros.
fn build_static(architecture: Architecture) -> Result<PathBuf> {
    let (mut cargo, target) = match architecture {
        Architecture::Amd64 => (shell::cargo(), "x86_64-unknown-linux-gnu"),
        Architecture::Arm64 => (arm64::cargo()?, arm64::TARGET),
    };
    shell::add_target(target)?;
    let directory = shell::target_directory().join("image");
    let flags = env::var("RUSTFLAGS").unwrap_or_default();
    cargo.env("RUSTFLAGS", format!("{flags} {STATIC}")).env_remove("CARGO_ENCODED_RUSTFLAGS");
    cargo.args(["build", "--profile", PROFILE, "--locked", "--package", "collector"]);
    shell::run(cargo.args(["--target", target, "--target-dir"]).arg(&directory))?;
    Ok(directory.join(target).join(PROFILE).join("collector"))
}

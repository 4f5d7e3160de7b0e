//! Running other programs.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

pub fn workspace() -> PathBuf {
    let manifest = Path::new(env!("CARGO_MANIFEST_DIR"));
    manifest.parent().unwrap_or(manifest).to_owned()
}

pub fn target_directory() -> PathBuf {
    workspace().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

pub fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // ring's build script watches these, and would be rebuilt for having our package's.
    let describes_us =
        |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(describes_us)) {
        command.env_remove(name);
    }
    command.current_dir(workspace());
    command
}

pub fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let status = command.status().with_context(|| format!("cannot start {program}"))?;
    ensure!(status.success(), "{program} failed ({status})");
    Ok(())
}

/// Installs Rust's standard library for `target`, unless it is there.
pub fn add_target(target: &str) -> Result<()> {
    let mut rustc = Command::new("rustc");
    let folder = rustc.args(["--print", "target-libdir", "--target", target]).output()?.stdout;
    if Path::new(String::from_utf8_lossy(&folder).trim_end()).exists() {
        return Ok(());
    }
    run(Command::new("rustup").args(["target", "add", target]))
        .with_context(|| format!("install Rust's standard library for {target} first"))
}

/// Returns the path of the binary.
pub fn build_release() -> Result<PathBuf> {
    run(cargo().args(["build", "--release", "--locked", "--package", "collector"]))?;
    Ok(target_directory().join("release/collector"))
}

/// Runs `program` through sudo unless we are root, keeping these variables of the environment.
pub fn as_root(program: impl AsRef<OsStr>, kept: &[&str]) -> Result<Command> {
    if rustix::process::geteuid().is_root() {
        return Ok(Command::new(program));
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let has_sudo = env::split_paths(&path).any(|directory| directory.join("sudo").is_file());
    ensure!(has_sudo, "this needs root, and there is no sudo; run it as root");
    let mut command = Command::new("sudo");
    let variables = kept.iter().filter_map(|name| Some(assignment(name, env::var_os(name)?)));
    command.arg("env").args(variables).arg(program);
    Ok(command)
}

/// `NAME=VALUE`, as `env` takes it.
pub fn assignment(name: &str, value: impl AsRef<OsStr>) -> OsString {
    let mut text = OsString::from(format!("{name}="));
    text.push(value);
    text
}

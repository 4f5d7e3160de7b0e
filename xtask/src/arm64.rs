//! Building for arm64 on another machine.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use collector_tests::ARM64_COMPILER;

use crate::{packages, shell};

pub const TARGET: &str = "aarch64-unknown-linux-gnu";
const LINKER: &str = "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER";
const DEBIAN: &[(&str, &str)] = &[
    (ARM64_COMPILER, "gcc-aarch64-linux-gnu"),
    ("/usr/aarch64-linux-gnu/lib/libc.a", "libc6-dev-arm64-cross"),
];

/// A cargo that can build for [`TARGET`], after installing what that takes.
pub fn cargo() -> Result<Command> {
    let mut cargo = shell::cargo();
    if env::consts::ARCH == "aarch64" {
        return Ok(cargo);
    }
    shell::add_target(TARGET)?;
    if env::var_os(LINKER).is_none() {
        packages::apt_if_missing(DEBIAN)?;
        cargo.env(LINKER, ARM64_COMPILER);
    }
    Ok(cargo)
}

/// Installs as a user would, and returns the path of the binary.
pub fn install() -> Result<PathBuf> {
    let root = shell::target_directory().join("arm64");
    let mut cargo = cargo()?;
    cargo.args([
        "install",
        "--quiet",
        "--locked",
        "--force",
        "--path",
        "collector",
        "--target",
        TARGET,
    ]);
    shell::run(cargo.arg("--root").arg(&root))?;
    Ok(root.join("bin/collector"))
}

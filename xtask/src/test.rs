//! `cargo xtask test`.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use collector_tests::ALL_KERNELS;

use crate::{arm64, packages, shell, stalls};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    suite: Option<Suite>,
    /// For the test harness: names to run, `--skip NAME`, `--nocapture`
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    filters: Vec<OsString>,
}

#[derive(clap::Subcommand)]
enum Suite {
    /// Build for arm64, and test that in emulated guests
    Arm64 {
        /// One guest, and only the tests of everyday programs
        #[arg(long)]
        short: bool,
        /// For the test harness
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        filters: Vec<OsString>,
    },
}

pub fn run(Args { suite, filters }: Args) -> Result<()> {
    match suite {
        Some(Suite::Arm64 { short, filters }) => in_arm64_guests(short, &filters),
        None => with_variables(&[], &filters),
    }
}

fn in_arm64_guests(short: bool, filters: &[OsString]) -> Result<()> {
    packages::install()?;
    let tests = build_end_to_end_tests("arm64")?;
    let (native, cross) = (shell::build_release()?, arm64::install()?);
    let harness = || {
        let mut command = Command::new(&tests);
        command.env("PATH", packages::search_path()?).current_dir(shell::workspace().join("tests"));
        command.env("TEST_COLLECTOR", &native).env("TEST_COLLECTOR_ARM64", &cross);
        command.envs(short.then_some(("TEST_ARM64_GUEST", "--kernel 6.12")));
        command.args(["--test-threads=1", "--nocapture"]);
        Ok(command)
    };
    let everyday = ["everyday::".into()];
    let filters = if short && filters.is_empty() { &everyday } else { filters };
    stalls::run_tests(harness, filters).context("tests on arm64")
}

/// Runs the tests of one runtime, which take the versions to try from `variable`.
pub fn on_versions(module: &str, variable: &str, versions: &[PathBuf]) -> Result<()> {
    let filters = [format!("{module}::").into(), "--nocapture".into()];
    with_variables(&[(variable, env::join_paths(versions)?)], &filters)
}

pub fn on_all_kernels() -> Result<()> {
    let filters = ["on_other_kernels", "guest_events::", "skid_guest::"].map(OsString::from);
    with_variables(&[(ALL_KERNELS, "1".into())], &filters)
}

fn with_variables(variables: &[(&str, OsString)], filters: &[OsString]) -> Result<()> {
    packages::install()?;
    let unit = unit_tests(variables, filters).context("unit tests");
    // Second, since for `collector/tests` cargo puts an unoptimized binary in this one's place.
    let collector = shell::build_release()?;

    let tests = build_end_to_end_tests("e2e")?;
    let harness = || {
        // Some workloads are built with rustc, which rustup finds through these.
        let mut command =
            shell::as_root("env", &["CI", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN", "RUST_BACKTRACE"])?;
        command.arg(shell::assignment("PATH", packages::search_path()?));
        command.arg(shell::assignment("TEST_COLLECTOR", &collector));
        command.args(variables.iter().map(|(name, value)| shell::assignment(name, value)));
        // A profile's shares depend on what else is running.
        command.arg(&tests).arg("--test-threads=1").current_dir(shell::workspace().join("tests"));
        Ok(command)
    };
    unit.and(stalls::run_tests(harness, filters).context("end-to-end tests"))
}

/// Our own code has a debug build's checks, and shares its dependencies with the release build.
fn unit_tests(variables: &[(&str, OsString)], filters: &[OsString]) -> Result<()> {
    let mut command = shell::cargo();
    command.args(["test", "--release", "--locked", "--no-fail-fast"]);
    for package in ["collector", "collector-common", "xtask"] {
        command.args(["--package", package]);
        for setting in ["opt-level=0", "debug-assertions=true", "overflow-checks=true"] {
            command.arg(format!("--config=profile.release.package.{package}.{setting}"));
        }
    }
    command.envs(variables.iter().cloned());
    shell::run(command.env("PATH", packages::search_path()?).arg("--").args(filters))
}

/// Built as ourselves, so that sudo leaves nothing in `target` that belongs to root.
fn build_end_to_end_tests(name: &str) -> Result<PathBuf> {
    let output = shell::cargo()
        .args(["test", "--locked", "--package", "collector-tests", "--test", name, "--no-run"])
        .arg("--message-format=json-render-diagnostics")
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "the end-to-end tests do not build");
    let messages =
        serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>();
    let executable =
        messages.flatten().find_map(|message| message["executable"].as_str().map(PathBuf::from));
    executable.context("cargo named no test executable")
}

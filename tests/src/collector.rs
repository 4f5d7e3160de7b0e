use std::env;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use crate::Profile;

/// The binary under test: `TEST_COLLECTOR`, or one built with the same profile as the tests.
pub fn collector_path() -> PathBuf {
    static PATH: LazyLock<PathBuf> =
        LazyLock::new(|| env::var_os("TEST_COLLECTOR").map_or_else(build_collector, PathBuf::from));
    PATH.clone()
}

/// `cargo test` does not build another package's binary.
fn build_collector() -> PathBuf {
    let path = env::current_exe().unwrap().ancestors().nth(2).unwrap().join("collector");
    let mut cargo = Command::new(env!("CARGO"));
    // ring's build script watches these, and would be rebuilt for having our package's.
    let describes_us =
        |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(describes_us)) {
        cargo.env_remove(name);
    }
    cargo.current_dir(env!("CARGO_MANIFEST_DIR")).args(["build", "--package", "collector"]);
    succeed(cargo.args((!cfg!(debug_assertions)).then_some("--release")));
    path
}

/// The binary, with none of the variables that change what it does.
pub fn collector() -> Command {
    let mut command = Command::new(collector_path());
    for name in ["SUDO_UID", "SUDO_GID", "SUDO_USER", "DEBUGINFOD_URLS", "NO_COLOR"] {
        command.env_remove(name);
    }
    command
}

/// Runs a command to its end, and returns its standard output and error.
pub fn succeed(command: &mut Command) -> (String, String) {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    successful(command, &output)
}

pub(crate) fn successful(command: &Command, output: &std::process::Output) -> (String, String) {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let (stdout, stderr) = (text(&output.stdout), text(&output.stderr));
    assert!(output.status.success(), "{command:?}: {}\n{stdout}\n{stderr}", output.status);
    (stdout, stderr)
}

/// Runs a command that must fail with a message, not a panic or a signal, and returns the message.
pub fn fail(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    let failed = output.status.code().is_some_and(|code| code != 0) && !stderr.contains("panicked");
    assert!(failed, "{command:?}: {}\n{stderr}", output.status);
    stderr
}

pub struct Run {
    pub profile: Profile,
    pub stdout: String,
    pub stderr: String,
}

/// `collector run -o profile.json ARGUMENTS`, which must succeed.
pub fn record<S: AsRef<OsStr>>(arguments: impl IntoIterator<Item = S>) -> Run {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("profile.json");
    let (stdout, stderr) = succeed(collector().args(["run", "-o"]).arg(&path).args(arguments));
    Run { profile: Profile::read(&path), stdout, stderr }
}

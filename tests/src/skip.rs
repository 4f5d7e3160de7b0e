use std::env;
use std::io::Write;

/// Ends the test, visibly, unless this machine has what it needs.
#[macro_export]
macro_rules! require {
    ($condition:expr, $reason:expr) => {
        if !$condition {
            return $crate::report_skip($reason);
        }
    };
    (root) => {
        $crate::require!($crate::is_root(), "needs root")
    };
}

pub fn report_skip(reason: &str) {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    // Written directly, since the harness hides what a passing test prints.
    std::io::stderr().write_all(format!("SKIPPED {test}: {reason}\n").as_bytes()).unwrap();
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// In CI a missing program is a failure, since it can be installed.
pub fn has_program(name: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).any(|folder| folder.join(name).is_file());
    assert!(found || env::var_os("CI").is_none(), "CI must install {name}");
    found
}

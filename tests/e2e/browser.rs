//! Runs the tests in `tests/browser`, each in Chromium and in Firefox.

use std::path::Path;
use std::process::Command;

use collector_tests::{collector_path, has_program, require, succeed};

fn run(name: &str) {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR"));
    let has_browsers = ["node26", "chromium", "firefox-esr"].into_iter().all(has_program);
    require!(
        has_browsers && tests.join("../node_modules").exists(),
        "needs browsers and node_modules, which `cargo xtask test` installs"
    );
    let mut node = Command::new("node26");
    node.arg("--test-reporter=tap").arg(tests.join(format!("browser/{name}.test.mjs")));
    let (report, _) = succeed(node.env("TEST_COLLECTOR", collector_path()).env_remove("SUDO_UID"));
    assert!(report.contains("# fail 0\n") && !report.contains("# pass 0\n"), "{report}");
}

#[test]
fn the_viewer_as_a_file() {
    run("file");
}

#[test]
fn the_svg() {
    run("svg");
}

#[test]
fn the_viewer_on_recordings() {
    require!(root);
    run("recorded");
}

#[test]
fn the_viewer_in_serve() {
    require!(root);
    run("served");
}

#[test]
fn exports_for_speedscope_and_the_firefox_profiler() {
    require!(root);
    run("exports");
}

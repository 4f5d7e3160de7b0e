use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use crate::{Profile, succeed};

pub const ARM64_COMPILER: &str = "aarch64-linux-gnu-gcc";

/// Fails unless a profile of `split.c` has its known shares, within `tolerance` points.
/// `prefix` is the module path that Rust puts before each name.
pub fn assert_split(profile: &Profile, prefix: &str, tolerance: f64) {
    let paths: [(&[&str], f64); 3] = [
        (&["work", "parse", "tokenize", "spin"], 60.0),
        (&["work", "render", "spin"], 30.0),
        (&["work", "flush", "spin"], 10.0),
    ];
    for (path, expected) in paths {
        let names: Vec<String> = path.iter().map(|name| format!("{prefix}{name}")).collect();
        let names: Vec<&str> = names.iter().map(String::as_str).collect();
        let share = profile.percent(|stack| stack.has_path(&names));
        assert!((share - expected).abs() <= tolerance, "{path:?} has {share:.1}%, not {expected}%");
    }
}

pub fn workload_source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("workloads").join(name)
}

fn build(compiler: &mut Command, source: &str, output: &Path, flags: &[&str]) -> PathBuf {
    succeed(compiler.arg(workload_source(source)).arg("-o").arg(output).args(flags));
    output.to_owned()
}

/// Compiles a file of `tests/workloads` with `cc -O2`, and returns `output`.
pub fn build_c(source: &str, output: &Path, flags: &[&str]) -> PathBuf {
    build(Command::new("cc").arg("-O2"), source, output, flags)
}

pub fn build_c_for_arm64(source: &str, output: &Path, flags: &[&str]) -> PathBuf {
    build(Command::new(ARM64_COMPILER).arg("-O2"), source, output, flags)
}

pub fn build_rust(source: &str, output: &Path, flags: &[&str]) -> PathBuf {
    build(Command::new("rustc").args(["-O", "--edition=2024"]), source, output, flags)
}

/// A process that ends with the test.
pub struct Background(pub Child);

impl Background {
    pub fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}")))
    }

    /// Returns once it has printed a line.
    pub fn start_ready(command: &mut Command) -> Self {
        let mut process = Self::start(command.stdout(Stdio::piped()));
        BufReader::new(process.0.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        process
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        // It may have ended by itself.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

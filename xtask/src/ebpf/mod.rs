//! Builds the BPF object on stable Rust. It is committed, so that installing needs no LLVM.

mod toolchain;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use self::toolchain::Toolchain;
use crate::shell::{cargo, run, target_directory, workspace};

const OBJECT: &str = "collector/bpf/collector.bpf.o";
/// The checksums of the object and of all that it was built from.
const STAMP: &str = "collector/bpf/SHA256SUMS";
const SOURCES: [&str; 4] = [
    "collector-common/Cargo.toml",
    "collector-common/src",
    "collector-ebpf/Cargo.toml",
    "collector-ebpf/src",
];

#[derive(clap::Args)]
pub struct Args {
    /// Change nothing: lint and build the BPF crate, and fail if the committed object is stale
    #[arg(long)]
    check: bool,
}

pub fn build(args: &Args) -> Result<()> {
    let toolchain = Toolchain::prepare()?;
    let root = workspace();
    run(&mut cargo_for_bpf("build", &toolchain))?;
    if args.check {
        run(cargo_for_bpf("clippy", &toolchain).args(["--", "-D", "warnings"]))?;
        let fresh =
            fs::read(root.join(STAMP)).is_ok_and(|stamp| checksums().is_ok_and(|now| now == stamp));
        ensure!(fresh, "{OBJECT} is stale: run `cargo xtask build-ebpf` and commit the result");
        return Ok(());
    }
    let built = target_directory().join("ebpf/bpfel-unknown-none/bpf/collector-ebpf");
    run(Command::new(&toolchain.objcopy).arg("--strip-debug").arg(built).arg(root.join(OBJECT)))?;
    fs::write(root.join(STAMP), checksums()?)?;
    eprintln!("wrote {OBJECT}");
    Ok(())
}

fn cargo_for_bpf(verb: &str, toolchain: &Toolchain) -> Command {
    let mut flags: Vec<String> =
        ["--cfg=bpf_target_arch=\"x86_64\"", "-Cdebuginfo=2", "-Clink-arg=--btf"]
            .map(String::from)
            .into();
    // BTF names source files; the object must hold no path of the machine that built it.
    let mut remap =
        |from: &Path, to: &str| flags.push(format!("--remap-path-prefix={}={to}", from.display()));
    remap(&workspace(), ".");
    remap(&toolchain.library_source, "library");
    for registry in fs::read_dir(cargo_home().join("registry/src")).into_iter().flatten().flatten()
    {
        remap(&registry.path(), "crates");
    }
    let mut command = cargo();
    command
        .args([verb, "--locked", "--package", "collector-ebpf", "--profile", "bpf"])
        .args(["--target", "bpfel-unknown-none", "-Zbuild-std=core", "--target-dir"])
        .arg(target_directory().join("ebpf"))
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", &toolchain.library_source)
        .env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", &toolchain.linker)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    command
}

fn cargo_home() -> PathBuf {
    env::var_os("CARGO_HOME")
        .map_or_else(|| env::home_dir().unwrap_or_default().join(".cargo"), PathBuf::from)
}

fn checksums() -> Result<Vec<u8>> {
    let root = workspace();
    let mut files = Vec::new();
    let mut pending: Vec<PathBuf> =
        SOURCES.iter().chain([&OBJECT]).map(|path| root.join(path)).collect();
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            for entry in fs::read_dir(&path)? {
                pending.push(entry?.path());
            }
        } else {
            files.push(path.strip_prefix(&root)?.to_owned());
        }
    }
    files.sort();
    let output = Command::new("sha256sum")
        .args(files)
        .current_dir(root)
        .output()
        .context("cannot run sha256sum")?;
    ensure!(
        output.status.success(),
        "sha256sum failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(output.stdout)
}

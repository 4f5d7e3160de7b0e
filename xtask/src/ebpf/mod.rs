//! Builds the BPF objects on stable Rust. They are committed, so that installing needs no LLVM.

mod toolchain;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Result, bail};

use self::toolchain::Toolchain;
use crate::shell::{cargo, run, target_directory, workspace};

/// Each architecture, and its object.
const OBJECTS: [(&str, &str); 2] = [
    ("x86_64", "collector/bpf/collector.bpf.o"),
    ("aarch64", "collector/bpf/collector.arm64.bpf.o"),
];
/// The versions of the tools that built the object. They only serve to explain a difference.
const BUILT_WITH: &str = "collector/bpf/built-with.txt";

#[derive(clap::Args)]
pub struct Args {
    /// Change nothing: lint and rebuild the BPF crate, and fail if the committed object differs
    #[arg(long)]
    check: bool,
}

pub fn build(args: &Args) -> Result<()> {
    let toolchain = Toolchain::prepare()?;
    OBJECTS.iter().try_for_each(|(arch, name)| build_one(args, &toolchain, arch, name))
}

fn build_one(args: &Args, toolchain: &Toolchain, arch: &str, name: &str) -> Result<()> {
    let (object, built_with) = (workspace().join(name), workspace().join(BUILT_WITH));
    let rebuilt = compile(toolchain, arch)?;
    if !args.check {
        fs::write(object, fs::read(rebuilt)?)?;
        fs::write(built_with, format!("{}\n", toolchain.versions))?;
        eprintln!("wrote {name}");
        return Ok(());
    }
    run(cargo_for_bpf("clippy", toolchain, arch).args(["--", "-D", "warnings"]))?;
    if fs::read(object).ok() != Some(fs::read(&rebuilt)?) {
        let then = fs::read_to_string(built_with).unwrap_or_else(|_| "unknown tools".into());
        let advice = advice(then.trim(), &toolchain.versions);
        bail!("{name} differs from the rebuilt {}.\n{advice}", rebuilt.display());
    }
    eprintln!("{name} matches its source");
    Ok(())
}

/// What to do when the object that `then` built differs from what `now` builds.
fn advice(then: &str, now: &str) -> String {
    const REBUILD: &str = "run `cargo xtask build-ebpf` and commit collector/bpf";
    if then == now {
        return format!(
            "The tools are the same, so the object is stale or damaged. It holds source lines, so \
             even a comment in collector-ebpf or collector-common counts.\nTo update it, {REBUILD}."
        );
    }
    format!(
        "It was built with {then}.\nThis machine has  {now}.\n\
         Other versions give other bytes, even from the same source.\n\
         To check the source, use the first versions: `RUSTUP_TOOLCHAIN=VERSION` picks the rustc.\n\
         To move to this machine's, {REBUILD}. `cargo xtask test kernels::` then shows whether \
         older kernels load it."
    )
}

/// Returns the path of the object.
fn compile(toolchain: &Toolchain, arch: &str) -> Result<PathBuf> {
    run(&mut cargo_for_bpf("build", toolchain, arch))?;
    let linked = build_directory(arch).join("bpfel-unknown-none/bpf/collector-ebpf");
    let stripped = build_directory(arch).join("collector.bpf.o");
    run(Command::new(&toolchain.objcopy).arg("--strip-debug").arg(linked).arg(&stripped))?;
    Ok(stripped)
}

/// They differ in their flags, so each would undo the other's build.
fn build_directory(arch: &str) -> PathBuf {
    target_directory().join("ebpf").join(arch)
}

fn cargo_for_bpf(verb: &str, toolchain: &Toolchain, arch: &str) -> Command {
    let target = format!("--cfg=bpf_target_arch=\"{arch}\"");
    let mut flags: Vec<String> =
        [&target, "-Cdebuginfo=2", "-Clink-arg=--btf", "-Cmetadata=bpf"].map(String::from).into();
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
        .arg(build_directory(arch))
        .env("RUSTC_BOOTSTRAP", "1")
        // An incremental build gives other bytes.
        .env("CARGO_INCREMENTAL", "0")
        .env("RUSTC_WRAPPER", workspace().join("xtask/src/ebpf/without-metadata"))
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", &toolchain.library_source)
        .env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", &toolchain.linker)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    command
}

fn cargo_home() -> PathBuf {
    env::var_os("CARGO_HOME")
        .map_or_else(|| env::home_dir().unwrap_or_default().join(".cargo"), PathBuf::from)
}

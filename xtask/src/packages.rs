//! What the tests need, and installing it.

use std::env;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use collector_tests::BACKEND_PYTHON;

use crate::shell;

/// A program, or an absolute path, and the Debian package that has it.
const DEBIAN: &[(&str, &str)] = &[
    ("cc", "gcc"),
    ("/usr/bin/python3", "python3"),
    ("/usr/lib/python3.11/ensurepip", "python3-venv"),
    ("debuginfod", "debuginfod"),
    ("dwz", "dwz"),
    ("g++", "g++"),
    ("/usr/include/fuse3/fuse.h", "libfuse3-dev"),
    ("/usr/include/openssl/evp.h", "libssl-dev"),
    ("ip", "iproute2"),
    ("javac", "default-jdk-headless"),
    ("musl-gcc", "musl-tools"),
    ("ld.lld", "lld"),
    ("mold", "mold"),
    ("script", "bsdutils"),
    ("sqlite3", "sqlite3"),
    ("chromium", "chromium"),
    ("firefox-esr", "firefox-esr"),
    ("gcc-12", "gcc-12"),
    ("go", "golang-go"),
    ("groff", "groff-base"),
    ("less", "less"),
    ("make", "make"),
    ("/usr/include/x86_64-linux-gnu/libunwind-ptrace.h", "libunwind-dev"),
    ("perl", "perl"),
    ("node", "nodejs"),
    ("perf", "linux-perf"),
    ("podman", "podman"),
    ("runc", "runc"),
    ("catatonit", "catatonit"),
    ("offcputime", "libbpf-tools"),
    ("openssl", "openssl"),
    ("/usr/lib/postgresql/15/bin/pgbench", "postgresql-15"),
    ("promtool", "prometheus"),
    ("setcap", "libcap2-bin"),
    ("setpriv", "util-linux"),
    ("sudo", "sudo"),
    ("xz", "xz-utils"),
];

/// Only what Debian lacks: a program, and the conda-forge package that has it.
const CONDA_FORGE: &[(&str, &str)] =
    &[("etcd", "etcd"), ("kube-apiserver", "kubernetes-server"), ("kubectl", "kubernetes-client")];

/// The oldest and the newest Go whose runtime is tested, under the names that Go's own installer gives.
const GO: &[(&str, &str)] = &[("go1.21", "1.21"), ("go1.26", "1.26")];

/// Beside Debian's Python, one that publishes its offsets and has no GIL.
const PYTHON: &[(&str, &str)] = &[("python3.14t", "3.14t")];

/// Beside the machine's Node, one with all four tiers and the newer encodings.
const NODE: &[(&str, &str)] = &[("node26", TOOLS_NODE)];
/// It also runs the tools in `package.json`, for which Debian's is too old.
pub const TOOLS_NODE: &str = "26";

/// A script that runs the Python of the tests' backend.
const BACKEND: &[(&str, &str)] = &[(BACKEND_PYTHON, "tests/backends/requirements.txt")];

fn conda_prefix() -> PathBuf {
    shell::target_directory().join("test-tools")
}

/// `PATH`, with the places that hold root's programs and those from conda-forge.
pub fn search_path() -> Result<OsString> {
    let path = env::var_os("PATH").unwrap_or_default();
    let extra = ["/usr/sbin".into(), "/sbin".into(), conda_prefix().join("bin")];
    Ok(env::join_paths(env::split_paths(&path).chain(extra))?)
}

fn is_present(name: &str) -> bool {
    let path = search_path().unwrap_or_default();
    env::split_paths(&path).any(|directory| directory.join(name).exists())
}

fn missing(list: &[(&str, &'static str)]) -> Vec<&'static str> {
    list.iter().filter(|(name, _)| !is_present(name)).map(|&(_, package)| package).collect()
}

/// Says all that it will install, and then does. Outside CI, a failure only makes some tests skip.
pub fn install() -> Result<()> {
    let into_prefix = format!("with micromamba, into {}", conda_prefix().display());
    let sources = [
        (DEBIAN, "with apt, as root, starting no service", apt as fn(&[&str]) -> Result<()>),
        (CONDA_FORGE, &into_prefix, micromamba),
        (GO, "Go with micromamba, beside that", go),
        (PYTHON, "Python with micromamba, beside that", pythons),
        (NODE, "Node with micromamba, beside that", nodes),
        (BACKEND, "with pip, beside that", backend),
    ];
    let needed: Vec<_> = sources.iter().filter(|(list, ..)| !missing(list).is_empty()).collect();
    for (list, how, _) in &needed {
        eprintln!("Installing {how}: {}", missing(list).join(" "));
    }
    for (list, _, installer) in needed {
        match installer(&missing(list)) {
            Err(error) if env::var_os("CI").is_none() => {
                eprintln!("SKIPPED: tests that need {} ({error:#})", missing(list).join(", "));
            }
            result => result?,
        }
    }
    match install_node_modules() {
        Err(error) if env::var_os("CI").is_none() => {
            eprintln!("SKIPPED: browser tests ({error:#})")
        }
        result => result?,
    }
    Ok(())
}

/// npm, or a program from `package.json`.
pub fn node_tool(name: &str) -> Result<Command> {
    let folders =
        [node(TOOLS_NODE)?.with_file_name(""), shell::workspace().join("node_modules/.bin")];
    let path = search_path()?;
    let mut command = Command::new(name);
    command.env("PATH", env::join_paths(folders.into_iter().chain(env::split_paths(&path)))?);
    command.current_dir(shell::workspace());
    Ok(command)
}

pub fn install_node_modules() -> Result<()> {
    let changed =
        |name| fs::metadata(shell::workspace().join(name)).and_then(|it| it.modified()).ok();
    if changed("node_modules/.package-lock.json") >= changed("package-lock.json") {
        return Ok(());
    }
    eprintln!("Installing with npm, into node_modules: what package.json names");
    shell::run(node_tool("npm")?.args(["ci", "--ignore-scripts", "--loglevel=error"]))
}

/// The profilers that the benchmarks compare with, and the programs that only they run.
pub fn install_peers() -> Result<()> {
    install()?;
    apt_if_missing(&[
        ("bpftrace", "bpftrace"),
        ("/usr/lib/python3/dist-packages/flask", "python3-flask"),
    ])?;
    if !is_present("py-spy") {
        micromamba(&["py-spy"]).context("py-spy is needed: `cargo install py-spy`")?;
    }
    if !is_present("samply") {
        micromamba(&["samply"]).context("samply is needed: `cargo install samply`")?;
    }
    Ok(())
}

/// Each entry is a program or an absolute path, and the Debian package that has it.
pub fn apt_if_missing(list: &[(&str, &'static str)]) -> Result<()> {
    let packages = missing(list);
    if packages.is_empty() {
        return Ok(());
    }
    eprintln!("Installing with apt, as root: {}", packages.join(" "));
    apt(&packages)
}

/// What Debian's install scripts start a service with, or enable it for the next boot.
const SERVICE_TOOLS: [&str; 4] =
    ["deb-systemd-invoke", "invoke-rc.d", "deb-systemd-helper", "update-rc.d"];

/// The install scripts find `true` in place of [`SERVICE_TOOLS`]. A `policy-rc.d` would leave the
/// services enabled, and would stay on the machine if we were killed.
pub fn apt(packages: &[&str]) -> Result<()> {
    ensure!(is_present("apt-get"), "there is no apt-get to install them with");
    let stand_ins = tempfile::tempdir()?;
    for tool in SERVICE_TOOLS {
        symlink("/bin/true", stand_ins.path().join(tool))?;
    }
    let path = format!("DPkg::Path={}:/usr/sbin:/usr/bin:/sbin:/bin", stand_ins.path().display());
    let apt_get = || -> Result<Command> {
        let mut command = shell::as_root("env", &[])?;
        command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-y"]);
        command.args(["-o", "DPkg::Lock::Timeout=300", "-o", &path]);
        Ok(command)
    };
    // An unreachable third-party source fails this too; a missing package fails the next step.
    apt_get()?.arg("update").status()?;
    shell::run(apt_get()?.args(["install", "--no-install-recommends"]).args(packages))
}

fn micromamba(packages: &[&str]) -> Result<()> {
    micromamba_into(&conda_prefix(), packages)
}

fn micromamba_into(prefix: &Path, packages: &[&str]) -> Result<()> {
    ensure!(is_present("micromamba"), "there is no micromamba to install them with");
    let verb = if prefix.join("conda-meta").exists() { "install" } else { "create" };
    let mut command = Command::new("micromamba");
    command.args([verb, "--yes", "--quiet", "--channel", "conda-forge", "--prefix"]);
    shell::run(command.arg(prefix).args(packages))
}

/// Each version needs a prefix of its own.
fn go(versions: &[&str]) -> Result<()> {
    for version in versions {
        let prefix = shell::target_directory().join(format!("go{version}"));
        micromamba_into(&prefix, &[&format!("go-nocgo={version}")])?;
        symlink(prefix.join("go/bin/go"), conda_prefix().join(format!("bin/go{version}")))?;
    }
    Ok(())
}

/// The prefix of a build of CPython such as `3.9` or `3.14t`, which is installed if need be.
pub fn python(build: &str) -> Result<PathBuf> {
    let prefix = shell::target_directory().join(format!("python{build}"));
    if !prefix.join("bin/python").exists() {
        let package = match build.strip_suffix('t') {
            Some(version) => format!("python-freethreading={version}"),
            None => format!("python={build}"),
        };
        micromamba_into(&prefix, &[&package])?;
    }
    Ok(prefix)
}

fn pythons(builds: &[&str]) -> Result<()> {
    for build in builds {
        let link = conda_prefix().join(format!("bin/python{build}"));
        symlink(python(build)?.join("bin/python"), link)?;
    }
    Ok(())
}

/// The home of a JDK, which is installed if need be.
pub fn jdk(version: u32) -> Result<PathBuf> {
    let prefix = shell::target_directory().join(format!("jdk{version}"));
    if !prefix.join("lib/jvm/bin/java").exists() {
        micromamba_into(&prefix, &[&format!("openjdk={version}")])?;
    }
    Ok(prefix.join("lib/jvm"))
}

/// The program of a version of Node, which is installed if need be.
pub fn node(version: &str) -> Result<PathBuf> {
    let prefix = shell::target_directory().join(format!("node{version}"));
    if !prefix.join("bin/node").exists() {
        micromamba_into(&prefix, &[&format!("nodejs={version}")])?;
    }
    Ok(prefix.join("bin/node"))
}

fn nodes(versions: &[&str]) -> Result<()> {
    for version in versions {
        symlink(node(version)?, conda_prefix().join(format!("bin/node{version}")))?;
    }
    Ok(())
}

pub fn backend_python() -> PathBuf {
    conda_prefix().join("bin").join(BACKEND_PYTHON)
}

/// A link would not find its virtual environment.
fn backend(requirements: &[&str]) -> Result<()> {
    let prefix = shell::target_directory().join("backend");
    shell::run(Command::new("/usr/bin/python3").args(["-m", "venv"]).arg(&prefix))?;
    let mut pip = Command::new(prefix.join("bin/pip"));
    pip.args(["install", "--quiet", "--disable-pip-version-check", "--requirement"]);
    shell::run(pip.args(requirements).current_dir(shell::workspace()))?;
    let script = format!("#!/bin/sh\nexec '{}' \"$@\"\n", prefix.join("bin/python").display());
    fs::create_dir_all(conda_prefix().join("bin"))?;
    fs::write(backend_python(), script)?;
    Ok(fs::set_permissions(backend_python(), fs::Permissions::from_mode(0o755))?)
}

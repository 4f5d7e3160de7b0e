//! Shell scripts run as root in an emulated guest (`tests/guest`): x86-64 with a simulated precise
//! PMU, or arm64.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use tempfile::TempDir;

use crate::collector::successful;
use crate::{Profile, collector_path, has_program, succeed};

/// `cargo xtask kernels` sets it.
pub const ALL_KERNELS: &str = "TEST_ALL_KERNELS";

/// While the kernel patches its own code, QEMU's other CPU now and then runs a stale breakpoint, and
/// a boot may hang before anything of ours has run. Any other failure is ours.
const EMULATOR_FAULTS: [&str; 2] = [" int3: 0000 [#1]", "vm: the kernel did not boot"];

/// One boot takes a while, so put several checks in each script.
pub struct Guest {
    arguments: Vec<String>,
    folder: TempDir,
    /// The folder of the binary under test, as the guest sees it.
    programs: PathBuf,
}

fn rig() -> Command {
    Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("guest/vm"))
}

impl Guest {
    /// The first of these, since a boot takes minutes, or all if [`ALL_KERNELS`] is set.
    pub fn kernels(series: &'static [&'static str]) -> &'static [&'static str] {
        if env::var_os(ALL_KERNELS).is_some() { series } else { &series[..1] }
    }

    /// The rig unpacks Debian's packages, and builds its module with their compiler.
    pub fn is_available() -> bool {
        ["apt-get", "dpkg", "gcc-12", "make"].into_iter().all(has_program)
    }

    /// Debian 11's kernel, 5.10, which boots only `without_pmu`. Not every mirror still has it.
    pub fn has_old_kernel() -> bool {
        let fetched = rig()
            .args(["--kernel", "5.10", "--no-pmu", "--"])
            .stdout(Stdio::null())
            .status()
            .unwrap()
            .success();
        assert!(fetched || env::var_os("CI").is_none(), "CI must fetch the old kernel");
        fetched
    }

    pub fn new(kernel: &str) -> Self {
        let (arguments, folder) = (vec!["--kernel".into(), kernel.into()], TempDir::new().unwrap());
        Self { arguments, folder, programs: collector_path().with_file_name("") }
    }

    /// It sees none of the host's files but those in [`Self::path`].
    pub fn arm64(options: &str, binary: &Path) -> Self {
        let arguments =
            ["--arm64"].into_iter().chain(options.split(' ')).map(String::from).collect();
        let guest =
            Self { arguments, folder: TempDir::new().unwrap(), programs: "/run/out".into() };
        fs::copy(binary, guest.path("collector")).unwrap();
        guest
    }

    /// Where the host has the guest's `/`.
    pub fn root(&self) -> PathBuf {
        succeed(rig().args(&self.arguments).arg("--")).0.trim_end().into()
    }

    /// Sets a parameter of the PMU at boot. A script changes one with `pmu NAME VALUE`.
    pub fn param(mut self, name: &str, value: impl std::fmt::Display) -> Self {
        self.arguments.extend(["--param".into(), format!("{name}={value}")]);
        self
    }

    pub fn without_pmu(mut self) -> Self {
        self.arguments.push("--no-pmu".into());
        self
    }

    /// A file in the script's working directory, which both sides can write. Build workloads here.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn profile(&self, name: &str) -> Profile {
        Profile::read(&self.path(name))
    }

    /// Runs `script` under `bash -eu`, with the binary under test on its path as `collector`.
    /// It must succeed. Returns its standard output and error.
    pub fn run(&self, script: &str) -> (String, String) {
        const PRELUDE: &str = r#"PATH=$1:$PATH
            pmu() { echo "$2" >"/sys/module/precise_pmu/parameters/$1"; }
            trap 'echo "failed: $BASH_COMMAND" >&2' ERR"#;
        let mut command = rig();
        command
            .current_dir(self.folder.path())
            .env("OUT", self.folder.path())
            .args(&self.arguments)
            .args(["--", "bash", "-euc", &format!("{PRELUDE}\n{script}"), "script"])
            .arg(&self.programs);
        let prepared = self.files();
        for _ in 0..2 {
            let output = command.output().unwrap();
            let stderr = String::from_utf8_lossy(&output.stderr);
            let Some(fault) = EMULATOR_FAULTS.iter().find(|it| stderr.contains(**it)) else {
                return successful(&command, &output);
            };
            eprintln!("booting again, after a fault of QEMU: {fault}");
            for path in self.files().iter().filter(|path| !prepared.contains(path)) {
                fs::remove_file(path).or_else(|_| fs::remove_dir_all(path)).unwrap();
            }
        }
        succeed(&mut command)
    }

    fn files(&self) -> Vec<PathBuf> {
        fs::read_dir(self.folder.path()).unwrap().map(|entry| entry.unwrap().path()).collect()
    }
}

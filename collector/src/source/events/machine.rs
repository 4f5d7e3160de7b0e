//! What `/sys` and `/proc` say about this machine. Tests put their own trees in its place.

use std::fs;
use std::path::{Path, PathBuf};

use super::Pmu;

#[derive(Clone, Debug)]
pub struct Machine {
    root: PathBuf,
}

pub(super) fn read_trimmed(path: &Path) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

/// Sorted, and empty if the directory cannot be read.
pub(super) fn file_names(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut names: Vec<_> =
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

/// The value of a `key: value` line, as in `cpuinfo` and `fdinfo`.
pub(super) fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim())
}

impl Machine {
    const PMUS: &str = "sys/bus/event_source/devices";

    pub fn this() -> Self {
        Self::at("/")
    }

    pub fn at(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root.join(relative)
    }

    pub fn read(&self, relative: &str) -> Option<String> {
        read_trimmed(&self.path(relative))
    }

    /// The sysctl `kernel.NAME`.
    pub fn setting<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.read(&format!("proc/sys/kernel/{name}"))?.parse().ok()
    }

    /// `procfs_core` refuses a release with only two numbers, such as `6.12-amd64`.
    pub fn kernel_version(&self) -> Option<(u32, u32)> {
        let release: String = self.setting("osrelease")?;
        let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(str::parse);
        Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
    }

    /// A line of the first CPU in `/proc/cpuinfo`. `procfs_core` reads the whole file, which is
    /// slow to make on a big host.
    pub fn cpu_info(&self, key: &str) -> Option<String> {
        use std::io::{BufRead, BufReader};
        let file = BufReader::new(fs::File::open(self.path("proc/cpuinfo")).ok()?);
        let mut first = file.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        first.find_map(|line| field(&line, key).map(str::to_owned))
    }

    pub fn is_virtual(&self) -> bool {
        const MAKERS: [&str; 5] = ["QEMU", "KVM", "Amazon EC2", "VMware", "linux,dummy-virt"];
        const PRODUCTS: [&str; 2] = ["Virtual Machine", "Google Compute Engine"];
        // An arm64 CPU has no such flag, so the firmware has to tell.
        let by_firmware = || {
            let [maker, product, board] = [
                "class/dmi/id/sys_vendor",
                "class/dmi/id/product_name",
                "firmware/devicetree/base/compatible",
            ]
            .map(|path| self.read(&format!("sys/{path}")).unwrap_or_default());
            let is_made = MAKERS.iter().any(|it| maker.starts_with(it) || board.starts_with(it));
            (is_made && !product.contains("metal")) || PRODUCTS.contains(&product.trim())
        };
        self.cpu_info("flags")
            .map_or_else(by_firmware, |flags| flags.split(' ').any(|f| f == "hypervisor"))
    }

    pub fn pmu(&self, name: &str) -> Option<Pmu> {
        Pmu::read(name, self.path(Self::PMUS).join(name))
    }

    pub fn pmus(&self) -> Vec<Pmu> {
        file_names(&self.path(Self::PMUS)).iter().filter_map(|name| self.pmu(name)).collect()
    }

    /// The PMUs that count cycles: `cpu`, or one for each kind of core that is online.
    pub fn core_pmus(&self) -> Vec<Pmu> {
        if let Some(pmu) = self.pmu("cpu") {
            return vec![pmu];
        }
        let mut pmus = self.pmus();
        pmus.retain(|pmu| pmu.cpus.as_ref().is_some_and(|cpus| !cpus.is_empty()));
        pmus.sort_by_key(|pmu| pmu.kind);
        pmus
    }
}

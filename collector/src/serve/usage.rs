//! What this process costs.

use std::fs;
use std::time::Duration;

use procfs_core::process::{Stat, StatM};
use rustix::time::{ClockId, clock_gettime};

use crate::HashMap;
use crate::sys::proc_file;

pub fn own_cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

/// That of the workers which have ended.
pub fn children_cpu_time() -> Duration {
    let ticks = proc_file::read("/proc/self/stat").map_or(0, |it: Stat| it.cutime + it.cstime);
    Duration::from_secs(ticks as u64) / rustix::param::clock_ticks_per_second() as u32
}

pub fn resident_bytes() -> Option<u64> {
    let pages: StatM = proc_file::read("/proc/self/statm")?;
    Some(pages.resident * rustix::param::page_size() as u64)
}

pub fn open_descriptors() -> Option<usize> {
    Some(fs::read_dir("/proc/self/fd").ok()?.count())
}

/// The kernel's memory for our BPF maps. Their sizes are fixed when they are made.
pub fn map_bytes() -> Option<u64> {
    let map = |entry: fs::DirEntry| {
        let text = fs::read_to_string(entry.path()).ok()?;
        let field = |name| text.lines().find_map(|it| it.strip_prefix(name)?.trim().parse().ok());
        field("map_id:").zip(field("memlock:"))
    };
    let maps: HashMap<u64, u64> =
        fs::read_dir("/proc/self/fdinfo").ok()?.flatten().filter_map(map).collect();
    Some(maps.values().sum())
}

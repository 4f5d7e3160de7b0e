//! Measures what a process costs.

use std::fs;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

const LOOK_INTERVAL: Duration = Duration::from_millis(20);
const MEGABYTE: f64 = 1e6;
const RESET_PEAK_MEMORY: &str = "5";

#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub wall: f64,
    /// In seconds, its children's included.
    pub cpu: f64,
    /// The peak of [`memory_now`]. A map that is also mapped into the process counts twice.
    pub memory: f64,
}

impl Cost {
    /// The cost of doing one thing and then the other.
    pub fn then(self, next: Self) -> Self {
        Self {
            wall: self.wall + next.wall,
            cpu: self.cpu + next.cpu,
            memory: self.memory.max(next.memory),
        }
    }
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub fn median_cost(costs: &[Cost]) -> Cost {
    let of = |field: fn(&Cost) -> f64| median(costs.iter().map(field).collect());
    Cost { wall: of(|cost| cost.wall), cpu: of(|cost| cost.cpu), memory: of(|cost| cost.memory) }
}

fn field(text: &str, name: &str) -> Option<f64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}

fn children(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists = threads.filter_map(|it| fs::read_to_string(it.path().join("children")).ok());
    Vec::from_iter(lists).join(" ").split_whitespace().filter_map(|it| it.parse().ok()).collect()
}

pub fn workers(pid: u32) -> impl Iterator<Item = u32> {
    children(pid).into_iter().filter(|child| {
        fs::read(format!("/proc/{child}/cmdline"))
            .is_ok_and(|it| it.starts_with(b"collector-worker"))
    })
}

pub fn status_bytes(pid: u32, name: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    field(&status, name).unwrap_or(0.0) * 1024.0
}

/// In megabytes, with its workers' heaps.
pub fn memory_now(pid: u32) -> f64 {
    own_memory(pid) + workers(pid).map(|it| status_bytes(it, "RssAnon:")).sum::<f64>() / MEGABYTE
}

/// In megabytes: what is resident, its BPF maps, and its files in memory.
pub fn own_memory(pid: u32) -> f64 {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    let held = descriptors.filter_map(|entry| {
        let target = fs::read_link(entry.path()).ok()?;
        if target.to_str()?.starts_with("/memfd:") {
            return Some(fs::metadata(entry.path()).ok()?.len() as f64);
        }
        let details = format!("/proc/{pid}/fdinfo/{}", entry.file_name().display());
        (target.to_str()? == "anon_inode:bpf-map")
            .then(|| field(&fs::read_to_string(details).ok()?, "memlock:"))?
    });
    (status_bytes(pid, "VmRSS:") + held.sum::<f64>()) / MEGABYTE
}

/// The CPU seconds of all its threads, and of its children, running or ended.
pub fn cpu_now(pid: u32) -> f64 {
    let (mut clock, mut own) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each call writes only what it is pointed to.
    unsafe {
        if libc::clock_getcpuclockid(pid as i32, &mut clock) == 0 {
            libc::clock_gettime(clock, &mut own);
        }
    }
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    let times = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(13).take(2);
    let ended = times.filter_map(|ticks| ticks.parse::<f64>().ok()).sum::<f64>()
        / rustix::param::clock_ticks_per_second() as f64;
    let running: f64 = children(pid).into_iter().map(cpu_now).sum();
    own.tv_sec as f64 + own.tv_nsec as f64 / 1e9 + ended + running
}

pub fn measure(command: &mut Command) -> Result<Cost> {
    let errors = tempfile::NamedTempFile::new()?;
    // A child's `ru_maxrss` starts from our own peak.
    fs::write("/proc/self/clear_refs", RESET_PEAK_MEMORY)?;
    let started = Instant::now();
    let child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(errors.reopen()?).spawn();
    let child =
        child.with_context(|| format!("cannot start {}", command.get_program().display()))?;
    let ended = AtomicBool::new(false);
    let (status, usage, wall, watched) = std::thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            let mut peak = 0.0_f64;
            while !ended.load(Ordering::Relaxed) {
                peak = peak.max(memory_now(child.id()));
                std::thread::sleep(LOOK_INTERVAL);
            }
            peak
        });
        let (status, usage) = wait(&child);
        let wall = started.elapsed().as_secs_f64();
        ended.store(true, Ordering::Relaxed);
        (status, usage, wall, watcher.join().unwrap_or_default())
    });
    ensure!(
        status == 0,
        "{command:?} failed:\n{}",
        fs::read_to_string(errors.path()).unwrap_or_default()
    );
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    let memory = watched.max(usage.ru_maxrss as f64 * 1024.0 / MEGABYTE);
    Ok(Cost { wall, cpu: seconds(usage.ru_utime) + seconds(usage.ru_stime), memory })
}

fn wait(child: &Child) -> (i32, libc::rusage) {
    let mut status = -1;
    // SAFETY: all zeros is a valid `rusage`, and the call writes only it and `status`.
    unsafe {
        let mut usage = std::mem::zeroed();
        libc::wait4(child.id() as i32, &mut status, 0, &mut usage);
        (status, usage)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_own_peak_memory_is_not_charged_to_a_child() {
        drop(std::hint::black_box(vec![1_u8; 300_000_000]));
        let memory = measure(&mut Command::new("true")).unwrap().memory;
        assert!(memory > 0.0 && memory < 100.0, "{memory} MB");
    }
}

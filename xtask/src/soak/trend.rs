//! Whether what a process holds levels off.

use std::fs;

use anyhow::{Result, ensure};

use crate::bench::meter::{own_memory, status_bytes, workers};

/// A worker keeps 24 MiB of DWARF beside its tables, and is replaced when it has grown by 16 MiB.
const MOST_WORKERS_KB: u64 = 64_000;

#[derive(Clone, Copy)]
pub struct Reading {
    pub memory_kb: u64,
    /// Pages of files come and go, and could hide a leak in the sum.
    pub heap_kb: u64,
    /// Apart from the rest, since a worker that is replaced could hide a leak too.
    pub workers_kb: u64,
    pub descriptors: u64,
    pub mappings: u64,
}

impl Reading {
    /// The descriptors include those of its workers.
    pub fn of(pid: u32) -> Result<Self> {
        let maps = fs::read(format!("/proc/{pid}/maps"))?;
        ensure!(!maps.is_empty(), "the server has ended");
        let heap_kb = |pid| (status_bytes(pid, "RssAnon:") / 1000.0) as u64;
        let all = Vec::from_iter(workers(pid).chain([pid]));
        let descriptors = all.iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/fd")));
        Ok(Self {
            memory_kb: (own_memory(pid) * 1000.0) as u64,
            heap_kb: heap_kb(pid),
            workers_kb: workers(pid).map(heap_kb).sum(),
            descriptors: descriptors.flatten().count() as u64,
            mappings: maps.iter().filter(|byte| **byte == b'\n').count() as u64,
        })
    }
}

/// How far the last quarter may lie above the second.
#[derive(Clone, Copy)]
enum Slack {
    Percent(u64),
    Count(u64),
    UpTo(u64),
}

pub fn judge(readings: &[Reading]) -> Vec<(bool, String)> {
    let check = |name: &str, slack: Slack, measure: fn(&Reading) -> u64| {
        let values: Vec<u64> = readings.iter().map(measure).collect();
        let (medians, peak) = (medians(&values), values.iter().max().unwrap_or(&0));
        (is_level(medians, slack), format!("{name}: medians {medians:?}, highest {peak}"))
    };
    vec![
        check("memory KB", Slack::Percent(10), |it| it.memory_kb),
        check("heap KB", Slack::Percent(10), |it| it.heap_kb),
        check("workers KB", Slack::UpTo(MOST_WORKERS_KB), |it| it.workers_kb),
        // Six outages lie between the two medians, and one lost in each must show.
        check("descriptors", Slack::Count(4), |it| it.descriptors),
        check("mappings", Slack::Count(16), |it| it.mappings),
    ]
}

/// Of each quarter but the first, in which caches fill.
fn medians(values: &[u64]) -> [u64; 3] {
    let length = values.len() / 4;
    [1, 2, 3].map(|quarter| {
        let mut part = values[quarter * length..][..length].to_vec();
        part.sort_unstable();
        part[length / 2]
    })
}

fn is_level([first, _, last]: [u64; 3], slack: Slack) -> bool {
    match slack {
        Slack::Percent(percent) => 100 * last <= (100 + percent) * first,
        Slack::Count(count) => last <= first + count,
        Slack::UpTo(most) => last <= most,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_leak_fails_and_a_warm_up_with_spikes_passes() {
        let level = |slack, value: fn(u64) -> u64| {
            is_level(medians(&Vec::from_iter((0..240).map(value))), slack)
        };
        assert!(!level(Slack::Percent(10), |time| 1000 + time));
        assert!(!level(Slack::Count(8), |time| 180 + time / 10));
        assert!(!level(Slack::UpTo(1000), |time| 10 * time));
        for slack in [Slack::Percent(10), Slack::Count(8), Slack::UpTo(1000)] {
            assert!(level(slack, |time| (20 * time).min(1000) + u64::from(time % 7 == 0) * 900));
        }
    }
}

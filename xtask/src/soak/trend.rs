//! Whether what a process holds levels off.

use std::fs;

use anyhow::{Result, ensure};

use crate::bench::meter::memory_now;

/// The last quarter may lie this share above the second, or else the measure's own slack.
const TOLERANCE: f64 = 0.1;

#[derive(Clone, Copy)]
pub struct Reading {
    pub memory_kb: u64,
    pub descriptors: u64,
    pub mappings: u64,
}

impl Reading {
    pub fn of(pid: u32) -> Result<Self> {
        let maps = fs::read(format!("/proc/{pid}/maps"))?;
        ensure!(!maps.is_empty(), "the server has ended");
        Ok(Self {
            memory_kb: (memory_now(pid) * 1000.0) as u64,
            descriptors: fs::read_dir(format!("/proc/{pid}/fd"))?.count() as u64,
            mappings: maps.iter().filter(|byte| **byte == b'\n').count() as u64,
        })
    }
}

pub fn judge(readings: &[Reading]) -> Vec<(bool, String)> {
    let check = |name: &str, slack: u64, measure: fn(&Reading) -> u64| {
        let values: Vec<u64> = readings.iter().map(measure).collect();
        let (medians, peak) = (medians(&values), values.iter().max().unwrap_or(&0));
        (is_level(medians, slack), format!("{name}: medians {medians:?}, highest {peak}"))
    };
    vec![
        check("memory KB", 0, |it| it.memory_kb),
        check("descriptors", 8, |it| it.descriptors),
        check("mappings", 16, |it| it.mappings),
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

fn is_level([first, _, last]: [u64; 3], slack: u64) -> bool {
    last <= first + slack.max((first as f64 * TOLERANCE) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_leak_fails_and_a_warm_up_with_spikes_passes() {
        let level =
            |value: fn(u64) -> u64| is_level(medians(&Vec::from_iter((0..240).map(value))), 0);
        assert!(!level(|time| 1000 + time));
        assert!(level(|time| (20 * time).min(1000) + if time % 7 == 0 { 900 } else { 0 }));
    }
}

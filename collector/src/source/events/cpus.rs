//! Lists of CPUs, as the kernel and `perf -C` write them: `0,2-5`.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Seek};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::Machine;

/// Far above any kernel's `NR_CPUS`. It bounds what a range can make us allocate.
const CPU_LIMIT: u32 = 1 << 16;
const ONLINE: &str = "sys/devices/system/cpu/online";
const NO_LIST: &str = "cannot read /sys/devices/system/cpu/online; mount sysfs";

/// Sorted, without repeats, and never empty.
pub fn parse_cpu_list(text: &str) -> Result<Vec<u32>> {
    let number = |word: &str| word.trim().parse::<u32>().ok().filter(|&cpu| cpu < CPU_LIMIT);
    let mut cpus = BTreeSet::new();
    for range in text.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        match (number(first), number(last)) {
            (Some(first), Some(last)) if first <= last => cpus.extend(first..=last),
            _ => bail!("{text:?} is not a list of CPUs; write one like 0,2-5"),
        }
    }
    Ok(cpus.into_iter().collect())
}

pub fn format_cpu_list(cpus: &[u32]) -> String {
    let ranges = cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    ranges.collect::<Vec<_>>().join(",")
}

impl Machine {
    pub fn online_cpus(&self) -> Result<Vec<u32>> {
        parse_cpu_list(&self.read(ONLINE).context(NO_LIST)?)
    }
}

pub fn online_cpus() -> Result<Vec<u32>> {
    Machine::this().online_cpus()
}

/// For looking often: opening the list takes longer than reading it.
pub(crate) struct OnlineCpus(File);

impl OnlineCpus {
    pub fn open() -> Result<Self> {
        Ok(Self(File::open(Path::new("/").join(ONLINE)).context(NO_LIST)?))
    }

    pub fn list(&self) -> Result<Vec<u32>> {
        (&self.0).rewind()?;
        parse_cpu_list(&io::read_to_string(&self.0)?)
    }
}

/// The CPUs that `-C LIST` names, all of which must be online.
pub fn select_cpus(list: &str) -> Result<Vec<u32>> {
    let online = online_cpus()?;
    if list == "all" {
        return Ok(online);
    }
    let cpus = parse_cpu_list(list)?;
    let absent: Vec<_> = cpus.iter().copied().filter(|cpu| !online.contains(cpu)).collect();
    ensure!(
        absent.is_empty(),
        "CPU {} is offline or does not exist; choose from {}",
        format_cpu_list(&absent),
        format_cpu_list(&online)
    );
    Ok(cpus)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_normalized() {
        let cpus = parse_cpu_list("7,0-2,2,4-5").unwrap();
        assert_eq!(cpus, [0, 1, 2, 4, 5, 7]);
        assert_eq!(format_cpu_list(&cpus), "0-2,4-5,7");
    }

    #[test]
    fn bad_lists_are_refused() {
        for text in ["", "a", "1,", "-1", "3-1", "1-2-3", "0-4294967295", "1.5"] {
            assert!(parse_cpu_list(text).is_err(), "{text}");
        }
        let error = select_cpus("0,60000-60001").unwrap_err().to_string();
        assert!(error.starts_with("CPU 60000-60001 is offline"), "{error}");
    }
}

//! What the host of a virtual machine takes from it.

use std::fs;

/// The time of all CPUs since boot, in seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CpuTimes {
    /// For which they had work.
    pub wanted: f64,
    /// The part of that for which a hypervisor kept them waiting.
    pub stolen: f64,
}

impl CpuTimes {
    pub fn now() -> Self {
        const TICKS_A_SECOND: f64 = 100.0;
        let stat = fs::read_to_string("/proc/stat").unwrap();
        let mut numbers = stat.split_whitespace().skip(1).map(|it| it.parse::<f64>().unwrap());
        let [user, nice, system, _idle, _io_wait, irq, soft_irq, stolen] =
            std::array::from_fn(|_| numbers.next().unwrap() / TICKS_A_SECOND);
        Self { wanted: user + nice + system + irq + soft_irq + stolen, stolen }
    }

    pub fn since(self, earlier: Self) -> Self {
        Self { wanted: self.wanted - earlier.wanted, stolen: self.stolen - earlier.stolen }
    }
}

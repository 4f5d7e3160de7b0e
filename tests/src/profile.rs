use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

/// A `.json` profile. Fields that few tests need are in `other`.
#[derive(Debug, Deserialize)]
pub struct Profile {
    pub events: Vec<Event>,
    pub stacks: Vec<Stack>,
    #[serde(flatten)]
    pub other: BTreeMap<String, Value>,
}

#[derive(Debug, Deserialize)]
pub struct Event {
    pub name: String,
    pub precise: bool,
    pub samples: u64,
    pub period: u64,
    pub outside_top_frame: Option<u64>,
    pub verdicts: BTreeMap<String, u64>,
    pub lost: BTreeMap<String, u64>,
    #[serde(flatten)]
    pub other: BTreeMap<String, Value>,
}

#[derive(Debug, Deserialize)]
pub struct Stack {
    pub event: String,
    pub pid: i64,
    pub comm: String,
    pub samples: u64,
    pub period: u64,
    pub verdict: String,
    pub skid: Option<String>,
    pub unwind: Option<String>,
    pub stack: Vec<Frame>,
    #[serde(flatten)]
    pub other: BTreeMap<String, Value>,
}

#[derive(Debug, Deserialize)]
pub struct Frame {
    pub address: String,
    pub function: String,
    pub module: Option<String>,
    #[serde(flatten)]
    pub other: BTreeMap<String, Value>,
}

impl Profile {
    pub fn read(path: &Path) -> Self {
        serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
    }

    pub fn samples(&self, wanted: impl Fn(&Stack) -> bool) -> u64 {
        self.stacks.iter().filter(|stack| wanted(stack)).map(|stack| stack.samples).sum()
    }

    /// The percentage of all samples whose stack is `wanted`.
    pub fn percent(&self, wanted: impl Fn(&Stack) -> bool) -> f64 {
        self.percent_of(|_| true, wanted)
    }

    /// The percentage of the samples in `group` whose stack is `wanted`.
    pub fn percent_of(
        &self,
        group: impl Fn(&Stack) -> bool,
        wanted: impl Fn(&Stack) -> bool,
    ) -> f64 {
        let total = self.samples(&group);
        assert!(total > 0, "no such samples in {:?}", self.events);
        100.0 * self.samples(|stack| group(stack) && wanted(stack)) as f64 / total as f64
    }
}

impl Stack {
    /// Leaf first.
    pub fn functions(&self) -> Vec<&str> {
        self.stack.iter().map(|frame| frame.function.as_str()).collect()
    }

    pub fn has(&self, function: &str) -> bool {
        self.stack.iter().any(|frame| frame.function == function)
    }

    /// Whether each of these functions directly calls the next, somewhere in the stack.
    pub fn has_path(&self, outermost_first: &[&str]) -> bool {
        self.functions()
            .windows(outermost_first.len())
            .any(|window| window.iter().rev().eq(outermost_first))
    }
}

impl Frame {
    pub fn address(&self) -> u64 {
        u64::from_str_radix(self.address.trim_start_matches("0x"), 16).unwrap()
    }

    pub fn is_kernel(&self) -> bool {
        self.address() >> 63 == 1
    }
}

impl Event {
    pub fn counter(&self, name: &str) -> u64 {
        self.other["counters"][name].as_u64().unwrap()
    }
}

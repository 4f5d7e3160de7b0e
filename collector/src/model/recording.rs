//! Samples as a source yields them.

use std::hash::Hash;
use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::chains::{ChainId, Chains};
use super::script::Scripts;
use crate::model::{
    Address, DataAccess, DataWeight, Event, MappingId, Sample, Task, Timeline, Weight,
};
use crate::{IndexMap, IndexSet};

/// Distinct data accesses beyond this many are counted as `data_addresses_dropped`.
const MAX_DATA_ACCESSES: usize = 1 << 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId(u32);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Architecture {
    #[default]
    X86_64,
    PowerPc,
    Other,
    Arm64,
}

/// What was profiled, and when.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Origin {
    /// A phrase for the report's heading: `whole machine`, `pid 7`, a command line.
    pub target: String,
    pub started: Option<SystemTime>,
    pub duration: Duration,
    /// The target was a command, and it ended by itself: the profile holds all of its work.
    pub ran_to_end: bool,
    /// CPU time and off-CPU time were recorded to be shown as one profile.
    pub is_wall: bool,
}

impl Origin {
    /// The time covered, on the timeline's clock: nanoseconds since 1970, or else since the start.
    pub(crate) fn span(&self) -> Range<u64> {
        let nanos = |time: Duration| u64::try_from(time.as_nanos()).unwrap_or(u64::MAX);
        let start = self.started.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let start = start.map_or(0, nanos);
        start..start.saturating_add(nanos(self.duration))
    }
}

/// Distinct samples and the tables that they refer to. `M` is a mapping, with the way to its file.
pub struct Recording<M> {
    pub origin: Origin,
    pub architecture: Architecture,
    pub events: Vec<Event>,
    pub samples: IndexMap<Sample, Weight>,
    pub accesses: IndexMap<DataAccess, DataWeight>,
    /// Sentences that the reader of the report should see.
    pub notices: Vec<String>,
    /// Its items are indexes into `samples`.
    pub(crate) timeline: Timeline,
    pub(crate) chains: Chains,
    pub(crate) scripts: Scripts,
    mappings: IndexSet<M>,
    tasks: IndexSet<Task>,
}

impl<M> Default for Recording<M> {
    fn default() -> Self {
        Self {
            origin: Origin::default(),
            architecture: Architecture::default(),
            events: Vec::new(),
            samples: IndexMap::default(),
            accesses: IndexMap::default(),
            notices: Vec::new(),
            timeline: Timeline::default(),
            mappings: IndexSet::default(),
            chains: Chains::default(),
            scripts: Scripts::default(),
            tasks: IndexSet::default(),
        }
    }
}

impl<M: Clone + Eq + Hash> Recording<M> {
    /// Returns the sample's index in `samples`.
    pub fn add(&mut self, sample: Sample, weight: Weight) -> usize {
        let entry = self.samples.entry(sample);
        let index = entry.index();
        *entry.or_default() += weight;
        index
    }

    /// Returns the samples for whose address there was no room.
    pub fn add_access(&mut self, access: DataAccess, seen: DataWeight) -> u64 {
        if let Some(known) = self.accesses.get_mut(&access) {
            known.weight += seen.weight;
        } else if self.accesses.len() < MAX_DATA_ACCESSES {
            self.accesses.insert(access, seen);
        } else {
            return seen.weight.samples;
        }
        0
    }

    pub fn intern_mapping(&mut self, mapping: &M) -> MappingId {
        let known = self.mappings.get_index_of(mapping);
        MappingId::of_index(known.unwrap_or_else(|| self.mappings.insert_full(mapping.clone()).0))
    }

    pub fn intern_chain(&mut self, chain: &[Address]) -> ChainId {
        self.chains.intern(chain)
    }

    pub fn intern_task(&mut self, task: Task) -> TaskId {
        TaskId(self.tasks.insert_full(task).0 as u32)
    }

    pub fn mapping(&self, id: MappingId) -> &M {
        &self.mappings[id.index()]
    }

    pub fn mappings(&self) -> impl Iterator<Item = (MappingId, &M)> {
        (0..).map(MappingId::of_index).zip(&self.mappings)
    }

    pub fn chain(&self, id: ChainId) -> Vec<Address> {
        self.chains.get(id).collect()
    }

    pub fn task(&self, id: TaskId) -> &Task {
        &self.tasks[id.0 as usize]
    }
}

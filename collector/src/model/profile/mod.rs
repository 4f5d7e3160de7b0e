//! The merged result: samples that are judged and named, and that no longer need their binaries.

mod filter;
mod interpreter;
mod merge;
mod spans;
mod tables;
mod wall;

pub use filter::{Filter, names_function};
pub(super) use tables::file_name;
pub use tables::{Chain, Frame, FrameKind, Id, Mapping, Table, Tables};

use crate::IndexMap;
use crate::model::{
    Access, Event, MemoryClass, Origin, RepairEvidence, SkidKind, Task, Timeline, Unchecked,
    UnwindEnd, Verdict, Wait, Weight,
};

/// The PID of samples whose source names no process. As a signed number it is perf's -1.
pub const NO_PID: u32 = u32::MAX;

#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub origin: Origin,
    pub events: Vec<Event>,
    pub notices: Vec<String>,
    pub entries: IndexMap<Entry, Weight>,
    pub accesses: IndexMap<Access, Weight>,
    pub tables: Tables,
    /// Its items are indexes into `entries`.
    pub(crate) timeline: Timeline,
}

/// Samples that agree in all that is known of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Entry {
    /// An index into [`Profile::events`].
    pub event: u16,
    pub task: Id<Task>,
    /// The sample IP over the callers that we hold to be true.
    pub repaired: Stack,
    /// The chain as it was captured; the sample IP alone where there is none.
    pub interrupt: Stack,
    pub exact: bool,
    pub verdict: Verdict,
    pub skid: Option<SkidKind>,
    pub evidence: Option<RepairEvidence>,
    pub unwind: Option<UnwindEnd>,
    pub memory: Option<MemoryClass>,
    /// For off-CPU time.
    pub wait: Option<Wait>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stack {
    pub leaf: Id<Frame>,
    pub callers: Id<Chain>,
}

/// Which stack to show for a sample.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum View {
    /// The stack at the event, as far as evidence gives it.
    #[default]
    Repaired,
    /// The interrupt's stack, taken whole.
    Interrupt,
    /// The sample IP in place of the interrupt's top frame, as other tools show it.
    Spliced,
}

impl View {
    pub(crate) const ALL: [Self; 3] = [Self::Repaired, Self::Interrupt, Self::Spliced];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Repaired => "repaired",
            Self::Interrupt => "interrupt",
            Self::Spliced => "spliced",
        }
    }
}

impl Entry {
    /// Samples of which only the stack is known, as other tools' files give them.
    pub fn unchecked(event: u16, task: Id<Task>, stack: Stack) -> Self {
        Self {
            event,
            task,
            repaired: stack,
            interrupt: stack,
            exact: false,
            verdict: Verdict::Unchecked(Unchecked::NotPrecise),
            skid: None,
            evidence: None,
            unwind: None,
            memory: None,
            wait: None,
        }
    }

    pub fn stack(&self, view: View) -> Stack {
        match view {
            View::Repaired => self.repaired,
            View::Interrupt => self.interrupt,
            View::Spliced => Stack { leaf: self.repaired.leaf, callers: self.interrupt.callers },
        }
    }
}

impl Profile {
    /// Returns the entry's index in `entries`.
    pub fn add(&mut self, entry: Entry, weight: Weight) -> usize {
        let slot = self.entries.entry(entry);
        let index = slot.index();
        *slot.or_default() += weight;
        index
    }

    pub fn entries_of(&self, event: u16) -> impl Iterator<Item = (&Entry, Weight)> {
        let of_event = self.entries.iter().filter(move |(entry, _)| entry.event == event);
        of_event.map(|(entry, weight)| (entry, *weight))
    }

    pub fn task(&self, entry: &Entry) -> &Task {
        &self.tables.tasks[entry.task]
    }

    pub fn is_idle(&self, entry: &Entry) -> bool {
        self.task(entry).pid == 0
    }

    pub fn samples(&self) -> u64 {
        self.entries.values().fold(0, |sum, weight| sum.saturating_add(weight.samples))
    }

    /// Roughly the bytes of memory that it holds.
    pub fn approximate_size(&self) -> usize {
        self.entries.capacity() * tables::slot_size::<(Entry, Weight)>()
            + self.accesses.capacity() * tables::slot_size::<(Access, Weight)>()
            + self.timeline.approximate_size()
            + self.tables.approximate_size()
    }
}

//! Samples, stacks and profiles as plain values. Nothing here does I/O.
//!
//! A source yields a [`Recording`] of addresses. Judged and named, it becomes a [`Profile`].

mod address;
mod analysis;
mod chains;
mod event;
mod profile;
mod recording;
mod sample;
mod script;
mod symbol;
mod timeline;
mod verdict;
mod wait;
mod wait_calls;
mod wait_places;
mod wait_reason;

pub use address::{Address, MappingId, ModuleKind, RawAddress};
pub use analysis::*;
pub use chains::ChainId;
pub use collector_common::unwind::UnwindEnd;
pub use event::{Event, Sampling, Unit};
pub use profile::*;
pub use recording::{Architecture, Origin, Recording, TaskId};
pub use sample::{
    ChainMethod, Container, DataAccess, DataWeight, Evidence, MemoryClass, Sample, Task, Weight,
};
pub(crate) use script::{ANONYMOUS, Scripts};
pub use script::{HostedFrame, Language, ScriptStack};
pub use symbol::{Line, Symbol};
pub(crate) use timeline::{Cell, Timeline};
pub use verdict::{Judgement, RepairEvidence, SkidKind, StackFrame, Unchecked, Verdict};
pub use wait::{Wait, WaitRole, WaitState, Waker};
pub(crate) use wait_calls::{Calls, Ending};
pub(crate) use wait_places::{Place, Thread, Waited};
pub(crate) use wait_reason::Reason;

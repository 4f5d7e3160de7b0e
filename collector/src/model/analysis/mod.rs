//! What a profile adds up to: totals, shares, call trees and differences.

mod diff;
mod event_pairs;
mod functions;
mod gate;
mod groups;
mod memory;
mod newcomer;
mod paths;
mod rows;
mod shares;
mod timing;
mod totals;
mod tracer;
mod unfold;

pub(crate) use diff::WHOLE_ERRORS;
pub use diff::{Change, Comparison, FunctionChange};
pub use event_pairs::matching_events;
pub(crate) use event_pairs::{Measure, one_sided_events};
pub use functions::{Function, FunctionId, FunctionKind, Functions};
pub(crate) use gate::{Doubt, Finding, Gate, Outcome};
pub use groups::{Group, Grouper};
pub use memory::{Access, CacheLine, DataSource, Level, MemoryViews, scale_to_accesses};
pub use paths::{Branch, Path, Paths, Selection, Step, Tally};
pub(crate) use rows::{Rows, Source, Trust};
pub use shares::{Share, Shares};
pub(crate) use timing::{Basis, NoTime, Timing};
pub use totals::{Totals, percent};

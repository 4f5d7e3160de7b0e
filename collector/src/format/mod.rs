//! Data formats, read and written: a folder or a file each.

mod budget;
pub mod firefox;
pub mod folded;
pub mod json;
mod options;
mod perf_script;
pub mod pprof;
pub(crate) mod push;
pub mod speedscope;
pub mod stored;
mod threads;

pub use options::Options;

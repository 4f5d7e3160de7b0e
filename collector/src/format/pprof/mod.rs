//! pprof, which is also the saved format: see `docs/formats.md`.

mod columns;
pub(super) mod extension;
mod foreign;
pub(super) mod message;
mod read;
mod saved;
mod size;
mod strings;
mod times;
mod write;

pub(super) use read::read_within;
pub use read::{is_pprof, read};
pub use write::write;
pub(crate) use write::{Dialect, write_as};

/// Raised when an older reader would misread the extension. Adding a field is no such change.
const VERSION: u32 = 1;
/// Far more than any recording has. Each one costs a pass over the samples.
const MAX_EVENTS: usize = 4096;

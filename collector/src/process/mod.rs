//! Which file was mapped where, and when.

mod address_space;
mod history;
mod mapping;
mod procfs;
mod tracker;

pub use address_space::AddressSpace;
pub use history::Processes;
pub use mapping::Mapping;
pub use procfs::{MapsLine, Procfs};
pub use tracker::{Change, TaskEvent, Tracker};

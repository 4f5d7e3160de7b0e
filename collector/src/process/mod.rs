//! Which file was mapped where, and when.

mod address_space;
mod history;
mod mapping;

pub use address_space::AddressSpace;
pub use history::Processes;
pub use mapping::Mapping;

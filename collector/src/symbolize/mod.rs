//! Names for addresses, from blazesym and from what it cannot read.

mod batch;
mod confine;
mod demangle;
mod dwarf;
mod dwarf_file;
mod texts;
mod variable;

use std::sync::Arc;

pub use demangle::demangle;

use crate::module::Module;
use crate::process::Mapping;

/// A function and a place in it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Line {
    /// Demangled; not safe to print as it is.
    pub function: Arc<str>,
    pub file: Option<Arc<str>>,
    pub line: Option<u32>,
}

/// What is known of one address.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Symbol {
    /// The physical function. With no name it is `module+0xoffset` of the function's start.
    pub outer: Line,
    /// The functions inlined at the address, innermost first.
    pub inlined: Vec<Line>,
    /// A finer name than the module's path: the kernel module or `[bpf]` for a kernel address.
    pub module: Option<Arc<str>>,
    /// Set when there is no name: a phrase with the cause and what to install or pass.
    pub unknown: Option<Arc<str>>,
}

/// Holds little between calls, so one can serve for weeks.
#[derive(Default)]
pub struct Symbolizer {
    dwarf: dwarf::Dwarf,
}

impl Symbolizer {
    /// One symbol for each file offset. Return addresses arrive already moved one byte back.
    /// The module's tables are read for each call and then dropped, so ask for all at once.
    pub fn symbolize(&mut self, module: &Module, file_offsets: &[u64]) -> Vec<Symbol> {
        let texts = texts::Texts::default();
        batch::Batch { module, offsets: file_offsets, dwarf: &mut self.dwarf, texts }.name()
    }

    /// The variable that holds `address`, and the offset into it. `near` are the recording's
    /// mappings, since `.bss` lies in anonymous memory after its file.
    pub fn variable(&mut self, address: u64, near: &[&Mapping]) -> Option<(Arc<str>, u64)> {
        variable::variable(address, near)
    }
}

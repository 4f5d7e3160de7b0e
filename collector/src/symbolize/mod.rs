//! Names for addresses, from blazesym and from what it cannot read.

use std::sync::Arc;

use crate::module::Module;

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

#[derive(Default)]
pub struct Symbolizer {}

impl Symbolizer {
    /// One symbol for each file offset. Return addresses arrive already moved one byte back.
    pub fn symbolize(&mut self, module: &Module, file_offsets: &[u64]) -> Vec<Symbol> {
        let unnamed = |offset: &u64| {
            let start = module.function_at(*offset).map_or(*offset, |bounds| bounds.start);
            let outer = Line {
                function: module
                    .raw_symbol_name(*offset)
                    .unwrap_or_else(|| format!("{}+{start:#x}", module.path))
                    .into(),
                ..Line::default()
            };
            Symbol { outer, ..Symbol::default() }
        };
        file_offsets.iter().map(unnamed).collect() // SKELETON
    }

    /// The variable that holds `address`, and the offset into it. `near` are the recording's
    /// mappings, since `.bss` lies in anonymous memory after its file.
    pub fn variable(
        &mut self,
        _address: u64,
        _near: &[&crate::process::Mapping],
    ) -> Option<(Arc<str>, u64)> {
        None // SKELETON
    }
}

//! Names for addresses: functions from the tables in `files`, lines and inlined calls from DWARF.

mod batch;
mod demangle;
mod dwarf;
mod kept_names;
mod memo;
mod texts;
mod variable;
mod worker;

use std::sync::Arc;
use std::time::Duration;

pub use demangle::demangle;

use self::kept_names::KeptNames;
use crate::files::{Module, Source};
use crate::model::ModuleKind;
use crate::process::Mapping;
pub use crate::released::in_symbolize::*;

/// How long a server keeps the tables of a file in which no address has been new.
const KEEP_IDLE: Duration = Duration::from_secs(300);

/// Holds little between calls, so one can serve for weeks. It reads DWARF in a worker process,
/// which starts when it is first needed and ends when this is dropped.
#[derive(Default)]
pub struct Symbolizer {
    dwarf: dwarf::Dwarf,
    memory: Option<(memo::Memo, KeptNames)>,
}

impl Symbolizer {
    /// One that keeps a bounded number of the symbols that it has found, and of the tables behind them.
    pub fn remembering() -> Self {
        Self { dwarf: dwarf::Dwarf::keeping(), memory: Some((memo::Memo::new(), KeptNames::new())) }
    }

    /// An address in the kernel or in JIT code may come to mean another function.
    pub fn remembers(module: &Module) -> bool {
        matches!(module.kind, ModuleKind::File | ModuleKind::Vdso)
    }

    /// One symbol for each file offset. Return addresses arrive already moved one byte back.
    /// The module's tables may be read again for each call, so ask for all at once.
    pub fn symbolize(&mut self, module: &Module, file_offsets: &[u64]) -> Vec<Symbol> {
        let mut name = |offsets: &[u64]| {
            let texts = texts::Texts::default();
            batch::Batch { module, offsets, dwarf: &mut self.dwarf, texts }.name()
        };
        let (Some((memo, kept)), Source::Elf(file)) = (&mut self.memory, module.source()) else {
            return name(file_offsets);
        };
        memo.symbols(module, file_offsets, |offsets| {
            let names = file.contents.is_intact().then(|| file.names());
            let symbols = name(offsets);
            names.into_iter().for_each(|names| kept.keep(module.id(), names));
            symbols
        })
    }

    /// Gives back the memory that is not worth keeping until the next call.
    pub(crate) fn rest(&mut self) {
        self.dwarf.rest();
        self.memory.iter_mut().for_each(|(_, kept)| kept.forget_idle());
    }

    /// That of the workers which are still running.
    pub(crate) fn workers_cpu_time(&self) -> Duration {
        self.dwarf.workers_cpu_time()
    }

    /// The variable that holds `address`, and the offset into it. `near` are the recording's
    /// mappings, since `.bss` lies in anonymous memory after its file.
    pub fn variable(&mut self, address: u64, near: &[&Mapping]) -> Option<(Arc<str>, u64)> {
        variable::variable(address, near)
    }
}

//! Unwind rows from Go's table, and the runtime's functions that it describes only in part.

use std::ops::Range;

use super::{GoFunction, GoTable};
use crate::arch::{GoCode, GoRole, InstructionSet, Row};
use crate::elf::Binary;

const SP_TABLE: usize = 3;
// `FuncFlag` in `internal/abi`.
const TOP_FRAME: usize = 1;
const WRITES_SP: usize = 2;
/// The runtime comes first in the table, after a few internal packages.
const RUNTIME_FUNCTIONS: usize = 1 << 13;

impl GoTable<&Binary> {
    pub(in crate::elf) fn text(&self) -> Range<u64> {
        let start = self.entry(0).unwrap_or(0);
        start..self.entry(self.layout.count).unwrap_or(0).max(start)
    }

    /// Where the first function after `address` starts.
    pub(in crate::elf) fn next_function(&self, address: u64) -> u64 {
        let next = self.index_at(address).and_then(|index| self.entry(index + 1));
        next.filter(|next| *next > address).unwrap_or(u64::MAX)
    }

    /// Appends the rows of the function at the start of `wanted`, and returns where they end.
    pub(in crate::elf) fn append_rows(
        &self,
        isa: &dyn InstructionSet,
        wanted: Range<u64>,
        rows: &mut Vec<Row>,
    ) -> Option<u64> {
        let function = self.function_at(wanted.start)?;
        let Range { start: address, end } = function.addresses;
        let runs = self.pc_values(&function, SP_TABLE).map(|(run, depth)| (run.start, depth));
        let depths: Vec<_> =
            runs.take_while(|(start, _)| *start < end).take((end - address) as usize).collect();
        depths.first()?;
        let code = GoCode {
            address,
            code: self.code_of(&function)?,
            depths: &depths,
            role: self.role(isa, &function),
        };
        let found = isa.rows_from_go(&code).into_iter().take_while(|row| row.start < wanted.end);
        rows.extend(found.map(|row| Row { start: row.start.max(wanted.start), ..row }));
        Some(end.min(wanted.end))
    }

    fn code_of(&self, function: &GoFunction) -> Option<&[u8]> {
        let Range { start, end } = function.addresses;
        self.binary.bytes_at(start)?.get(..(end - start) as usize)
    }

    fn role(&self, isa: &dyn InstructionSet, function: &GoFunction) -> GoRole {
        let flags = self.u32_at(function.record + 4 * (self.fixed_fields() - 1)).unwrap_or(0) >> 8;
        match function.name.strip_prefix(b"runtime.").unwrap_or_default() {
            // A new thread starts in the middle of `clone`, and `gogo` never returns.
            b"mcall" | b"clone" => GoRole::Leaves,
            _ if function.name == b"gogo" => GoRole::Leaves,
            b"schedule" => GoRole::Schedules,
            b"asyncPreempt" | b"sigpanic0" => GoRole::Injected,
            b"sigpanic" => GoRole::Panics,
            b"asmcgocall" if flags & WRITES_SP != 0 => GoRole::CallsC,
            b"morestack" | b"systemstack" => self
                .binary
                .go_thread_field
                .get_or_init(|| self.current_goroutine(isa))
                .map_or(GoRole::Leaves, GoRole::SavesPlace),
            // Go's own tracebacks stop here, and start again from the signal's context.
            b"sigtramp" => GoRole::Ordinary,
            b"goexit" | b"mstart" | b"rt0_go" => GoRole::Outermost,
            _ if flags & TOP_FRAME != 0 => GoRole::Outermost,
            _ if function.addresses.start == self.binary.headers.entry => GoRole::Outermost,
            _ if flags & WRITES_SP != 0 => GoRole::Switches,
            _ => GoRole::Ordinary,
        }
    }

    fn current_goroutine(&self, isa: &dyn InstructionSet) -> Option<i32> {
        let functions =
            (0..self.layout.count.min(RUNTIME_FUNCTIONS)).filter_map(|at| self.function(at));
        let mut named = functions.filter(|function| function.name == b"runtime.systemstack");
        named.find_map(|function| isa.go_current_goroutine(self.code_of(&function)?))
    }
}

//! Recognises CPython in a file, by the symbols that even a stripped one exports.

use std::ops::Range;
use std::sync::Arc;

use collector_common::python::{Interpreter, Layout};

use super::layouts;
use crate::arch::{Control, Destination};
use crate::elf::{Binary, SymbolKind, SymbolSource, SymbolTable};
use crate::files::Module;
use crate::process::Mapping;

const LOOP: &str = "_PyEval_EvalFrameDefault";
/// Its name before 3.6.
const OLD_LOOP: &str = "PyEval_EvalFrameEx";
/// Real loops have two or three parts, of under 200 KiB in all.
const MAX_PARTS: usize = 8;
const MAX_PART_BYTES: u64 = 1 << 20;
/// In `PY_VERSION_HEX`. Structures may change up to the first release candidate.
const RELEASE_CANDIDATE: u32 = 0xc0;

pub(crate) struct Build {
    layout: Layout,
    /// The file offset of the interpreter's loop, and the way from its address to `_PyRuntime`'s.
    entry: u64,
    to_runtime: u64,
    /// The file offsets of the loop, and of the parts that a compiler has split off.
    parts: Vec<Range<u64>>,
}

struct Symbols<'a> {
    binary: &'a Binary,
    functions: SymbolTable,
    variables: Option<SymbolTable>,
}

impl Build {
    /// `None` for a file that is not CPython, and a notice for one that we cannot read.
    pub fn recognise(module: &Module, binary: &Arc<Binary>) -> Option<Result<Self, String>> {
        let symbols = Symbols::of_python(module, binary)?;
        let version = symbols.version();
        let build = version.and_then(|version| Self::read(module, &symbols, version));
        Some(build.ok_or_else(|| {
            let name = match version.map(u32::to_be_bytes) {
                None => "A Python older than 3.9".into(),
                Some([major, minor, _, level]) if u32::from(level) < RELEASE_CANDIDATE => {
                    format!("A pre-release of Python {major}.{minor}")
                }
                Some([major, minor, ..]) => format!("This build of Python {major}.{minor}"),
            };
            let known = layouts::known_versions();
            format!(
                "{name} shows only native frames ({}): collector reads releases {known}.",
                module.path
            )
        }))
    }

    fn read(module: &Module, symbols: &Symbols, version: u32) -> Option<Self> {
        let [3, minor, ..] = version.to_be_bytes() else { return None };
        let binary = symbols.binary;
        let (start, runtime) =
            (symbols.functions.address_of(LOOP)?, symbols.variable("_PyRuntime")?);
        let layout = layouts::find(minor, binary.bytes_at(runtime).unwrap_or_default())
            .filter(|_| version & 0xff >= RELEASE_CANDIDATE)?;
        let entry = binary.offset_of(start)?;
        let parts = parts_of(module, binary, entry)?;
        Some(Self { layout, entry, to_runtime: runtime.wrapping_sub(start), parts })
    }

    /// `None` unless this mapping of the file holds the start of the loop.
    pub fn loaded_at(&self, mapping: &Mapping) -> Option<Interpreter> {
        let start = self.entry.wrapping_sub(mapping.offset).wrapping_add(mapping.start);
        let runtime = start.wrapping_add(self.to_runtime);
        mapping.contains(start).then_some(Interpreter { runtime, layout: self.layout })
    }

    pub fn is_loop(&self, file_offset: u64) -> bool {
        self.parts.iter().any(|part| part.contains(&file_offset))
    }

    /// Whether one call of the loop runs a function and the Python functions that it calls.
    pub fn calls_inline(&self) -> bool {
        self.layout.minor >= 11
    }
}

impl<'a> Symbols<'a> {
    /// Reads no symbols of other files, and not even the names of other libraries' symbols.
    fn of_python(module: &Module, binary: &'a Arc<Binary>) -> Option<Self> {
        let is_named = module.path.rsplit('/').next()?.contains("python");
        let mentions_loop = |section| {
            let names = binary.section_bytes(section).unwrap_or_default();
            memchr::memmem::find(names, b"PyEval_EvalFrame").is_some()
        };
        let source = match binary.instruction_set().is_some() && (is_named || binary.is_program()) {
            true if mentions_loop(".dynstr") => SymbolSource::Exported,
            true if is_named && mentions_loop(".strtab") => SymbolSource::Full,
            _ => return None,
        };
        let functions = SymbolTable::read(binary, source, SymbolKind::Code)?;
        functions.address_of(LOOP).or_else(|| functions.address_of(OLD_LOOP))?;
        let variables = SymbolTable::read(binary, source, SymbolKind::Data);
        Some(Self { binary, functions, variables })
    }

    fn variable(&self, name: &str) -> Option<u64> {
        self.variables.as_ref()?.address_of(name)
    }

    /// As `PY_VERSION_HEX`. Before 3.11 we go by functions that were new in a version.
    fn version(&self) -> Option<u32> {
        if let Some(address) = self.variable("Py_Version") {
            return Some(u32::from_le_bytes(*self.binary.bytes_at(address)?.first_chunk()?));
        }
        let firsts = [("Py_NewRef", 0x030a_00f0), ("PyFrame_GetBack", 0x0309_00f0)];
        firsts.iter().find(|(name, _)| self.functions.address_of(name).is_some()).map(|it| it.1)
    }
}

/// A split-off part has no exported name, but unlike a function it is branched to, or jumped into.
fn parts_of(module: &Module, binary: &Binary, entry: u64) -> Option<Vec<Range<u64>>> {
    let (isa, mut parts) = (binary.instruction_set()?, vec![module.function_at(entry)?]);
    let mut done = 0;
    while let Some(part) = parts.get(done).cloned() {
        done += 1;
        let address = binary.address_of(part.start)?;
        let length = (part.end - part.start).min(MAX_PART_BYTES) as usize;
        for instruction in isa.decode(binary.bytes_at(address)?.get(..length)?, address) {
            let (target, is_branch) = match instruction.control {
                Control::Branch(target) => (target, true),
                Control::Jump(Destination::Direct(target)) => (target, false),
                _ => continue,
            };
            let is_new = |offset: &u64| !parts.iter().any(|part| part.contains(offset));
            let Some(offset) = binary.offset_of(target).filter(is_new) else { continue };
            let found = module.function_at(offset).filter(|it| is_branch || it.start != offset);
            parts.extend(found.filter(|_| parts.len() < MAX_PARTS));
        }
    }
    Some(parts)
}

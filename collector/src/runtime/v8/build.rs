//! Recognises V8 in a file, by the constants that it exports for debuggers.

use std::ops::Range;
use std::sync::Arc;

use collector_common::v8::Layout;

use super::fields::{self, Fields, VERSIONS};
use crate::HashMap;
use crate::elf::{Binary, SymbolKind, SymbolSource, SymbolTable};
use crate::files::Module;
use crate::model::ModuleKind;
use crate::process::Mapping;

const PREFIX: &str = "v8dbg_";
const VERSION: [&str; 2] = ["_ZN2v88internal7Version6major_E", "_ZN2v88internal7Version6minor_E"];
const BYTECODE_SIZES: &str = "_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE";
/// For each of three widths of operands, at most one byte for each bytecode.
const MAX_SIZES: u64 = 3 * 256;
/// They take 1.5 to 2.5 MiB.
const BUILTIN_BYTES: Range<u64> = 1 << 20..8 << 20;
/// Up to a page before them and one after.
const PADDING: u64 = 8192;
const HEAP_PAGE: u64 = 256 << 10;

pub(crate) struct Build {
    pub layout: Layout,
    pub(super) fields: Fields,
    /// Empty in a stripped build of Node 24 or later.
    pub(super) bytecode_sizes: Box<[u8]>,
    /// File offsets.
    builtins: Range<u64>,
    content_id: u64,
}

impl Build {
    /// `None` for a file that is not V8, and a notice for one that we cannot read.
    pub fn recognise(module: &Module, binary: &Arc<Binary>) -> Option<Result<Self, String>> {
        let is_named = module.path.rsplit('/').next()?.contains("node");
        (binary.instruction_set().is_some() && (is_named || binary.is_program())).then_some(())?;
        memchr::memmem::find(binary.section_bytes(".dynstr")?, PREFIX.as_bytes())?;
        let variables = SymbolTable::read(binary, SymbolSource::Exported, SymbolKind::Data)?;
        let int = |address| Some(u32::from_le_bytes(*binary.bytes_at(address)?.first_chunk()?));
        let constants: HashMap<&[u8], u32> = (variables.iter())
            .filter_map(|it| {
                Some((it.name.strip_prefix(PREFIX.as_bytes())?, int(it.addresses.start)?))
            })
            .collect();
        // A program that is linked with V8 may name its constants, and not hold them.
        (!constants.is_empty()).then_some(())?;
        let [major, minor] = VERSION.map(|name| variables.address_of(name).and_then(int));
        let version = major.zip(minor);
        let build = version.filter(|_| binary.is_x86_64()).and_then(|version| {
            let (layout, fields) = fields::find(version, &constants)?;
            let bytecode_sizes = bytecode_sizes(binary, &variables).or_else(|| {
                let all = SymbolTable::read(binary, SymbolSource::Full, SymbolKind::Data)?;
                bytecode_sizes(binary, &all)
            });
            Some(Self {
                layout,
                fields,
                bytecode_sizes: bytecode_sizes.unwrap_or_default(),
                builtins: builtins(binary)?,
                content_id: module.content_id(),
            })
        });
        Some(build.ok_or_else(|| {
            let version = version.map(|(major, minor)| format!(" {major}.{minor}"));
            let known = VERSIONS.map(|(node, _)| node.to_string()).join(", ");
            format!(
                "This build of V8{} shows only native frames ({}): collector reads Node {known}, on x86-64.",
                version.unwrap_or_default(),
                module.path
            )
        }))
    }

    /// Their addresses in a mapping. V8 may map them a second time, beside its generated code.
    pub fn builtins_in(&self, mapping: &Mapping) -> Option<Range<u64>> {
        if mapping.module.kind == ModuleKind::Anonymous {
            // It copies them if it cannot map the file again, as on some container file systems.
            let length = mapping.end - mapping.start;
            let is_copy = mapping.start.is_multiple_of(HEAP_PAGE)
                && length.abs_diff(self.builtins.end - self.builtins.start) < PADDING;
            return is_copy.then_some(mapping.start..mapping.end);
        }
        let start = self.builtins.start.max(mapping.offset);
        let end = self.builtins.end.min(mapping.file_offset(mapping.end));
        let address = |offset| mapping.start + (offset - mapping.offset);
        (start < end && mapping.module.content_id() == self.content_id)
            .then(|| address(start)..address(end))
    }
}

fn bytecode_sizes(binary: &Binary, variables: &SymbolTable) -> Option<Box<[u8]>> {
    let table = variables.at(variables.address_of(BYTECODE_SIZES)?)?.addresses;
    let length = Some(table.end - table.start).filter(|it| *it <= MAX_SIZES)?;
    Some(binary.bytes_at(table.start)?.get(..length as usize)?.into())
}

/// They have no exported name, but are by far the longest code without unwind information.
fn builtins(binary: &Binary) -> Option<Range<u64>> {
    let starts = binary.unwind_entry_starts();
    let widest = starts.windows(2).max_by_key(|pair| pair[1].saturating_sub(pair[0]))?;
    let start = binary.unwind_entry_at(widest[0])?.end;
    let length = widest[1].checked_sub(start).filter(|it| BUILTIN_BYTES.contains(it))?;
    let offset = binary.offset_of(start)?;
    Some(offset..offset.checked_add(length)?)
}

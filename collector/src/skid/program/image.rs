//! One module's code, with file offsets in place of addresses.

use std::ops::Range;
use std::sync::Arc;

use collector_common::unwind::Rule;

use crate::arch::{self, Control, Destination, Instruction, InstructionSet, LONGEST_INSTRUCTION};
use crate::elf::{Binary, Row};
use crate::files::Module;
use crate::model::{Architecture, ModuleKind};

/// The longest retpoline thunk, with its padding.
const MAX_THUNK: u64 = 64;

pub struct Image {
    module: Arc<Module>,
    /// `None` if its code cannot be decoded, and for the kernel, whose offsets are addresses and
    /// whose chains come from its own unwinder.
    pub binary: Option<Arc<Binary>>,
    /// `None` if its code cannot be decoded.
    isa: Option<&'static dyn InstructionSet>,
    stub_tables: Vec<(Range<u64>, u64)>,
}

impl Image {
    pub fn new(module: &Arc<Module>, architecture: Architecture) -> Self {
        let is_kernel = module.kind == ModuleKind::Kernel;
        let isa = arch::of(architecture);
        let binary = (isa.is_some() && !is_kernel).then(|| module.binary_to_unwind()).flatten();
        let binary = binary.filter(|binary| binary.architecture() == architecture);
        Self {
            module: Arc::clone(module),
            isa: isa.filter(|_| binary.is_some() || is_kernel),
            stub_tables: binary.as_ref().map(|binary| binary.stub_tables()).unwrap_or_default(),
            binary,
        }
    }

    pub fn function_at(&self, offset: u64) -> Option<Range<u64>> {
        self.module.function_at(offset).filter(|bounds| bounds.contains(&offset))
    }

    pub fn stub_at(&self, offset: u64) -> Option<Range<u64>> {
        let (table, size) = self.stub_tables.iter().find(|(table, _)| table.contains(&offset))?;
        let start = offset - (offset - table.start) % size;
        Some(start..start.saturating_add(*size))
    }

    pub fn is_in_init_section(&self, offset: u64) -> bool {
        let section = self.binary.as_deref().and_then(|binary| binary.section(".init"));
        section.is_some_and(|section| section.file.contains(&offset))
    }

    pub fn is_go(&self) -> bool {
        self.binary.as_deref().is_some_and(Binary::is_go)
    }

    pub fn name_at(&self, offset: u64) -> Option<String> {
        self.module.raw_symbol_name(offset)
    }

    /// The binary and the address of `offset`, if `.eh_frame` covers it. Rules that are derived
    /// from code are not used, since they do not track the frame pointer.
    fn described(&self, offset: u64) -> Option<(&Binary, u64)> {
        let binary = self.binary.as_ref()?;
        let address = binary.address_of(offset)?;
        binary.unwind_entry_at(address).map(|_| (&**binary, address))
    }

    pub fn rule_at(&self, offset: u64) -> Option<Rule> {
        self.described(offset).map(|(binary, address)| binary.rule_at(address))
    }

    pub fn rows(&self, offsets: Range<u64>) -> Box<[Row]> {
        self.described(offsets.start)
            .map(|(binary, _)| binary.rows_by_offset(offsets).into())
            .unwrap_or_default()
    }

    pub fn code(&self, offsets: Range<u64>) -> Vec<u8> {
        if self.isa.is_none() || offsets.is_empty() {
            return Vec::new();
        }
        let mut code = vec![0; (offsets.end - offsets.start) as usize];
        let length = self.module.code_at(offsets.start, &mut code);
        code.truncate(length);
        code
    }

    pub fn is_thunk(&self, bounds: &Range<u64>) -> bool {
        bounds.end - bounds.start <= MAX_THUNK
            && self.isa.is_some_and(|isa| isa.is_indirect_thunk(&self.code(bounds.clone())))
    }

    pub fn instruction_at(&self, offset: u64) -> Option<Instruction> {
        let code = self.code(offset..offset.saturating_add(LONGEST_INSTRUCTION as u64));
        self.isa?.decode_first(&code, offset)
    }

    /// Direct destinations become file offsets, and slots the file's own addresses.
    pub fn decode(&self, offsets: Range<u64>) -> Vec<Instruction> {
        let Some(isa) = self.isa else { return Vec::new() };
        let start = offsets.start;
        let binary = self.binary.as_deref();
        let bias =
            binary.and_then(|file| file.address_of(start)).unwrap_or(start).wrapping_sub(start);
        let locate = |target: u64| match binary {
            Some(file) if !offsets.contains(&target) => {
                file.offset_of(target.wrapping_add(bias)).unwrap_or(u64::MAX)
            }
            _ => target,
        };
        let translate = |destination| match destination {
            Destination::Direct(target) => Destination::Direct(locate(target)),
            Destination::Slot(slot) => Destination::Slot(slot.wrapping_add(bias)),
            Destination::Computed => Destination::Computed,
        };
        isa.decode(&self.code(offsets.clone()), start)
            .map(|instruction| {
                let control = match instruction.control {
                    // A retpoline calls into itself, and never comes back.
                    Control::Call(Destination::Direct(target))
                        if target > start && offsets.contains(&target) =>
                    {
                        Control::Jump(Destination::Direct(target))
                    }
                    Control::Call(destination) => Control::Call(translate(destination)),
                    Control::Jump(destination) => Control::Jump(translate(destination)),
                    Control::Branch(target) => Control::Branch(locate(target)),
                    other => other,
                };
                Instruction { control, ..instruction }
            })
            .collect()
    }
}

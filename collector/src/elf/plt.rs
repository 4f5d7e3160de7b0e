//! Which function each slot of the global offset table leads to, and so each PLT stub.

use std::ops::Range;

use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{Endianness, SymbolIndex, elf};

use super::Binary;
use super::symbols::string_at;
use crate::arch::{Relocation, StubSlot};

const SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];
const MAX_SLOTS: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlotTarget<'a> {
    Named(&'a [u8]),
    /// Chosen at load time by the function at this address, which bears the name.
    Resolver(u64),
}

#[derive(Clone, Copy)]
enum Target {
    NameAt(usize),
    Resolver(u64),
}

/// The relocated slots of a file, by address.
#[derive(Default)]
pub struct Slots(Vec<(u64, Target)>);

impl Slots {
    pub fn read(binary: &Binary) -> Self {
        let mut slots = read_slots(binary).unwrap_or_default();
        slots.sort_unstable_by_key(|(address, _)| *address);
        Self(slots)
    }

    /// In bytes.
    pub(crate) fn size(&self) -> usize {
        self.0.capacity() * size_of::<(u64, Target)>()
    }

    pub fn target<'a>(&self, binary: &'a Binary, slot: u64) -> Option<SlotTarget<'a>> {
        let position = self.0.binary_search_by_key(&slot, |(address, _)| *address).ok()?;
        Some(match self.0[position].1 {
            Target::NameAt(offset) => SlotTarget::Named(string_at(binary.bytes(), offset)),
            Target::Resolver(address) => SlotTarget::Resolver(address),
        })
    }

    /// The stub that holds `address`, and where it leads.
    pub fn stub_at<'a>(
        &self,
        binary: &'a Binary,
        address: u64,
    ) -> Option<(Range<u64>, SlotTarget<'a>)> {
        let (isa, section) = (binary.instruction_set()?, binary.plt_around(address)?);
        let table = binary.bytes_at(section.start)?;
        let in_stubs = (address - section.start).checked_sub(isa.stub_header_size(table))?;
        let size = isa.stub_size(table);
        let start = address - in_stubs % size;
        let code = binary.bytes_at(start)?.get(..size as usize)?;
        let target = isa.stub_slots(code, start).find_map(|slot| match slot {
            StubSlot::Address(slot) => self.target(binary, slot),
            StubSlot::RelocationIndex(index) => {
                let size = size_of::<elf::Rela64<Endianness>>();
                let relocation = binary.section_bytes(".rela.plt")?.get(index as usize * size..)?;
                self.target(binary, u64::from_le_bytes(*relocation.first_chunk()?))
            }
        });
        Some((start..start.saturating_add(size), target?))
    }
}

impl Binary {
    /// The addresses of the PLT section that holds `address`.
    pub fn plt_around(&self, address: u64) -> Option<Range<u64>> {
        let mut sections = SECTIONS.iter().filter_map(|name| self.section(name));
        Some(sections.find(|section| section.addresses.contains(&address))?.addresses.clone())
    }
}

fn read_slots(binary: &Binary) -> Option<Vec<(u64, Target)>> {
    let (isa, data) = (binary.instruction_set()?, binary.bytes());
    let header = elf::FileHeader64::<Endianness>::parse(data).ok()?;
    let endian = header.endian().ok()?;
    let sections = header.sections(endian, data).ok()?;
    let symbols = sections.symbols(endian, data, elf::SHT_DYNSYM).unwrap_or_default();
    let strings = sections.section(symbols.string_section()).ok().map(|s| s.sh_offset(endian));
    let slot = |relocation: &elf::Rela64<Endianness>| {
        let target = match isa.relocation(relocation.r_type(endian, false))? {
            Relocation::Symbol => {
                let symbol = symbols.symbol(SymbolIndex(relocation.r_sym(endian, false) as usize));
                Target::NameAt(strings?.checked_add(symbol.ok()?.st_name(endian).into())? as usize)
            }
            Relocation::Resolver => Target::Resolver(relocation.r_addend.get(endian) as u64),
            Relocation::Relative => return None,
        };
        Some((relocation.r_offset.get(endian), target))
    };
    let loaded = sections.iter().filter(|s| s.sh_flags(endian) & u64::from(elf::SHF_ALLOC) != 0);
    let relocations = loaded.filter_map(|s| s.rela(endian, data).ok()?).flat_map(|(all, _)| all);
    Some(relocations.take(16 * MAX_SLOTS).filter_map(slot).take(MAX_SLOTS).collect())
}

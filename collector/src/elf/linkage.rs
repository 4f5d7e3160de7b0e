//! Where calls between modules go: GOT slots, PLT stubs and exported functions.

use std::ops::Range;

use object::elf::{self, Rela64, Sym64};
use object::{LittleEndian as LE, Pod};

use crate::arch::Relocation;
use crate::elf::Binary;

const MAX_ENTRIES: usize = 1 << 21;
const MAX_NAME: usize = 1024;

/// What the dynamic linker puts into a GOT slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot<'a> {
    Symbol(&'a [u8]),
    Address(u64),
    /// Whatever the IFUNC resolver at this address chooses.
    Resolver(u64),
}

pub struct Export<'a> {
    pub name: &'a [u8],
    pub address: u64,
    pub is_resolver: bool,
}

impl Binary {
    fn table<T: Pod>(&self, name: &str) -> &[T] {
        let file = self.section(name).map(|section| section.file.clone()).unwrap_or_default();
        let bytes = self.bytes().get(file.start as usize..file.end as usize).unwrap_or_default();
        object::pod::slice_from_all_bytes(bytes).unwrap_or_default()
    }

    /// Each GOT slot that has a relocation, by address. Other pointers may change as it runs.
    pub fn slots(&self) -> impl Iterator<Item = (u64, Slot<'_>)> {
        let tables = [".got", ".got.plt"].map(|name| self.section(name));
        let (symbols, strings) = (self.table::<Sym64<LE>>(".dynsym"), self.table(".dynstr"));
        let relocations = self.table::<Rela64<LE>>(".rela.plt").iter();
        relocations.chain(self.table(".rela.dyn")).take(MAX_ENTRIES).filter_map(move |entry| {
            let address = entry.r_offset.get(LE);
            tables.iter().flatten().find(|table| table.addresses.contains(&address))?;
            let addend = entry.r_addend.get(LE) as u64;
            let slot = match self.instruction_set()?.relocation(entry.r_type(LE, false))? {
                Relocation::Relative => Slot::Address(addend),
                Relocation::Resolver => Slot::Resolver(addend),
                Relocation::Symbol => {
                    Slot::Symbol(name(symbols.get(entry.r_sym(LE, false) as usize)?, strings)?)
                }
            };
            Some((address, slot))
        })
    }

    /// Each pointer into the file itself that the loader fills in: its address and its target.
    pub(super) fn pointers(&self) -> impl Iterator<Item = (u64, u64)> {
        self.table::<Rela64<LE>>(".rela.dyn").iter().filter_map(|entry| {
            let kind = self.instruction_set()?.relocation(entry.r_type(LE, false))?;
            let pointer = (entry.r_offset.get(LE), entry.r_addend.get(LE) as u64);
            (kind == Relocation::Relative).then_some(pointer)
        })
    }

    pub fn exports(&self) -> impl Iterator<Item = Export<'_>> {
        let strings = self.table(".dynstr");
        self.table::<Sym64<LE>>(".dynsym").iter().take(MAX_ENTRIES / 8).filter_map(|symbol| {
            let is_resolver = symbol.st_type() == elf::STT_GNU_IFUNC;
            let is_code = is_resolver || symbol.st_type() == elf::STT_FUNC;
            (is_code && symbol.st_shndx.get(LE) != elf::SHN_UNDEF).then_some(())?;
            let address = symbol.st_value.get(LE);
            Some(Export { name: name(symbol, strings)?, address, is_resolver })
        })
    }

    /// The file offsets of each section of PLT stubs, with the size of one stub.
    pub fn stub_tables(&self) -> Vec<(Range<u64>, u64)> {
        let table = |name| {
            let section = self.section(name)?;
            let code = self.bytes_at(section.addresses.start).unwrap_or_default();
            let isa = self.instruction_set()?;
            let start = section.file.start.saturating_add(isa.stub_header_size(code));
            Some((start..section.file.end, isa.stub_size_in(name, code)))
        };
        [".plt", ".plt.sec", ".plt.got", ".iplt"].into_iter().filter_map(table).collect()
    }
}

fn name<'a>(symbol: &Sym64<LE>, strings: &'a [u8]) -> Option<&'a [u8]> {
    let rest = strings.get(symbol.st_name.get(LE) as usize..)?;
    let rest = &rest[..rest.len().min(MAX_NAME)];
    Some(&rest[..memchr::memchr(0, rest).unwrap_or(rest.len())])
}

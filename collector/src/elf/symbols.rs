//! `.symtab` and `.dynsym`, sorted by address. The names stay in the file.

use std::ops::Range;
use std::sync::Arc;

use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{Endianness, SectionIndex, elf};

use super::Binary;
use super::aliases::{Binding, alias_rank, without_version};
use super::labels::{Labels, Untyped};

/// Chromium has about a million.
const MAX_SYMBOLS: usize = 1 << 21;
pub const MAX_NAME: usize = 4096;
/// How far a lookup goes back over aliases and labels to find the symbol around them.
const NEIGHBOURS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SymbolSource {
    Full,
    Exported,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SymbolKind {
    Code,
    Data,
}

struct Entry {
    start: u64,
    size: u32,
    name: u32,
    binding: Binding,
    sized: bool,
    /// Local, with neither type nor size.
    may_be_label: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ElfSymbol<'a> {
    pub name: &'a [u8],
    pub addresses: Range<u64>,
    /// False for a bare label, which is taken to reach the next symbol.
    pub sized: bool,
}

pub struct SymbolTable {
    binary: Arc<Binary>,
    strings: Range<usize>,
    entries: Vec<Entry>,
}

/// The string at `offset`, cut to [`MAX_NAME`].
pub(super) fn string_at(strings: &[u8], offset: usize) -> &[u8] {
    let rest = strings.get(offset..).unwrap_or_default();
    let rest = &rest[..rest.len().min(MAX_NAME)];
    memchr::memchr(0, rest).map_or(rest, |end| &rest[..end])
}

impl SymbolTable {
    /// `None` if the table is absent, empty or damaged.
    pub fn read(binary: &Arc<Binary>, source: SymbolSource, kind: SymbolKind) -> Option<Self> {
        Self::read_for(binary, binary, source, kind)
    }

    /// `binary` may be the debug file of `code`.
    pub(crate) fn read_for(
        code: &Binary,
        binary: &Arc<Binary>,
        source: SymbolSource,
        kind: SymbolKind,
    ) -> Option<Self> {
        let (strings, mut entries) = if binary.is_64_bit() {
            read_entries::<elf::FileHeader64<Endianness>>(binary, source, kind)?
        } else {
            read_entries::<elf::FileHeader32<Endianness>>(binary, source, kind)?
        };
        entries.sort_unstable_by_key(|entry| (entry.start, entry.may_be_label, entry.name));
        drop_labels(&mut entries, binary.bytes().get(strings.clone())?, code);
        let (mut start, mut next_start) = (u64::MAX, u64::MAX);
        for entry in entries.iter_mut().rev() {
            if entry.start < start {
                (start, next_start) = (entry.start, start);
            }
            if !entry.sized {
                entry.size = u64::from(entry.size).min(next_start - start) as u32;
            }
        }
        entries.shrink_to_fit();
        (!entries.is_empty()).then(|| Self { binary: Arc::clone(binary), strings, entries })
    }

    /// The file that holds the names.
    pub(crate) fn binary(&self) -> &Arc<Binary> {
        &self.binary
    }

    /// In bytes, without the names.
    pub(crate) fn size(&self) -> usize {
        size_of_val(&self.entries[..])
    }

    fn name(&self, entry: &Entry) -> &[u8] {
        let strings = self.binary.bytes().get(self.strings.clone()).unwrap_or_default();
        string_at(strings, entry.name as usize)
    }

    fn symbol(&self, entry: &Entry) -> ElfSymbol<'_> {
        ElfSymbol {
            name: without_version(self.name(entry)),
            addresses: entry.start..entry.start.saturating_add(entry.size.into()),
            sized: entry.sized,
        }
    }

    /// The innermost symbol that holds `address`, never merely the nearest.
    pub fn at(&self, address: u64) -> Option<ElfSymbol<'_>> {
        let end = self.entries.partition_point(|entry| entry.start <= address);
        let holders = self.entries[end.saturating_sub(NEIGHBOURS)..end]
            .iter()
            .filter(|entry| address - entry.start < u64::from(entry.size));
        let best = holders.min_by_key(|entry| {
            (!entry.sized, address - entry.start, alias_rank(self.name(entry), entry.binding))
        })?;
        Some(self.symbol(best)).filter(|symbol| !symbol.name.is_empty())
    }

    /// Every symbol, aliases included, by address.
    pub fn iter(&self) -> impl Iterator<Item = ElfSymbol<'_>> {
        self.entries.iter().map(|entry| self.symbol(entry))
    }

    pub fn address_of(&self, name: &str) -> Option<u64> {
        let strings = self.binary.bytes().get(self.strings.clone())?;
        let is_named = |entry: &&Entry| {
            let rest = strings.get(entry.name as usize..).unwrap_or_default();
            matches!(rest.strip_prefix(name.as_bytes()), Some([0 | b'@', ..]))
        };
        Some(self.entries.iter().filter(is_named).min_by_key(|entry| entry.binding)?.start)
    }
}

/// Leaves the samples at a label such as `checksum.loop` to the function around it.
fn drop_labels(entries: &mut Vec<Entry>, strings: &[u8], code: &Binary) {
    let (mut labels, mut is_label) = (Labels::new(code), Vec::with_capacity(entries.len()));
    let end_of = |entry: &Entry| entry.start.saturating_add(entry.size.into());
    // Each run is a function and the untyped symbols that follow it in its section.
    let follows =
        |before: &Entry, entry: &Entry| entry.may_be_label && entry.start < end_of(before);
    for run in entries.chunk_by(follows) {
        let (function, rest) = (&run[0], &run[1..]);
        is_label.push(false);
        if let Some(last) = rest.last() {
            let next = entries.get(is_label.len() + rest.len()).map_or(u64::MAX, |it| it.start);
            let untyped = |entry: &Entry| Untyped {
                address: entry.start,
                name: string_at(strings, entry.name as usize),
            };
            let symbols: Vec<_> = rest.iter().map(untyped).collect();
            is_label.extend(labels.find(function.start, &symbols, next.min(end_of(last))));
        }
    }
    let mut is_label = is_label.into_iter();
    entries.retain(|_| is_label.next() != Some(true));
}

fn read_entries<Elf: FileHeader<Endian = Endianness>>(
    binary: &Binary,
    source: SymbolSource,
    kind: SymbolKind,
) -> Option<(Range<usize>, Vec<Entry>)> {
    let data = binary.bytes();
    let header = Elf::parse(data).ok()?;
    let endian = header.endian().ok()?;
    let sections = header.sections(endian, data).unwrap_or_default();
    let (table, strings_start, strings): (&[Elf::Sym], _, _) = if binary.headers.has_section_table {
        let table_type = match source {
            SymbolSource::Full => elf::SHT_SYMTAB,
            SymbolSource::Exported => elf::SHT_DYNSYM,
        };
        let table = sections.symbols(endian, data, table_type).ok()?;
        let strings = sections.section(table.string_section()).ok()?;
        (table.symbols(), strings.file_range(endian)?.0, strings.data(endian, data).ok()?)
    } else {
        let table = binary.section_bytes(".dynsym").filter(|_| source == SymbolSource::Exported)?;
        let table = object::pod::slice_from_all_bytes(table).ok()?;
        (table, binary.section(".dynstr")?.file.start, binary.section_bytes(".dynstr")?)
    };
    let strings_start = strings_start as usize;
    // Where a symbol's section ends, and whether it holds code.
    let section_of = |symbol: &Elf::Sym| {
        if !binary.headers.has_section_table {
            let address =
                Some(symbol.st_value(endian).into()).filter(|_| !symbol.is_undefined(endian))?;
            let code = binary.code_sections().find(|code| code.contains(&address));
            return Some(code.map_or((u64::MAX, false), |code| (code.end, true)));
        }
        let section = sections.section(SectionIndex(symbol.st_shndx(endian).into())).ok()?;
        let start: u64 = section.sh_addr(endian).into();
        let in_code = section.sh_flags(endian).into() & u64::from(elf::SHF_EXECINSTR) != 0;
        Some((start.checked_add(section.sh_size(endian).into())?, in_code))
    };
    // On 32-bit Arm the lowest bit of a function's address selects the instruction set.
    let mode_bit = u64::from(header.e_machine(endian) == elf::EM_ARM && kind == SymbolKind::Code);

    let entry = |symbol: &Elf::Sym| {
        let (section_end, in_code) = section_of(symbol)?;
        let name = symbol.st_name(endian);
        let size: u64 = symbol.st_size(endian).into();
        let wanted = match (kind, symbol.st_type()) {
            (SymbolKind::Code, elf::STT_FUNC | elf::STT_GNU_IFUNC) => in_code,
            // `$x` and `.L1` are notes to the linker.
            (SymbolKind::Code, elf::STT_NOTYPE) => {
                in_code && !matches!(strings.get(name as usize), Some(b'$' | b'.' | 0))
            }
            (SymbolKind::Data, elf::STT_OBJECT) => size > 0,
            _ => false,
        };
        if !wanted {
            return None;
        }
        let start = symbol.st_value(endian).into() & !mode_bit;
        let room = section_end.checked_sub(start)?;
        let reach = if size > 0 { size.min(room) } else { room };
        let binding = match symbol.st_bind() {
            elf::STB_LOCAL => Binding::Local,
            elf::STB_WEAK => Binding::Weak,
            _ => Binding::Global,
        };
        Some(Entry {
            start,
            size: reach.try_into().unwrap_or(u32::MAX),
            name,
            binding,
            sized: size > 0,
            may_be_label: size == 0
                && symbol.st_type() == elf::STT_NOTYPE
                && binding == Binding::Local,
        })
    };
    let entries = table.iter().take(4 * MAX_SYMBOLS).filter_map(entry).take(MAX_SYMBOLS).collect();
    Some((strings_start..strings_start + strings.len(), entries))
}

impl Binary {
    pub fn is_64_bit(&self) -> bool {
        self.bytes().get(4) == Some(&elf::ELFCLASS64)
    }

    pub fn is_little_endian(&self) -> bool {
        self.bytes().get(5) == Some(&elf::ELFDATA2LSB)
    }

    /// The header's `e_machine`.
    pub fn machine(&self) -> u16 {
        let bytes = self.bytes().get(18..).and_then(|rest| rest.first_chunk().copied());
        let decode = if self.is_little_endian() { u16::from_le_bytes } else { u16::from_be_bytes };
        bytes.map_or(elf::EM_NONE, decode)
    }

    /// The address that stands for the first of these file offsets, which are mapped as one.
    /// A mapping starts at a page, so it may begin with the end of the segment before its own.
    pub fn address_of_mapped(&self, offsets: Range<u64>) -> Option<u64> {
        let text =
            self.section(".text").map(|text| text.file.start).filter(|at| offsets.contains(at));
        let inside = text.or_else(|| Some(self.loaded_parts(offsets.clone()).last()?.0.start))?;
        Some(self.address_of(inside)?.wrapping_sub(inside - offsets.start))
    }

    /// A section's bytes as they are in the file; `None` if it has none.
    pub fn section_bytes(&self, name: &str) -> Option<&[u8]> {
        let range = &self.section(name)?.file;
        self.bytes().get(range.start as usize..range.end as usize).filter(|bytes| !bytes.is_empty())
    }
}

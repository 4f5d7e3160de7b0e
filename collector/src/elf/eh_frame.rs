//! Finds the entries of `.eh_frame`, which survive stripping, and those of `.debug_frame`.

use std::ops::Range;

use gimli::{
    BaseAddresses, CieOrFde, CommonInformationEntry, DebugFrame, DebugFrameOffset, EhFrame,
    EhFrameOffset, EndianSlice, LittleEndian, UnwindContext, UnwindOffset, UnwindSection,
    UnwindTable, Vendor,
};

use super::Binary;

pub(super) type Reader<'a> = EndianSlice<'a, LittleEndian>;
pub(super) type Entry<'a> = gimli::FrameDescriptionEntry<Reader<'a>>;

/// Version 1 and the encodings that every linker writes: a table of 32-bit pairs from byte 12.
const USUAL_HEADER: [u8; 4] = [0x01, 0x1b, 0x03, 0x3b];
const MAX_SCANNED_ENTRIES: usize = 1 << 20;
const MAX_DEBUG_FRAME: u64 = 64 << 20;
const MAX_INFLATION: u64 = 32;
/// Real ones have some 30 bytes, and each is parsed again for every entry that names it.
const MAX_CIE: u32 = 1024;
/// With more code than this for each entry of `.eh_frame`, most functions have none.
const SPARSE_BYTES_AN_ENTRY: u64 = 8192;
/// What the start-up code and the PLT bring to a program that has no entries of its own.
const START_UP_ENTRIES: usize = 8;

pub(super) struct FrameIndex {
    place: Place,
    table: Table,
}

enum Place {
    /// `.eh_frame`, at this address.
    Loaded(u64),
    /// `.debug_frame`, which may have been compressed or in another file.
    Copied(Vec<u8>),
}

enum Table {
    /// The linker's sorted table, read in place.
    Header { address: u64, count: usize },
    /// Function starts and entry offsets, for a section with no such table.
    Scanned(Vec<(u64, usize)>),
}

/// A section of call frame information, with its entries in the order of their addresses.
pub(super) struct Entries<'a> {
    pub section: &'a [u8],
    bases: BaseAddresses,
    index: &'a FrameIndex,
    header: &'a [u8],
}

fn signed_word(bytes: &[u8], position: usize) -> Option<i64> {
    Some(i32::from_le_bytes(*bytes.get(position..)?.first_chunk()?).into())
}

fn short_cie<'a, Section: UnwindSection<Reader<'a>>>(
    bytes: &[u8],
) -> impl Fn(
    &Section,
    &BaseAddresses,
    Section::Offset,
) -> gimli::Result<CommonInformationEntry<Reader<'a>>> {
    move |section, bases, offset| {
        let length = signed_word(bytes, UnwindOffset::into(offset));
        match length.is_some_and(|length| length as u32 <= MAX_CIE) {
            true => section.cie_from_offset(bases, offset),
            false => Err(gimli::Error::UnsupportedOffset),
        }
    }
}

fn scan<'a, Section: UnwindSection<Reader<'a>>>(
    section: Section,
    bytes: &[u8],
    bases: &BaseAddresses,
) -> Table {
    let mut entries = section.entries(bases);
    let mut starts: Vec<(u64, usize)> = std::iter::from_fn(|| entries.next().ok()?)
        .take(MAX_SCANNED_ENTRIES)
        .filter_map(|entry| match entry {
            CieOrFde::Fde(partial) => partial.parse(short_cie(bytes)).ok(),
            CieOrFde::Cie(_) => None,
        })
        .map(|entry| (entry.initial_address(), entry.offset()))
        // The linker leaves the entries of the functions that it drops at address 0.
        .filter(|(start, _)| *start != 0)
        .collect();
    starts.sort_unstable();
    Table::Scanned(starts)
}

impl FrameIndex {
    fn from_header(binary: &Binary) -> Option<Self> {
        let address = binary.headers.eh_frame_hdr?;
        let bytes = binary.bytes_at(address).filter(|bytes| bytes.starts_with(&USUAL_HEADER))?;
        let count = usize::try_from(signed_word(bytes, 8)?).ok()?.min((bytes.len() - 12) / 8);
        let section = address.wrapping_add(4).wrapping_add_signed(signed_word(bytes, 4)?);
        Some(Self { place: Place::Loaded(section), table: Table::Header { address, count } })
    }

    fn by_scanning(binary: &Binary) -> Option<Self> {
        let addresses = &binary.section(".eh_frame")?.addresses;
        let bytes = binary.bytes_at(addresses.start)?;
        let length = bytes.len().min((addresses.end - addresses.start) as usize);
        let bases = BaseAddresses::default().set_eh_frame(addresses.start);
        let table = scan(EhFrame::new(&bytes[..length], LittleEndian), bytes, &bases);
        Some(Self { place: Place::Loaded(addresses.start), table })
    }

    /// Go's says nothing that its own table does not, and nothing of its switches of stacks.
    fn of_debug_frame(file: &Binary) -> Option<Self> {
        file.dwarf_section(".debug_frame").filter(|_| !file.is_go())?;
        let sections = file.stored_sections()?;
        let section = sections.iter().find(|it| *it.name == *b".debug_frame")?;
        let mut bytes = Vec::new();
        let limit = MAX_DEBUG_FRAME.min(MAX_INFLATION * section.stored.len() as u64);
        (section.size <= limit).then(|| section.write_to(&mut bytes))?.ok()?;
        let table = scan(DebugFrame::new(&bytes, LittleEndian), &bytes, &BaseAddresses::default());
        Some(Self { place: Place::Copied(bytes), table })
    }
}

impl<'a> Entries<'a> {
    pub fn count(&self) -> usize {
        match &self.index.table {
            Table::Header { count, .. } => *count,
            Table::Scanned(starts) => starts.len(),
        }
    }

    fn start_and_offset(&self, position: usize) -> Option<(u64, usize)> {
        match (&self.index.table, &self.index.place) {
            (Table::Header { address, count }, Place::Loaded(section)) if position < *count => {
                let field = |at| {
                    let relative = signed_word(self.header, 12 + position * 8 + at)?;
                    Some(address.wrapping_add_signed(relative))
                };
                Some((field(0)?, field(4)?.checked_sub(*section)? as usize))
            }
            (Table::Header { .. }, _) => None,
            (Table::Scanned(starts), _) => starts.get(position).copied(),
        }
    }

    pub fn start(&self, position: usize) -> Option<u64> {
        Some(self.start_and_offset(position)?.0)
    }

    pub fn get(&self, position: usize) -> Option<Entry<'a>> {
        let (offset, bases) = (self.start_and_offset(position)?.1, &self.bases);
        match self.index.place {
            Place::Loaded(_) => EhFrame::new(self.section, LittleEndian).fde_from_offset(
                bases,
                EhFrameOffset(offset),
                short_cie(self.section),
            ),
            Place::Copied(_) => DebugFrame::new(self.section, LittleEndian).fde_from_offset(
                bases,
                DebugFrameOffset(offset),
                short_cie(self.section),
            ),
        }
        .ok()
    }

    pub fn at(&self, address: u64) -> Option<Entry<'a>> {
        self.get(self.count_up_to(address).checked_sub(1)?).filter(|it| it.contains(address))
    }

    /// Lets `read` go through the rows of `entry`. `None` if it is damaged.
    pub fn with_rows<T>(
        &self,
        entry: &Entry<'a>,
        context: &mut UnwindContext<usize>,
        read: impl FnOnce(&mut UnwindTable<'_, '_, Reader<'a>>) -> Option<T>,
    ) -> Option<T> {
        let (mut eh, mut debug) =
            (EhFrame::new(self.section, LittleEndian), DebugFrame::new(self.section, LittleEndian));
        // For the instruction that marks a signed return address, which means nothing on x86-64.
        eh.set_vendor(Vendor::AArch64);
        debug.set_vendor(Vendor::AArch64);
        let table = match self.index.place {
            Place::Loaded(_) => entry.rows(&eh, &self.bases, context),
            Place::Copied(_) => entry.rows(&debug, &self.bases, context),
        };
        read(&mut table.ok()?)
    }

    /// How many entries start at or before `address`.
    pub fn count_up_to(&self, address: u64) -> usize {
        let (mut low, mut high) = (0, self.count());
        while low < high {
            let middle = low.midpoint(high);
            if self.start(middle).is_some_and(|start| start <= address) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        low
    }
}

impl Binary {
    fn entries<'a>(&'a self, index: &'a FrameIndex) -> Option<Entries<'a>> {
        let (section, bases) = match &index.place {
            Place::Loaded(at) => (self.bytes_at(*at)?, BaseAddresses::default().set_eh_frame(*at)),
            Place::Copied(bytes) => (&bytes[..], BaseAddresses::default()),
        };
        let header = self.headers.eh_frame_hdr.and_then(|at| self.bytes_at(at)).unwrap_or_default();
        Some(Entries { section, bases, index, header })
    }

    pub(super) fn eh_frame_entries(&self) -> Option<Entries<'_>> {
        let build = || FrameIndex::from_header(self).or_else(|| FrameIndex::by_scanning(self));
        self.entries(self.eh_frame.get_or_init(build).as_ref()?)
    }

    pub(super) fn debug_frame_entries(&self) -> Option<Entries<'_>> {
        let own = self.debug_frame.get_or_init(|| FrameIndex::of_debug_frame(self));
        self.entries(own.as_ref().or(self.borrowed_debug_frame.get())?)
    }

    /// Whether most of its code has no unwind information, which its debug file may then hold.
    pub(crate) fn lacks_unwind_entries(&self) -> bool {
        let code = self.code_sections().fold(0u64, |sum, it| sum.saturating_add(it.end - it.start));
        let count = self.eh_frame_entries().map_or(0, |entries| entries.count());
        (count <= START_UP_ENTRIES || code / count as u64 > SPARSE_BYTES_AN_ENTRY)
            && !self.is_go()
            && self.debug_frame_entries().is_none()
    }

    pub(crate) fn use_debug_frame_of(&self, debug: &Self) {
        if let Some(index) = FrameIndex::of_debug_frame(debug) {
            self.borrowed_debug_frame.get_or_init(|| index);
        }
    }

    pub(super) fn unwind_entry(&self, address: u64) -> Option<(Entries<'_>, Entry<'_>)> {
        [Self::eh_frame_entries, Self::debug_frame_entries].iter().find_map(|section| {
            let entries = section(self)?;
            let entry = entries.at(address)?;
            Some((entries, entry))
        })
    }

    /// The bounds of the unwind entry that covers `address`: a function or its `.cold` part.
    pub fn unwind_entry_at(&self, address: u64) -> Option<Range<u64>> {
        self.unwind_entry(address).map(|(_, entry)| entry.initial_address()..entry.end_address())
    }

    /// Where each `.eh_frame` entry starts, in order.
    pub fn unwind_entry_starts(&self) -> Vec<u64> {
        let Some(entries) = self.eh_frame_entries() else {
            return Vec::new();
        };
        (0..entries.count()).filter_map(|position| entries.start(position)).collect()
    }
}

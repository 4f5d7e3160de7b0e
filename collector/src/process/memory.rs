//! The memory of a running process, read a page at a time.

use std::collections::hash_map::Entry;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use collector_common::request::PAGE;
use collector_common::{script, unwind};

use super::{MapsLine, Procfs};
use crate::HashMap;
use crate::files::LocalFile;

/// In an entry of `pagemap`: the page is in memory, or in swap.
const PRESENT_OR_SWAPPED: u64 = 3 << 62;
const MAX_KEPT_PAGES: usize = 256;
const MAX_FILE_PARTS: usize = 16;

/// It keeps the pages that it has read, so it serves for one look only.
pub(crate) struct LiveMemory {
    memory: Option<File>,
    page_map: Option<File>,
    /// Where pages come from that are not in the process's memory.
    pub files: Arc<[FilePart]>,
    pages: HashMap<u64, Vec<u8>>,
}

pub(crate) struct FilePart {
    addresses: Range<u64>,
    offset: u64,
    file: Arc<LocalFile>,
}

impl FilePart {
    /// The mappings of the files whose names have one of these endings.
    pub fn open_all(lines: &[MapsLine], endings: &[&str], procfs: &Procfs) -> Arc<[Self]> {
        let mut files = HashMap::default();
        let is_wanted =
            |line: &&MapsLine| endings.iter().any(|it| line.file.path.ends_with(it.as_bytes()));
        let open = |MapsLine { file: mapped, offset }: &MapsLine| {
            let open = || LocalFile::open(mapped, procfs.root()).map(Arc::new);
            let file = files.entry((mapped.device, mapped.inode)).or_insert_with(open).clone()?;
            Some(Self { addresses: mapped.start..mapped.end, offset: *offset, file })
        };
        lines.iter().filter(is_wanted).take(MAX_FILE_PARTS).filter_map(open).collect()
    }
}

impl LiveMemory {
    pub fn of(procfs: &Procfs, tid: u32) -> Self {
        let open = |name| File::open(procfs.root().join(format!("{tid}/{name}"))).ok();
        let (files, pages) = Default::default();
        Self { memory: open("mem"), page_map: open("pagemap"), files, pages }
    }

    /// Not for a process that is ending.
    pub fn is_denied(procfs: &Procfs, tid: u32) -> bool {
        let memory = File::open(procfs.root().join(format!("{tid}/mem")));
        memory.is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
    }

    pub fn is_open(&self) -> bool {
        self.memory.is_some() && self.page_map.is_some()
    }

    pub fn bytes(&mut self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.fill(&mut bytes, address).map(|()| bytes)
    }

    pub fn value<T: bytemuck::Pod>(&mut self, address: u64) -> Option<T> {
        let mut value = T::zeroed();
        self.fill(bytemuck::bytes_of_mut(&mut value), address).map(|()| value)
    }

    /// `None` if it is longer than `limit`.
    pub fn c_string(&mut self, address: u64, limit: usize) -> Option<Vec<u8>> {
        let mut text = Vec::new();
        while text.len() <= limit {
            let rest = self.rest_of_page(address.checked_add(text.len() as u64)?)?;
            let end = memchr::memchr(0, rest);
            text.extend(&rest[..end.unwrap_or(rest.len())]);
            if end.is_some() {
                break;
            }
        }
        (text.len() <= limit).then_some(text)
    }

    fn fill(&mut self, mut into: &mut [u8], mut address: u64) -> Option<()> {
        while !into.is_empty() {
            let copied = into.write(self.rest_of_page(address)?).ok()?;
            address = address.checked_add(copied as u64)?;
        }
        Some(())
    }

    fn rest_of_page(&mut self, address: u64) -> Option<&[u8]> {
        if self.pages.len() > MAX_KEPT_PAGES {
            self.pages.clear();
        }
        let start = address - address % PAGE as u64;
        let page = match self.pages.entry(start) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let mut page = vec![0; PAGE];
                // Any other page might have to come from a file whose server never answers.
                if is_resident(self.page_map.as_ref()?, start) {
                    self.memory.as_ref()?.read_exact_at(&mut page, start).ok()?;
                } else {
                    let part = self.files.iter().find(|part| part.addresses.contains(&start))?;
                    let offset = part.offset.checked_add(start - part.addresses.start)?;
                    part.file.read(&mut page, offset).then_some(())?;
                }
                new.insert(page)
            }
        };
        Some(&page[(address - start) as usize..])
    }
}

fn is_resident(page_map: &File, address: u64) -> bool {
    let mut entry = [0; 8];
    page_map.read_exact_at(&mut entry, address / rustix::param::page_size() as u64 * 8).is_ok()
        && u64::from_ne_bytes(entry) & PRESENT_OR_SWAPPED != 0
}

impl unwind::Memory for LiveMemory {
    fn word(&mut self, address: u64) -> Option<u64> {
        self.value(address)
    }
}

impl script::Memory for LiveMemory {
    fn read<const N: usize>(&mut self, into: &mut [u64; N], bytes: u64, address: u64) -> bool {
        let into = bytemuck::cast_slice_mut(into).get_mut(..bytes as usize);
        into.and_then(|into| self.fill(into, address)).is_some()
    }
}

/// Lets the walk of a runtime read a stack.
pub(crate) struct StackWords<'a, M>(pub &'a mut M);

impl<M: unwind::Memory> script::Memory for StackWords<'_, M> {
    fn read<const N: usize>(&mut self, into: &mut [u64; N], bytes: u64, address: u64) -> bool {
        into.iter_mut().zip((0..bytes).step_by(8)).all(|(word, offset)| {
            self.0.word(address.wrapping_add(offset)).map(|value| *word = value).is_some()
        })
    }
}

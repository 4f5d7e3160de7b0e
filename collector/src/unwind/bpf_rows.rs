//! Gives the BPF unwinder the rows of a region of code, once a stack passes through it.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::Result;
use aya::Ebpf;
use collector_common::tables::{PAGE_BITS, PartKey, ROWS_PER_PART, RowPart};
use collector_common::unwind::Rule;
use lru::LruCache;

use crate::elf::Row;
use crate::files::Module;
use crate::process::Mapping;
use crate::sys::bpf_map::BpfMap;
use crate::{HashMap, HashSet, IndexMap};

/// At 1 KiB each.
pub const MAX_ROW_PARTS_LOADED: usize = 1 << 15;
pub const REGION_BITS: u32 = 16;
const MAX_WANTED: usize = 1024;
const LOADING_SLICE: Duration = Duration::from_millis(1);
/// The rows of a module that no sampled process maps are kept for this many drains, since the
/// short processes of a build keep coming back to the same files.
const IDLE_DRAINS: u32 = 30;

/// A module's number, and a file offset without its low bits.
type Region = (u32, u64);

struct Numbered {
    number: u32,
    module: Weak<Module>,
    idle_drains: u32,
}

pub struct Rows {
    map: BpfMap<PartKey, RowPart>,
    /// By content, so that all processes and copies of one build share their rows.
    modules: HashMap<u64, Numbered>,
    /// The keys of each loaded region. Boxed, since a `Vec` can reuse the parts' buffer: 1 KiB a key.
    regions: LruCache<Region, Box<[PartKey]>>,
    wanted: IndexMap<Region, Arc<Module>>,
    parts: usize,
    last_number: u32,
    /// Regions that had to make room.
    pub evictions: u64,
}

impl Rows {
    pub fn take(object: &mut Ebpf) -> Result<Self> {
        Ok(Self {
            map: BpfMap::take(object, "ROWS")?,
            modules: HashMap::default(),
            regions: LruCache::unbounded(),
            wanted: IndexMap::default(),
            parts: 0,
            last_number: 0,
            evictions: 0,
        })
    }

    pub fn fill(&self) -> f64 {
        self.parts as f64 / MAX_ROW_PARTS_LOADED as f64
    }

    /// `None` for a module with no rows.
    pub(super) fn number(&mut self, module: &Arc<Module>) -> Option<u32> {
        module.binary()?;
        let numbered = self.modules.entry(module.content_id()).or_insert_with(|| {
            self.last_number = self.last_number % u32::MAX + 1;
            Numbered { number: self.last_number, module: Weak::new(), idle_drains: 0 }
        });
        numbered.module = Arc::downgrade(module);
        numbered.idle_drains = 0;
        Some(numbered.number)
    }

    pub(super) fn want(&mut self, mapping: &Mapping, address: u64) {
        let Some(number) = self.number(&mapping.module) else { return };
        let key = (number, mapping.file_offset(address) >> REGION_BITS);
        if self.regions.get(&key).is_none() && self.wanted.len() < MAX_WANTED {
            self.wanted.entry(key).or_insert_with(|| Arc::clone(&mapping.module));
        }
    }

    /// A stack that the program has unwound passed through this region.
    pub fn note_use(&mut self, module: &Module, region: u64) {
        if let Some(numbered) = self.modules.get(&module.content_id()) {
            self.regions.promote(&(numbered.number, region));
        }
    }

    /// Loads for a moment only: a deep stack in a large program wants hundreds of regions, and
    /// meanwhile the ring and the maps fill. Returns whether more is wanted.
    pub fn load_some(&mut self) -> bool {
        let started = Instant::now();
        while let Some((region, module)) = self.wanted.shift_remove_index(0) {
            self.load(&module, region);
            if started.elapsed() >= LOADING_SLICE {
                break;
            }
        }
        !self.wanted.is_empty()
    }

    fn load(&mut self, module: &Module, (number, region): Region) {
        let Some(binary) = module.binary_to_unwind() else { return };
        let start = region << REGION_BITS;
        let end = start.saturating_add(1 << REGION_BITS);
        let rows = binary.rows_by_offset(start..end);
        let parts = row_parts(&rows, number, start >> PAGE_BITS..end >> PAGE_BITS);
        while self.parts + parts.len() > MAX_ROW_PARTS_LOADED
            && let Some((_, keys)) = self.regions.pop_lru()
        {
            self.remove(&keys);
            self.evictions += 1;
        }
        // Backwards, so that a page's first part appears when the rest of it is there.
        let written = parts.iter().rev().all(|(key, part)| self.map.insert(key, part).is_ok());
        self.parts += parts.len();
        let keys: Box<[_]> = parts.iter().map(|(key, _)| *key).collect();
        if written { drop(self.regions.put((number, region), keys)) } else { self.remove(&keys) }
    }

    fn remove(&mut self, keys: &[PartKey]) {
        keys.iter().for_each(|key| self.map.remove(key));
        self.parts -= keys.len();
    }

    /// Called after each drain, with the numbers of the modules that sampled processes map.
    pub(super) fn evict_unused(&mut self, in_use: &HashSet<u32>) {
        let unused: HashSet<u32> = (self.modules)
            .extract_if(|_, numbered| {
                numbered.idle_drains =
                    if in_use.contains(&numbered.number) { 0 } else { numbered.idle_drains + 1 };
                numbered.idle_drains
                    > if numbered.module.strong_count() > 0 { IDLE_DRAINS } else { 0 }
            })
            .map(|(_, numbered)| numbered.number)
            .collect();
        let loaded =
            self.regions.iter().map(|(region, _)| *region).take_while(|_| !unused.is_empty());
        for region in loaded.filter(|(number, _)| unused.contains(number)).collect::<Vec<_>>() {
            let keys = self.regions.pop(&region).unwrap_or_default();
            self.remove(&keys);
        }
    }
}

/// `rows` start at or before the first page.
fn row_parts(rows: &[Row], module: u32, pages: std::ops::Range<u64>) -> Vec<(PartKey, RowPart)> {
    let mut parts = Vec::new();
    for page in pages {
        let base = page << PAGE_BITS;
        let first = rows.partition_point(|row| row.start <= base).saturating_sub(1);
        let rows = &rows[first..rows.partition_point(|row| row.start >> PAGE_BITS <= page)];
        for number in 0..rows.len().div_ceil(ROWS_PER_PART) {
            let own = |index: usize| rows.get(number * ROWS_PER_PART + index);
            let start =
                |index| own(index).map_or(u16::MAX, |row| row.start.saturating_sub(base) as u16);
            let part = RowPart {
                next: start(ROWS_PER_PART).into(),
                starts: std::array::from_fn(start),
                rules: std::array::from_fn(|index| {
                    own(index).map_or(Rule::default(), |row| row.rule)
                }),
            };
            parts.push((
                PartKey { table: module.into(), page: page as u32, part: number as u32 },
                part,
            ));
        }
    }
    parts
}

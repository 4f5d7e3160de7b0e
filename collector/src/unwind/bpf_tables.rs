//! Gives the BPF unwinder the code ranges of a process, once it is sampled.

use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use aya::Ebpf;
use collector_common::counts::ProcessKey;
use collector_common::tables::{
    CodeRange, NO_START, PartKey, ProcessEntry, RANGES_PER_PART, RangePart,
};
use collector_common::unwind::Rule;
use lru::LruCache;

use super::bpf_rows::Rows;
use crate::files::Module;
use crate::process::{AddressSpace, Mapping};
use crate::runtime::Runtimes;
use crate::runtime::hotspot::Standing;
use crate::runtime::v8;
use crate::sys::bpf_map::BpfMap;
use crate::unwind::rule_without_rows;

/// A process with more mappings gets only those that its stacks pass through, and at most this
/// many. So neither a lookup nor a change costs more as their number grows.
const MAX_RANGES: NonZeroUsize = NonZeroUsize::new(512).unwrap();
/// No process has this many executable pages, so the program asks about any address that it lacks.
const INCOMPLETE: u64 = u64::MAX;

/// The end and the module of each mapping, by its start.
type Chosen = LruCache<u64, (u64, u32)>;

struct Published {
    key: ProcessKey,
    exec_pages: u64,
    entry: ProcessEntry,
    parts: u32,
    modules: Vec<u32>,
    /// The mappings that are published, if not all are.
    chosen: Option<Chosen>,
    /// Those whose files had not come yet.
    pending: Vec<Arc<Module>>,
    /// The time of the first sample whose stack needed rows.
    first_wanted: Option<u64>,
}

pub struct Tables {
    pub rows: Rows,
    pub runtimes: Runtimes,
    /// Processes that had to make room.
    pub evictions: u64,
    /// At a low rate, most processes that are sampled never are again, and need no rows.
    pub loads_rows_late: bool,
    /// Set whenever a process is published that runs Python, Java or JavaScript.
    pub has_met_runtime: bool,
    processes: BpfMap<ProcessKey, ProcessEntry>,
    ranges: BpfMap<PartKey, RangePart>,
    /// With frame pointers the program only needs to know that we have seen the process.
    with_ranges: bool,
    capacity: usize,
    published: LruCache<u32, Published>,
    /// The processes whose ranges are to be published again.
    outdated: Vec<u32>,
    serial: u64,
    salt: RandomState,
}

impl Tables {
    pub fn take(object: &mut Ebpf, with_ranges: bool, capacity: u32) -> Result<Self> {
        Ok(Self {
            rows: Rows::take(object)?,
            runtimes: Runtimes::take(object)?,
            evictions: 0,
            loads_rows_late: false,
            has_met_runtime: false,
            processes: BpfMap::take(object, "PROCESSES")?,
            ranges: BpfMap::take(object, "RANGES")?,
            with_ranges,
            capacity: capacity as usize,
            published: LruCache::unbounded(),
            outdated: Vec::new(),
            serial: 0,
            salt: RandomState::new(),
        })
    }

    pub fn process_fill(&self) -> f64 {
        self.published.len() as f64 / self.capacity as f64
    }

    pub fn knows(&self, pid: u32) -> bool {
        self.published.contains(&pid)
    }

    pub fn is_current(&self, key: ProcessKey, exec_pages: u64) -> bool {
        self.published.peek(&key.pid).is_some_and(|it| it.key == key && it.exec_pages == exec_pages)
    }

    /// Whether it gets only the mappings that its stacks pass through, which [`Self::want`] keeps current.
    pub fn is_partial(&self, key: ProcessKey) -> bool {
        self.published.peek(&key.pid).is_some_and(|it| it.key == key && it.chosen.is_some())
    }

    pub fn note_sample(&mut self, pid: u32) {
        self.published.promote(&pid);
    }

    /// A failure leaves the process unpublished, so that the program asks again.
    pub fn publish(&mut self, key: ProcessKey, exec_pages: u64, space: Option<&AddressSpace>) {
        let mut old = self.published.pop(&key.pid);
        if let Some(other) = old.take_if(|old| old.key != key) {
            self.remove(&other);
        }
        if self.published.len() >= self.capacity {
            self.evict();
        }
        let space = space.filter(|_| self.with_ranges);
        let chosen = space.filter(|space| space.size() > MAX_RANGES.get()).map(|_| {
            old.as_mut().and_then(|old| old.chosen.take()).unwrap_or(LruCache::sparse(MAX_RANGES))
        });
        let code = space.map(|space| code_of(space, chosen.as_ref())).unwrap_or_default();
        let pending =
            code.iter().filter(|it| it.module.is_pending()).map(|it| Arc::clone(&it.module));
        let standing = self.runtimes.jvms.publish(key, &code);
        let Runtimes { engines, notices, .. } = &mut self.runtimes;
        let v8 = code.iter().find_map(|mapping| engines.look_at(key, mapping, notices));
        let (pending, ranges) =
            (pending.collect(), self.code_ranges(&code, standing, v8.as_deref()));
        let parts = if self.with_ranges { range_parts(&ranges) } else { Vec::new() };
        self.serial += 1;
        let entry = ProcessEntry {
            ranges: self.salt.hash_one(self.serial) | 1 << 63,
            exec_pages: if chosen.is_some() { INCOMPLETE } else { exec_pages },
            has_interpreter: self.runtimes.publish(key, &code).into(),
            has_jvm: (standing == Standing::StepThroughJvm).into(),
            v8: v8.map(|build| build.layout).unwrap_or_default(),
        };
        self.has_met_runtime |=
            entry.has_interpreter | entry.has_jvm != 0 || entry.v8.shared_type != 0;
        let written =
            (0..).zip(&parts).all(|(number, part)| self.write(range_key(entry, number), part))
                && self.processes.insert(&key, &entry).is_ok();
        if let Some(old) = &old {
            self.remove_ranges(old);
            if old.entry.has_interpreter > entry.has_interpreter {
                self.runtimes.withdraw(key);
            }
            if old.entry.has_jvm > entry.has_jvm {
                self.runtimes.jvms.withdraw(key);
            }
        }
        let (parts, modules) = (parts.len() as u32, ranges.iter().map(|it| it.1.module).collect());
        let first_wanted = old.and_then(|old| old.first_wanted);
        let new =
            Published { key, exec_pages, entry, parts, modules, chosen, pending, first_wanted };
        self.published.put(key.pid, new);
        if !written {
            self.withdraw(key.pid);
        }
    }

    /// Each process has at least one part, so evicting one makes room unless memory is short.
    fn write(&mut self, key: PartKey, part: &RangePart) -> bool {
        self.ranges.insert(&key, part).is_ok()
            || self.evict() && self.ranges.insert(&key, part).is_ok()
    }

    /// Drops the process that was sampled longest ago. It comes back with its next sample.
    fn evict(&mut self) -> bool {
        let oldest = self.published.pop_lru().inspect(|(_, oldest)| self.remove(oldest));
        self.evictions += u64::from(oldest.is_some());
        oldest.is_some()
    }

    /// The process has mapped code. With `replaces`, some addresses have a new meaning.
    pub fn note_mapping(&mut self, pid: u32, replaces: bool) {
        if self.published.peek(&pid).is_some_and(|known| replaces || known.chosen.is_none()) {
            self.outdated.push(pid);
        }
    }

    /// A stack of the process has passed through `address` at `time`, and the program could not unwind it.
    pub fn want(&mut self, (pid, time): (u32, u64), mapping: &Mapping, address: u64) {
        // Rows are of no use without the process's ranges, which one that has ended does not get.
        let Some(known) = self.published.get_mut(&pid) else { return };
        // A mapping may grow, as a JIT's does.
        let extent = (mapping.end, mapping.module.id());
        if known.chosen.as_mut().is_some_and(|it| it.put(mapping.start, extent) != Some(extent)) {
            self.outdated.push(pid);
        }
        if *known.first_wanted.get_or_insert(time) != time || !self.loads_rows_late {
            self.rows.want(mapping, address);
        }
    }

    /// Publishes again what has changed.
    pub fn refresh<'a>(&mut self, space_of: impl Fn(u32) -> Option<&'a AddressSpace>) {
        let mut outdated = std::mem::take(&mut self.outdated);
        outdated.append(&mut self.runtimes.jvms.changed);
        outdated.sort_unstable();
        outdated.dedup();
        for pid in outdated {
            if let Some(known) = self.published.peek(&pid).filter(|_| self.with_ranges) {
                self.publish(known.key, known.exec_pages, space_of(pid));
            }
        }
    }

    /// Notes the processes for which a file has come since they were published.
    pub fn look_for_arrivals(&mut self) {
        let has_news = |known: &Published| known.pending.iter().any(|module| !module.is_pending());
        self.outdated.extend(self.published.iter().filter(|it| has_news(it.1)).map(|it| it.0));
    }

    pub fn withdraw(&mut self, pid: u32) {
        self.published.pop(&pid).inspect(|old| self.remove(old));
        self.runtimes.jvms.forget(pid);
        self.runtimes.engines.forget(pid);
    }

    pub fn withdraw_all(&mut self) {
        while let Some((_, old)) = self.published.pop_lru() {
            self.remove(&old);
        }
    }

    fn remove(&self, old: &Published) {
        self.processes.remove(&old.key);
        if old.entry.has_interpreter != 0 {
            self.runtimes.withdraw(old.key);
        }
        if old.entry.has_jvm != 0 {
            self.runtimes.jvms.withdraw(old.key);
        }
        self.remove_ranges(old);
    }

    fn remove_ranges(&self, old: &Published) {
        (0..old.parts).for_each(|part| self.ranges.remove(&range_key(old.entry, part)));
    }

    fn code_ranges(
        &mut self,
        code: &[&Mapping],
        standing: Standing,
        v8: Option<&v8::Build>,
    ) -> Vec<(u64, CodeRange)> {
        let mut ranges = Vec::new();
        for mapping in code {
            let kind = match rule_without_rows(&mapping.module).kind {
                Rule::FRAME_POINTER if standing == Standing::SendCopy => Rule::UNSUPPORTED,
                Rule::FRAME_POINTER if v8.is_some() => Rule::V8_GENERATED,
                kind => kind,
            };
            let range = CodeRange {
                end: mapping.end,
                to_offset: mapping.file_offset(0),
                kind: kind.into(),
                module: self.rows.number(&mapping.module).unwrap_or(0),
            };
            match v8.and_then(|build| build.builtins_in(mapping)) {
                Some(Range { start, end }) => ranges.extend([
                    (mapping.start, CodeRange { end: start, ..range }),
                    (start, CodeRange { end, kind: Rule::V8_BUILTIN.into(), module: 0, ..range }),
                    (end, range),
                ]),
                None => ranges.push((mapping.start, range)),
            }
        }
        ranges.retain(|(start, range)| *start < range.end);
        ranges.dedup_by(|(start, range), (_, before)| {
            let continues =
                before.end == *start && CodeRange { end: range.end, ..*before } == *range;
            if continues {
                before.end = range.end;
            }
            continues
        });
        ranges
    }

    /// Called after each drain.
    pub fn evict_unused(&mut self) {
        let in_use = self.published.iter().flat_map(|(_, known)| &known.modules).copied().collect();
        self.rows.evict_unused(&in_use);
    }
}

/// The mappings to publish, in order.
fn code_of<'a>(space: &'a AddressSpace, chosen: Option<&Chosen>) -> Vec<&'a Mapping> {
    let mut code: Vec<&Mapping> = match chosen {
        Some(chosen) => {
            chosen.iter().filter_map(|(start, _)| space.find(*start, u64::MAX)).collect()
        }
        None => space.mappings().collect(),
    };
    code.retain(|mapping| mapping.executable && mapping.end < NO_START);
    code.sort_unstable_by_key(|mapping| mapping.start);
    code.dedup_by_key(|mapping| mapping.start);
    code
}

fn range_key(entry: ProcessEntry, part: u32) -> PartKey {
    PartKey { table: entry.ranges, page: 0, part }
}

/// Always at least one, since a missing part means "not loaded".
fn range_parts(ranges: &[(u64, CodeRange)]) -> Vec<RangePart> {
    let part = |number: usize| {
        let own = |index: usize| ranges.get(number * RANGES_PER_PART + index);
        let start = |index| own(index).map_or(NO_START, |(start, _)| *start);
        RangePart {
            next: start(RANGES_PER_PART),
            starts: std::array::from_fn(start),
            ranges: std::array::from_fn(|index| {
                own(index).map(|(_, range)| *range).unwrap_or_default()
            }),
        }
    };
    (0..ranges.len().div_ceil(RANGES_PER_PART).max(1)).map(part).collect()
}

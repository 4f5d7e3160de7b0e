//! The kernel's own events: mappings, forks, execs, exits and throttling. One ring for each CPU.

use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::{Acquire, Release};

use anyhow::{Context, Result};
use perf_event_open_sys::bindings as sys;
use rustix::param::page_size;

use crate::files::MappedFile;
use crate::process::{MapsLine, TaskEvent};
use crate::source::events::{Counter, Scope};
use crate::sys::shared_words::SharedWords;

const HEAD: usize = std::mem::offset_of!(sys::perf_event_mmap_page, data_head);
const TAIL: usize = std::mem::offset_of!(sys::perf_event_mmap_page, data_tail);
const LEAST_BYTES: usize = 16 << 10;
const KSYMBOL_REMOVED: u16 = 1;

pub enum Notice {
    Task(TaskEvent),
    NewThread {
        pid: u32,
    },
    /// `id` is the event's as we opened it, `instance` that of the inherited copy.
    Throttle {
        id: u64,
        instance: u64,
        stopped: bool,
    },
    Lost(u64),
}

pub struct Ring {
    pub counter: Counter,
    memory: SharedWords,
    data_bytes: u64,
    enabled_ns: u64,
}

impl Ring {
    pub fn open(cpu: u32, bytes: usize, with_data: bool) -> Result<Self> {
        let mut attr = sys::perf_event_attr {
            type_: sys::PERF_TYPE_SOFTWARE,
            config: sys::PERF_COUNT_SW_DUMMY.into(),
            sample_type: sys::PERF_SAMPLE_TIME.into(),
            ..Default::default()
        };
        attr.set_mmap(1);
        attr.set_mmap2(1);
        attr.set_mmap_data(with_data.into());
        attr.set_comm(1);
        attr.set_comm_exec(1);
        attr.set_task(1);
        attr.set_ksymbol(1);
        attr.set_sample_id_all(1);
        // Wake us at once: a short-lived process's files must be opened while it lives.
        attr.set_watermark(1);
        attr.__bindgen_anon_2.wakeup_watermark = 1;
        let counter = Counter::open(attr, Scope::Cpu, cpu)?;
        // Without CAP_IPC_LOCK the rings of all a user's profilers share one allowance.
        let mut sizes = std::iter::successors(Some(bytes.div_ceil(page_size())), |pages| {
            (pages * page_size() > LEAST_BYTES && *pages > 1).then_some(pages / 2)
        });
        let (memory, pages) = sizes
            .find_map(|pages| Some((SharedWords::map(&counter, (pages + 1) * page_size()).ok()?, pages)))
            .context("cannot map a ring for the kernel's events: raise kernel.perf_event_mlock_kb or `ulimit -l`")?;
        counter.enable().context("cannot enable the kernel's mapping events")?;
        Ok(Self { counter, memory, data_bytes: (pages * page_size()) as u64, enabled_ns: 0 })
    }

    pub fn bytes(&self) -> usize {
        self.data_bytes as usize
    }

    /// A CPU that has been offline, however briefly, has dropped its events for good.
    pub fn is_dead(&mut self) -> bool {
        let enabled_ns = self.counter.read().map_or(0, |reading| reading.enabled_ns);
        std::mem::replace(&mut self.enabled_ns, enabled_ns) == enabled_ns
    }

    /// Appends the words of all waiting records.
    pub fn read(&self, into: &mut Vec<u64>) {
        let head = self.memory.at(HEAD).load(Acquire);
        let mut tail = self.memory.at(TAIL).load(Acquire);
        while tail < head {
            let start = tail % self.data_bytes;
            let bytes = (head - tail).min(self.data_bytes - start);
            let known = into.len();
            into.resize(known + bytes as usize / size_of::<u64>(), 0);
            // The data follows one page of header.
            self.memory.read(page_size() + start as usize, &mut into[known..]);
            tail += bytes;
        }
        self.memory.at(TAIL).store(tail, Release);
    }
}

/// Records from all rings. A build makes thousands a second, so they share one buffer.
#[derive(Default)]
pub struct Records {
    words: Vec<u64>,
    /// Each one's time and words, the latest first.
    order: Vec<(u64, Range<usize>)>,
}

impl Records {
    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    /// Returns how many bytes have come.
    pub fn read<'a>(&mut self, rings: impl Iterator<Item = &'a Ring>) -> usize {
        let left = self.order.iter().rev().flat_map(|(_, range)| &self.words[range.clone()]);
        let left: Vec<u64> = left.copied().collect();
        self.order.clear();
        self.words.clear();
        self.words.extend(&left);
        rings.for_each(|ring| ring.read(&mut self.words));
        let mut start = 0;
        while let Some(header) = self.words.get(start) {
            let end =
                self.words.len().min(start + ((header >> 48) as usize / size_of::<u64>()).max(1));
            self.order.push((time_of(&self.words[start..end]), start..end));
            start = end;
        }
        self.order.sort_by_key(|(time, _)| *time);
        self.order.reverse();
        size_of_val(&self.words[left.len()..])
    }

    /// Takes the earliest one, unless it is later than `until`.
    pub fn next(&mut self, until: u64) -> Option<(u64, Notice)> {
        loop {
            let (time, range) = self.order.pop_if(|(time, _)| *time <= until)?;
            if let Some(notice) = parse(&self.words[range]) {
                return Some((time, notice));
            }
        }
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.counter.as_fd()
    }
}

fn halves(word: u64) -> (u32, u32) {
    (word as u32, (word >> 32) as u32)
}

fn text(words: &[u64]) -> &[u8] {
    bytemuck::cast_slice::<u64, u8>(words).split(|byte| *byte == 0).next().unwrap_or_default()
}

fn time_of(record: &[u64]) -> u64 {
    match (record.first().map_or(0, |header| *header as u32), record) {
        (sys::PERF_RECORD_FORK | sys::PERF_RECORD_EXIT, &[_, _, _, time, ..]) => time,
        (sys::PERF_RECORD_THROTTLE | sys::PERF_RECORD_UNTHROTTLE, &[_, time, ..]) => time,
        (
            sys::PERF_RECORD_MMAP2 | sys::PERF_RECORD_COMM | sys::PERF_RECORD_KSYMBOL,
            &[.., time],
        ) => time,
        _ => 0,
    }
}

fn parse(record: &[u64]) -> Option<Notice> {
    let (&header, body) = record.split_first()?;
    let (kind, misc) = (header as u32, u32::from((header >> 32) as u16));
    let task = |event| Some(Notice::Task(event));
    match (kind, body) {
        (
            sys::PERF_RECORD_MMAP2,
            &[ids, start, length, offset, device, inode, _, _, ref path @ .., _],
        ) => {
            let ((pid, tid), (major, minor)) = (halves(ids), halves(device));
            let file = MappedFile {
                pid,
                tid,
                start,
                end: start.saturating_add(length),
                device: rustix::fs::makedev(major, minor),
                inode,
                executable: misc & sys::PERF_RECORD_MISC_MMAP_DATA == 0,
                path: text(path).to_vec(),
                age: None,
            };
            task(TaskEvent::Map(MapsLine { file, offset }))
        }
        // A task outside our PID namespace has the PID 0.
        (sys::PERF_RECORD_COMM, &[ids, ..])
            if misc & sys::PERF_RECORD_MISC_COMM_EXEC != 0 && ids as u32 != 0 =>
        {
            task(TaskEvent::Exec { pid: ids as u32 })
        }
        (sys::PERF_RECORD_FORK, &[pids, ..]) => match halves(pids) {
            (0, _) => None,
            (child, parent) if child == parent => Some(Notice::NewThread { pid: child }),
            (child, parent) => task(TaskEvent::Fork { parent, child }),
        },
        (sys::PERF_RECORD_EXIT, &[pids, tids, ..]) if pids as u32 == tids as u32 => {
            task(TaskEvent::Exit { pid: pids as u32 })
        }
        (sys::PERF_RECORD_KSYMBOL, &[address, details, ref name @ .., _]) => {
            let is_added = (details >> 48) as u16 & KSYMBOL_REMOVED == 0;
            let added = is_added
                .then(|| (details as u32, String::from_utf8_lossy(text(name)).into_owned()));
            task(TaskEvent::KernelSymbol { address, added })
        }
        (sys::PERF_RECORD_THROTTLE | sys::PERF_RECORD_UNTHROTTLE, &[_, id, instance, ..]) => {
            Some(Notice::Throttle { id, instance, stopped: kind == sys::PERF_RECORD_THROTTLE })
        }
        (sys::PERF_RECORD_LOST, &[_, count, ..]) => Some(Notice::Lost(count)),
        _ => None,
    }
}

//! Follows running processes through the kernel's events, and reads `/proc` for older ones.

use std::io::ErrorKind;
use std::time::Duration;

use collector_common::counts::ProcessKey;

use super::procfs::{MapsLine, Procfs};
use super::{AddressSpace, Mapping, Processes, moved_code};
use crate::HashMap;
use crate::files::LiveModules;

/// Every so many drains all processes are checked, in case the event of an exit was missed.
const FULL_SWEEP_EVERY: u64 = 32;
/// Twice what the kernel usually allows a process.
const MAX_MAPPINGS: usize = 1 << 17;
/// A process's further files are opened only when they are needed.
const MANY_MAPPINGS: usize = 1024;

pub enum TaskEvent {
    Map(MapsLine),
    Fork {
        parent: u32,
        child: u32,
    },
    Exec {
        pid: u32,
    },
    /// The main thread has exited; others may go on.
    Exit {
        pid: u32,
    },
    KernelSymbol {
        address: u64,
        added: Option<(u32, String)>,
    },
}

/// What an event means for the tables that the BPF program has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// The PID now names another program image.
    NewImage(u32),
    /// The PID has gone to a process that is not followed.
    Stranger(u32),
    /// The process has more code.
    Extended(u32),
    /// Some of its addresses now mean other code.
    Replaced(u32),
}

#[derive(Default)]
struct Followed {
    /// The image that its samples last named.
    key: Option<ProcessKey>,
    /// When its mappings were last read from `/proc`.
    scanned_at: u64,
    /// Events may have been missed, so `/proc` must be read again.
    stale: bool,
    exited: bool,
    gone: bool,
}

pub struct Tracker {
    pub procfs: Procfs,
    pub modules: LiveModules,
    /// The BPF programs and trampolines that were loaded while we watched.
    pub kernel_programs: AddressSpace,
    /// Processes whose mappings we were not allowed to read.
    pub unreadable: u64,
    processes: Processes,
    followed: HashMap<u32, Followed>,
    follow_all: bool,
    with_data: bool,
    drains: u64,
    forgotten_before: u64,
}

impl Tracker {
    /// Unless `follow_all`, only processes that are named or sampled are followed, with their children.
    pub fn new(procfs: Procfs, follow_all: bool, with_data: bool) -> Self {
        Self {
            modules: LiveModules::new(procfs.root().to_owned()),
            procfs,
            kernel_programs: AddressSpace::default(),
            unreadable: 0,
            processes: Processes::default(),
            followed: HashMap::default(),
            follow_all,
            with_data,
            drains: 0,
            forgotten_before: 0,
        }
    }

    pub fn space(&self, pid: u32, time: u64) -> Option<&AddressSpace> {
        self.processes.at(pid, time)
    }

    /// Whether [`Self::space`] still gives the image that `key` names. Older ones are forgotten.
    pub fn remembers(&self, key: ProcessKey, time: u64) -> bool {
        time >= self.forgotten_before
            || self.followed.get(&key.pid).is_some_and(|it| it.key == Some(key))
    }

    pub fn follows(&self, pid: u32) -> bool {
        self.followed.contains_key(&pid)
    }

    pub fn is_gone(&self, pid: u32) -> bool {
        self.followed.get(&pid).is_some_and(|followed| followed.exited) && !self.procfs.exists(pid)
    }

    /// Follows a process whose exec is among the events still to come.
    pub fn follow_new(&mut self, pid: u32) {
        self.followed.insert(pid, Followed::default());
    }

    pub fn apply(&mut self, event: TaskEvent, time: u64, now: u64) -> Option<Change> {
        match event {
            TaskEvent::Map(mut line) if self.follows(line.file.pid) => {
                line.file.age = Some(Duration::from_nanos(now.saturating_sub(time)));
                self.map(&line, [None; 2], time)
            }
            TaskEvent::Fork { parent, child } => self.fork(parent, child, time, now),
            TaskEvent::Exec { pid } if self.follow_all || self.follows(pid) => {
                let before = self.begin_image(pid);
                if before.is_some_and(|before| before.scanned_at > time) {
                    // What we read was already the new program's.
                    self.processes.remove(pid);
                }
                self.processes.exec(pid, time);
                Some(Change::NewImage(pid))
            }
            TaskEvent::Exit { pid } => {
                self.followed.get_mut(&pid)?.exited = true;
                None
            }
            TaskEvent::KernelSymbol { address, added } => {
                let (length, name) = added?;
                self.kernel_programs.map(Mapping::of_kernel_program(address, length, &name), time);
                None
            }
            TaskEvent::Map(_) | TaskEvent::Exec { .. } => None,
        }
    }

    fn begin_image(&mut self, pid: u32) -> Option<Followed> {
        self.modules.image_ended(pid);
        self.followed.insert(pid, Followed::default())
    }

    fn fork(&mut self, parent: u32, child: u32, time: u64, now: u64) -> Option<Change> {
        if self.follow_all && !self.follows(parent) {
            self.scan(parent, now);
        }
        let Some(known) = self.followed.get(&parent) else {
            let earlier = self.followed.get_mut(&child).filter(|earlier| earlier.exited)?;
            earlier.gone = true;
            return Some(Change::Stranger(child));
        };
        // A parent that was read after the fork may have exited, or be another program, by then.
        let stale = known.stale || known.scanned_at > time;
        self.begin_image(child);
        self.followed.get_mut(&child)?.stale = stale;
        self.processes.fork(parent, child, time);
        Some(Change::NewImage(child))
    }

    fn mapping_of(&mut self, MapsLine { file, offset }: &MapsLine) -> Mapping {
        let is_crowded = self.space(file.pid, u64::MAX).is_some_and(|it| it.size() > MANY_MAPPINGS);
        let later = (is_crowded && file.executable).then(|| self.modules.put_off(file)).flatten();
        let (module, offset) =
            later.map_or_else(|| self.modules.place(file, *offset), |it| (it, *offset));
        Mapping { start: file.start, end: file.end, offset, executable: file.executable, module }
    }

    /// The file's mapping that `copy` stands for, if it holds moved code.
    fn original(
        &mut self,
        copy: &Mapping,
        pid: u32,
        neighbours: [Option<&MapsLine>; 2],
    ) -> Option<Mapping> {
        let neighbours = neighbours.map(|line| Some(self.mapping_of(line?)));
        let is_equal = |moved: &Mapping| moved_code::is_in_memory(moved, pid, &self.modules);
        let mut guesses = neighbours.iter().flatten().filter_map(|it| moved_code::beside(copy, it));
        let seen =
            self.space(pid, u64::MAX).and_then(|it| moved_code::original(copy, it, is_equal));
        seen.or_else(|| guesses.find(is_equal))
    }

    /// `neighbours` are the files mapped before and after it, where `/proc` shows them.
    fn map(
        &mut self,
        line: &MapsLine,
        neighbours: [Option<&MapsLine>; 2],
        time: u64,
    ) -> Option<Change> {
        let (file, mut mapping) = (&line.file, self.mapping_of(line));
        if moved_code::may_be_copy(&mapping) {
            mapping = self.original(&mapping, file.pid, neighbours).unwrap_or(mapping);
        }
        if self.space(file.pid, u64::MAX).is_some_and(|space| space.has(&mapping)) {
            return None;
        }
        let replaced = self.processes.map(file.pid, mapping, time);
        file.executable.then_some(if replaced {
            Change::Replaced(file.pid)
        } else {
            Change::Extended(file.pid)
        })
    }

    /// Makes sure that the mappings of a process that has just been sampled are known.
    pub fn learn(&mut self, key: ProcessKey, time: u64, now: u64) {
        let known = self.followed.get(&key.pid);
        if known.is_none_or(|known| known.stale) {
            if known.and_then(|known| known.key).is_some_and(|earlier| earlier != key) {
                self.begin_image(key.pid);
                self.processes.exec(key.pid, time);
            }
            self.scan(key.pid, now);
        }
        if let Some(followed) = self.followed.get_mut(&key.pid) {
            followed.key = Some(key);
        }
    }

    pub fn scan(&mut self, pid: u32, now: u64) {
        let lines = self.procfs.mappings(pid).unwrap_or_else(|error| {
            self.unreadable += u64::from(error.kind() == ErrorKind::PermissionDenied);
            Vec::new()
        });
        let followed = self.followed.entry(pid).or_default();
        followed.scanned_at = now;
        followed.stale = !self.procfs.is_ours;
        followed.exited |= lines.is_empty();
        let with_data = self.with_data;
        let files: Vec<_> = lines.iter().filter(|line| line.file.inode != 0).collect();
        for line in lines.iter().filter(|line| line.file.executable || with_data) {
            let before =
                files[..files.partition_point(|it| it.file.start < line.file.start)].last();
            let after = files.get(files.partition_point(|it| it.file.start <= line.file.start));
            // What replaces nothing is taken to have been there all along.
            let space = self.space(pid, u64::MAX);
            let replaces =
                space.is_some_and(|space| space.overlaps(line.file.start, line.file.end));
            self.map(line, [before.copied(), after.copied()], if replaces { now } else { 0 });
        }
    }

    /// Events were missed.
    pub fn distrust_all(&mut self) {
        self.followed.values_mut().for_each(|followed| followed.stale = true);
    }

    /// Called after a drain, when no sample from before `drained_until` is left. Returns the
    /// processes that it has let go of.
    pub fn sweep(&mut self, drained_until: u64) -> Vec<u32> {
        self.drains += 1;
        self.forgotten_before = drained_until;
        let check_all = self.drains.is_multiple_of(FULL_SWEEP_EVERY) || !self.procfs.is_ours;
        let mut removed = Vec::new();
        self.followed.retain(|&pid, followed| {
            if followed.gone {
                self.processes.remove(pid);
                self.modules.image_ended(pid);
                removed.push(pid);
                return false;
            }
            // Its last samples may be in the half that is now being written, so it stays once more.
            followed.gone = (followed.exited || check_all) && !self.procfs.exists(pid);
            self.processes.forget_before(pid, drained_until);
            true
        });
        self.kernel_programs.forget_before(drained_until);
        self.reread_swollen(drained_until);
        self.modules.trim();
        removed
    }

    /// Whether the next sweep will forget a process.
    pub(crate) fn has_gone_processes(&self) -> bool {
        self.followed.values().any(|followed| followed.gone)
    }

    /// The kernel reports no unmapping, so a process that keeps mapping at fresh addresses piles
    /// up mappings that are long gone.
    fn reread_swollen(&mut self, time: u64) {
        let is_swollen =
            |pid: &u32| self.space(*pid, u64::MAX).is_some_and(|space| space.size() > MAX_MAPPINGS);
        for pid in self.followed.keys().copied().filter(is_swollen).collect::<Vec<u32>>() {
            self.processes.exec(pid, time);
            self.scan(pid, time);
        }
    }
}

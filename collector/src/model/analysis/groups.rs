//! The keys that samples are grouped by, and the names of the groups.

use std::cell::OnceCell;

use crate::model::{
    Entry, Function, FunctionId, Functions, NO_PID, Profile, UnwindEnd, Verdict, View, Weight,
};
use crate::{HashMap, HashSet, IndexMap};

/// What samples can be grouped by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    /// The process ID, with its name.
    Process,
    /// The thread's name.
    Thread,
    /// The thread's ID, with its name.
    Tid,
    /// The container, with its pod.
    Container,
    /// The function that holds the sample.
    Symbol,
    /// The module that holds the sample.
    Module,
    /// Consistent, repaired, torn or unchecked.
    Verdict,
}

impl Group {
    pub(crate) const ALL: [Self; 7] = [
        Self::Process,
        Self::Thread,
        Self::Tid,
        Self::Container,
        Self::Symbol,
        Self::Module,
        Self::Verdict,
    ];

    /// The name that perf has for it.
    pub(crate) const fn alias(self) -> Option<&'static str> {
        match self {
            Self::Process => Some("pid"),
            Self::Thread => Some("comm"),
            Self::Symbol => Some("function"),
            Self::Module => Some("dso"),
            Self::Tid | Self::Container | Self::Verdict => None,
        }
    }

    pub const fn name(self) -> &'static str {
        match self {
            Self::Process => "process",
            Self::Thread => "thread",
            Self::Tid => "tid",
            Self::Container => "container",
            Self::Symbol => "symbol",
            Self::Module => "module",
            Self::Verdict => "verdict",
        }
    }
}

/// Names the groups that entries fall in.
pub struct Grouper<'a> {
    profile: &'a Profile,
    view: View,
    process_names: OnceCell<HashMap<u32, &'a str>>,
    /// The processes with a thread of another name than their own.
    with_named_threads: OnceCell<HashSet<u32>>,
    known: HashMap<(&'static str, usize), Option<FunctionId>>,
}

impl Profile {
    pub fn grouper(&self, view: View) -> Grouper<'_> {
        Grouper {
            profile: self,
            view,
            process_names: OnceCell::new(),
            with_named_threads: OnceCell::new(),
            known: HashMap::default(),
        }
    }

    /// Samples carry only their thread's name. A process goes by that of its main thread, whose
    /// whole stacks start in the program; failing that, by the program's; or by its busiest thread's.
    pub(crate) fn process_names(&self) -> HashMap<u32, &str> {
        let tables = &self.tables;
        let programs: Vec<_> =
            tables.mappings.iter().map(|(_, it)| it.is_program().then(|| it.file_name())).collect();
        let program = |frame| programs[tables.frames[frame].mapping?.index()];
        let mut names = IndexMap::<(u32, u8, &str), Weight>::default();
        for (entry, weight) in &self.entries {
            let (task, mut frames) = (self.task(entry), tables.frames_of(entry.repaired));
            let is_whole = entry.unwind == Some(UnwindEnd::Whole);
            let (rank, name) = match is_whole.then(|| frames.next_back().and_then(program)) {
                _ if task.tid == Some(task.pid) => (3, &*task.comm),
                Some(Some(_)) => (2, &*task.comm),
                Some(None) if let Some(program) = frames.find_map(program) => (1, program),
                _ => (0, &*task.comm),
            };
            *names.entry((task.pid, rank, name)).or_default() += *weight;
        }
        names.sort_by_cached_key(|(_, rank, _), weight| (*rank, weight.samples));
        names.into_keys().map(|(pid, _, name)| (pid, name)).collect()
    }
}

impl Grouper<'_> {
    /// The process, and under it the thread's name if that tells more.
    pub(crate) fn process_roots(
        &mut self,
        entry: &Entry,
        functions: &mut Functions,
    ) -> [Option<FunctionId>; 2] {
        let (profile, pid) = (self.profile, self.profile.task(entry).pid);
        let with_named_threads = self.with_named_threads.get_or_init(|| {
            let names = self.process_names.get_or_init(|| profile.process_names());
            let tasks = profile.entries.keys().map(|entry| profile.task(entry));
            tasks.filter(|task| names[&task.pid] != &*task.comm).map(|task| task.pid).collect()
        });
        let names_thread = pid == NO_PID || with_named_threads.contains(&pid);
        let thread = self.label(Group::Thread, entry, functions).filter(|_| names_thread);
        [self.label(Group::Process, entry, functions), thread]
    }

    /// `None` where the profile does not say.
    pub fn label(
        &mut self,
        group: Group,
        entry: &Entry,
        functions: &mut Functions,
    ) -> Option<FunctionId> {
        let leaf = functions.physical(entry.stack(self.view).leaf);
        let key = match group {
            Group::Process | Group::Thread | Group::Tid | Group::Container => entry.task.index(),
            Group::Symbol | Group::Module => leaf.index(),
            Group::Verdict => Verdict::NAMES.iter().position(|it| *it == entry.verdict.name())?,
        };
        *self.known.entry((group.name(), key)).or_insert_with(|| {
            let task = self.profile.task(entry);
            let name = match group {
                Group::Process if task.pid == NO_PID => return None,
                Group::Process => {
                    let names = self.process_names.get_or_init(|| self.profile.process_names());
                    format!("{} ({})", names[&task.pid], task.pid)
                }
                Group::Thread => task.comm.to_string(),
                Group::Tid => task.label(),
                Group::Container => {
                    let container = task.container.as_deref()?;
                    let name = container.name.clone();
                    let name = name.unwrap_or_else(|| container.id.chars().take(12).collect());
                    container.pod.as_ref().map_or(name.clone(), |pod| format!("{pod}/{name}"))
                }
                Group::Symbol => functions[leaf].name.to_string(),
                Group::Module => functions[leaf].module_name().to_owned(),
                Group::Verdict => entry.verdict.name().to_owned(),
            };
            (!name.is_empty()).then(|| functions.table.intern(Function::group(&name)))
        })
    }
}

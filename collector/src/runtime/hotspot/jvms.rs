//! Which processes run a JVM. One is read when a stack first passes through its generated code.

use std::num::NonZeroUsize;
use std::sync::Arc;

use anyhow::Result;
use aya::Ebpf;
use collector_common::counts::ProcessKey;
use collector_common::hotspot::Vm;
use lru::LruCache;

use super::Reader;
use super::jvm::{Failure, Jvm, VERSIONS};
use crate::process::{AddressSpace, FilePart, LiveMemory, Mapping, Procfs};
use crate::runtime::Notices;
use crate::sys::bpf_map::BpfMap;

const LIBRARY: &str = "libjvm.so";
/// The names of the JDK's own classes are in these, on pages that the JVM may never touch.
const ARCHIVES: [&str; 2] = [".jsa", ".aot"];
const MAX_PROCESSES: NonZeroUsize = NonZeroUsize::new(8192).unwrap();
/// A JVM runs next to no generated code before it is ready.
const MAX_TRIES: u32 = 16;
const SPARSE_PLACES: &str = "Within a compiled Java method, lines and inlined methods are those of \
    the next call or safepoint. For exact ones, start java with -XX:+UnlockDiagnosticVMOptions \
    -XX:+DebugNonSafepoints.";

enum State {
    NoLibrary,
    Unread {
        tries: u32,
    },
    /// It has the library and has made no JVM, as of this many executable mappings.
    Dormant {
        mappings: Option<usize>,
    },
    Read(Arc<Jvm>),
    Refused,
}

/// What the program is to do in a process's anonymous code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing {
    FollowFramePointers,
    /// So that we come to read its JVM.
    SendCopy,
    StepThroughJvm,
}

pub(crate) struct Jvms {
    /// The IDs of processes whose standing has changed since they were published.
    pub changed: Vec<u32>,
    states: LruCache<u32, (ProcessKey, State)>,
    published: BpfMap<ProcessKey, Vm>,
}

impl Jvms {
    pub fn take(object: &mut Ebpf) -> Result<Self> {
        let published = BpfMap::take(object, "JVMS")?;
        Ok(Self { changed: Vec::new(), states: LruCache::sparse(MAX_PROCESSES), published })
    }

    fn state(&mut self, process: ProcessKey) -> Option<&mut State> {
        self.states.get_mut(&process.pid).filter(|(key, _)| *key == process).map(|(_, state)| state)
    }

    pub fn publish(&mut self, process: ProcessKey, code: &[&Mapping]) -> Standing {
        let is_unread = match self.state(process) {
            Some(State::Read(jvm)) => {
                let vm = jvm.vm;
                return match self.published.insert(&process, &vm) {
                    Ok(()) => Standing::StepThroughJvm,
                    Err(_) => Standing::SendCopy,
                };
            }
            Some(State::Unread { .. }) => return Standing::SendCopy,
            Some(State::Dormant { mappings }) => *mappings.get_or_insert(code.len()) != code.len(),
            Some(State::Refused) => false,
            None | Some(State::NoLibrary) => code.iter().copied().any(is_library),
        };
        if !is_unread {
            return Standing::FollowFramePointers;
        }
        self.states.put(process.pid, (process, State::Unread { tries: 0 }));
        Standing::SendCopy
    }

    pub fn withdraw(&self, process: ProcessKey) {
        self.published.remove(&process);
    }

    /// Lets go of its files.
    pub fn forget(&mut self, pid: u32) {
        self.states.pop(&pid);
    }

    /// Of a JVM that was read before.
    pub fn reader(&mut self, process: ProcessKey, procfs: &Procfs) -> Option<Reader> {
        let State::Read(jvm) = self.state(process)? else { return None };
        Some(Reader::new(Arc::clone(jvm), process, LiveMemory::of(procfs, process.pid)))
    }

    /// Reads the process's JVM, if it has one that is still unread.
    pub fn look_at(
        &mut self,
        process: ProcessKey,
        (procfs, space): (&Procfs, &AddressSpace),
        notices: &mut Notices,
    ) {
        let tries = match self.state(process) {
            None => 0,
            Some(State::Unread { tries }) => *tries,
            Some(_) => return,
        };
        let state = match space.mappings().find(|mapping| is_library(mapping)) {
            None => State::NoLibrary,
            Some(library) if library.module.is_expected() => State::Unread { tries },
            Some(library) => match read(process.pid, library, procfs) {
                Ok(jvm) => {
                    if jvm.has_sparse_places {
                        notices.add(SPARSE_PLACES.into());
                    }
                    State::Read(Arc::new(jvm))
                }
                Err(Failure::NotReady) if tries < MAX_TRIES => State::Unread { tries: tries + 1 },
                Err(Failure::NotReady) => State::Dormant { mappings: None },
                Err(failure) => {
                    if procfs.is_running(process.pid) {
                        notices.add(notice(&failure, &library.module.path));
                    }
                    State::Refused
                }
            },
        };
        if !matches!(state, State::NoLibrary | State::Unread { .. }) {
            self.changed.push(process.pid);
        }
        self.states.put(process.pid, (process, state));
    }
}

fn is_library(mapping: &Mapping) -> bool {
    mapping.executable && mapping.module.path.rsplit('/').next() == Some(LIBRARY)
}

fn read(pid: u32, library: &Mapping, procfs: &Procfs) -> Result<Jvm, Failure> {
    if LiveMemory::is_denied(procfs, pid) {
        return Err(Failure::Denied);
    }
    let mut memory = LiveMemory::of(procfs, pid);
    let lines = procfs.mappings(pid).unwrap_or_default();
    // The names in its tables are constants that the JVM itself never reads.
    memory.files = FilePart::open_all(&lines, &[LIBRARY], procfs);
    let jvm = Jvm::read(library, &mut memory)?;
    Ok(Jvm { archives: FilePart::open_all(&lines, &ARCHIVES, procfs), ..jvm })
}

fn notice(failure: &Failure, path: &str) -> String {
    let name = match failure {
        Failure::Denied | Failure::NotReady => {
            return format!(
                "A JVM shows only native frames ({path}): reading its memory needs CAP_SYS_PTRACE."
            );
        }
        Failure::Unknown { version: Some(version) } => format!("This build of Java {version}"),
        Failure::Unknown { version: None } => "This JVM".into(),
    };
    let known = VERSIONS.map(|version| version.to_string()).join(", ");
    format!("{name} shows only native frames ({path}): collector reads HotSpot {known}, on x86-64.")
}

//! Which files hold V8, and which processes run it.

use std::num::NonZeroUsize;
use std::sync::Arc;

use collector_common::counts::ProcessKey;
use lru::LruCache;

use super::{Build, Reader};
use crate::process::{FilePart, LiveMemory, Mapping, Procfs};
use crate::runtime::Notices;
use crate::runtime::budget::Budget;
use crate::runtime::builds::Builds;

const MAX_PROCESSES: NonZeroUsize = NonZeroUsize::new(8192).unwrap();

pub(super) struct Engine {
    pub build: Arc<Build>,
    pub budget: Budget,
    /// The sources of Node's own modules are in its file, on pages that it may never touch.
    files: Arc<[FilePart]>,
}

struct Running {
    process: ProcessKey,
    build: Arc<Build>,
    path: String,
    /// From the first time that it is read.
    engine: Option<Arc<Engine>>,
}

pub(crate) struct Engines {
    builds: Builds<Build>,
    running: LruCache<u32, Running>,
}

impl Engines {
    pub fn new() -> Self {
        Self { builds: Builds::new(), running: LruCache::sparse(MAX_PROCESSES) }
    }

    /// The build in a mapping of the process, which then counts as running it.
    pub fn look_at(
        &mut self,
        process: ProcessKey,
        Mapping { module, .. }: &Mapping,
        notices: &mut Notices,
    ) -> Option<Arc<Build>> {
        let binary = module.binary()?;
        let build = self.builds.get(module, notices, || Build::recognise(module, &binary))?;
        if self.running.get(&process.pid).is_none_or(|it| it.process != process) {
            let (build, path) = (Arc::clone(&build), module.path.to_string());
            self.running.put(process.pid, Running { process, build, path, engine: None });
        }
        Some(build)
    }

    /// Lets go of its files.
    pub fn forget(&mut self, pid: u32) {
        self.running.pop(&pid);
    }

    /// `None` if the process is not known to run V8, has ended, or may not be read.
    pub fn reader(
        &mut self,
        process: ProcessKey,
        procfs: &Procfs,
        notices: &mut Notices,
    ) -> Option<Reader> {
        let Running { build, path, engine, .. } =
            self.running.get_mut(&process.pid).filter(|it| it.process == process)?;
        let mut memory = LiveMemory::of(procfs, process.pid);
        if !memory.is_open() {
            if LiveMemory::is_denied(procfs, process.pid) {
                let need = "reading its memory needs CAP_SYS_PTRACE";
                notices.add(format!("Node shows only native frames ({path}): {need}."));
            }
            return None;
        }
        let engine = engine.get_or_insert_with(|| {
            let lines = procfs.mappings(process.pid).unwrap_or_default();
            let files = FilePart::open_all(&lines, &[path], procfs);
            Arc::new(Engine { build: Arc::clone(build), budget: Budget::new(), files })
        });
        memory.files = Arc::clone(&engine.files);
        Some(Reader::new(Arc::clone(engine), process, memory))
    }
}

//! The modules of running processes.

use std::ffi::OsStr;
use std::hash::BuildHasher;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::contents::Contents;
use super::elf_file::ElfFile;
use super::kernel::Kernel;
use super::reach::Reach;
use super::remote::Remote;
use super::search::Search;
use super::{KernelNamer, Missing, Module, Source, path, root};
use crate::HashMap;
use crate::elf::embedded_start;
use crate::model::ModuleKind;

/// Each takes one of our memory mappings, of which the kernel usually allows 65,530.
pub(crate) const MAX_FILES: usize = 30_000;
/// Files that nothing maps are kept a while, since a build runs the same programs again and again.
const MAX_IDLE_FILES: usize = 256;
const KEEP_IDLE: Duration = Duration::from_secs(60);

/// A mapping of a running process, from the kernel's event or from `/proc/PID/maps`.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct MappedFile {
    pub pid: u32,
    pub tid: u32,
    pub start: u64,
    pub end: u64,
    /// As `makedev` packs it.
    pub device: u64,
    pub inode: u64,
    pub executable: bool,
    /// Empty or `//anon` for anonymous memory; it may end in ` (deleted)`.
    pub path: Vec<u8>,
    /// How long ago it was mapped, if we know.
    pub age: Option<Duration>,
}

impl MappedFile {
    pub(super) fn file_path(&self) -> &Path {
        OsStr::from_bytes(path::without_deleted(&self.path)).as_ref()
    }
}

/// A device, an inode, the hash of a path, and for a file inside that one the offset of its mapping.
type FileKey = (u64, u64, u64, Option<u64>);

struct Held {
    module: Arc<Module>,
    /// Where it starts in the mapped file.
    start: u64,
    used: Instant,
}

/// Takes hold of the files that running processes map, while they can still be reached.
pub struct LiveModules {
    reach: Reach,
    remote: Remote,
    search: Arc<Search>,
    files: HashMap<FileKey, Held>,
    /// Mappings whose files were not opened, since too many are held.
    pub(crate) refused: u64,
    /// Set whenever a file or a JIT compiler is new to us.
    pub(crate) has_opened: bool,
    /// Anonymous code, by process.
    compiled: HashMap<u32, Arc<Module>>,
    /// `[heap]`, `[vdso]` and the like, which all processes share.
    regions: HashMap<&'static str, Arc<Module>>,
    kernel: Arc<Module>,
}

impl LiveModules {
    pub fn new(proc_root: PathBuf) -> Self {
        let search = Arc::default();
        root::note_proc_root(&proc_root);
        let kernel = Arc::new(Kernel::live(proc_root.clone(), &search));
        Self {
            remote: Remote::new(proc_root.clone()),
            reach: Reach::new(proc_root),
            refused: 0,
            has_opened: false,
            search,
            files: HashMap::default(),
            compiled: HashMap::default(),
            regions: HashMap::default(),
            kernel: Module::of_kernel(&kernel),
        }
    }

    /// Also looks for the debug files of later mappings under `symfs`.
    pub fn search_symfs(&mut self, symfs: Option<&Path>) -> anyhow::Result<()> {
        self.search = Search::new(symfs)?;
        Ok(())
    }

    /// False if the kernel gives no names that way.
    pub(crate) fn ask_kernel_with(&self, namer: KernelNamer) -> bool {
        matches!(self.kernel.source(), Source::Kernel { kernel, .. } if kernel.ask_with(namer))
    }

    /// Called for every mapping event, so it is cheap for a file that it knows. Anonymous code
    /// gives the same module until the process execs or exits.
    pub fn module(&mut self, mapped: &MappedFile) -> Arc<Module> {
        self.place(mapped, 0).0
    }

    /// The same for a mapping from the file offset `offset` on, with its offset in the module.
    pub(crate) fn place(&mut self, mapped: &MappedFile, offset: u64) -> (Arc<Module>, u64) {
        let path = path::without_deleted(&mapped.path);
        if path == path::VDSO.as_bytes() {
            return (self.vdso(mapped), 0);
        }
        let region = match path::anonymous_region(path) {
            None if mapped.executable && path::is_jit_dump(path) => {
                self.hold_jit_dump(mapped);
                path::ANONYMOUS
            }
            None => return self.place_in_file(mapped, offset),
            Some(region) => region,
        };
        if mapped.executable && !path::is_kernel_provided(region) {
            return (self.compiled(mapped), mapped.start);
        }
        let create = || Module::with(region.into(), ModuleKind::Anonymous, None, Source::Memory);
        (Arc::clone(self.regions.entry(region).or_insert_with(create)), mapped.start)
    }

    /// For a process with thousands of libraries, to open each of which would take longer than it
    /// takes to load them. The file is opened when a stack passes through it.
    pub(crate) fn put_off(&mut self, mapped: &MappedFile) -> Option<Arc<Module>> {
        let path = path::without_deleted(&mapped.path);
        let is_plain = path.len() == mapped.path.len()
            && path::anonymous_region(path).is_none()
            && !path::is_jit_dump(path);
        let key = self.key(mapped, None);
        if let Some(held) = self.files.get(&key) {
            return Some(Arc::clone(&held.module)).filter(|module| !module.is_opened());
        }
        if !is_plain || self.files.len() >= MAX_FILES || self.remote.holds(mapped) {
            return None;
        }
        let (name, used) = (mapped.file_path().to_string_lossy().into_owned(), Instant::now());
        let (mut mapped, search) = (mapped.clone(), Arc::clone(&self.search));
        let proc_root = self.reach.proc_root.clone();
        let module = Module::lazy(name, ModuleKind::File, None, move || {
            mapped.age = Some(mapped.age.unwrap_or_default() + used.elapsed());
            open_local(&mut Reach::new(proc_root), &mapped, None, &search)
                .map(|(file, _)| file)
                .into()
        });
        self.files.insert(key, Held { module: Arc::clone(&module), start: 0, used });
        Some(module)
    }

    fn key(&self, mapped: &MappedFile, inner: Option<u64>) -> FileKey {
        let path = self.files.hasher().hash_one(path::without_deleted(&mapped.path));
        (mapped.device, mapped.inode, path, inner)
    }

    fn place_in_file(&mut self, mapped: &MappedFile, offset: u64) -> (Arc<Module>, u64) {
        let (module, _) = self.file(mapped, None);
        if !mapped.executable || module.remote().is_some() {
            return (module, offset);
        }
        // A JIT compiler that maps its code twice, to write and to run, does so with a memfd.
        if path::is_memfd(&mapped.path) && module.binary().is_none() {
            return (self.compiled(mapped), mapped.start);
        }
        if module.may_hold_another_at(offset)
            && let (inner, start @ 1..) = self.file(mapped, Some(offset))
        {
            return (inner, offset - start);
        }
        (module, offset)
    }

    /// With `inner`, the ELF file inside it that lies at that offset, and its start.
    fn file(&mut self, mapped: &MappedFile, inner: Option<u64>) -> (Arc<Module>, u64) {
        let key = self.key(mapped, inner);
        let mut known = None;
        if let Some(held) = self.files.get_mut(&key) {
            // A look at the file that came after this mapping holds for it too.
            let was_checked = mapped.age.is_some_and(|age| held.used.elapsed() < age);
            if !was_checked {
                held.used = Instant::now();
            }
            let needs_look = match held.module.source() {
                _ if held.module.remote().is_some() => !was_checked,
                Source::Elf(file) => !was_checked && !file.contents.is_on_disk(),
                // The search for a file inside is long.
                Source::Absent(Missing::NotElf) => mapped.executable && inner.is_none(),
                // This process may be easier to reach, or the inode may be another file's by now.
                _ => true,
            };
            if !needs_look {
                return (Arc::clone(&held.module), held.start);
            }
            known = Some(Arc::clone(&held.module));
        }
        let is_full = known.is_none() && self.files.len() >= MAX_FILES;
        self.refused += u64::from(is_full);
        let opened = match is_full {
            true => Err(Missing::Unreadable("too many files are mapped".into())),
            false => self.open(mapped, inner, known.as_deref()),
        };
        let (source, start) = match (opened, known) {
            (Ok(Some(opened)), _) => opened,
            (Ok(None), Some(known)) => return (known, 0),
            (Err(missing), Some(known)) if known.missing().as_ref() == Some(&missing) => {
                return (known, 0);
            }
            (opened, _) => (Source::Absent(opened.err().unwrap_or(Missing::Vanished)), 0),
        };
        let name = mapped.file_path().to_string_lossy().into_owned();
        let module = Module::with(name, ModuleKind::File, None, source);
        if !is_full {
            self.files
                .insert(key, Held { module: Arc::clone(&module), start, used: Instant::now() });
        }
        (module, start)
    }

    /// `None` if the `known` module is still the file's.
    fn open(
        &mut self,
        mapped: &MappedFile,
        inner: Option<u64>,
        known: Option<&Module>,
    ) -> Result<Option<(Source, u64)>, Missing> {
        self.has_opened = true;
        let known = known.and_then(Module::remote);
        if known.is_some() || self.remote.holds(mapped) {
            let file = self.remote.fetch(mapped, known, self.reach.root(mapped), &self.search)?;
            return Ok(file.map(|file| (Source::Remote(file), 0)));
        }
        let (file, start) = open_local(&mut self.reach, mapped, inner, &self.search)?;
        Ok(Some((Source::Elf(file), start)))
    }

    fn hold_jit_dump(&mut self, mapped: &MappedFile) {
        if let Source::Compiled(map) = self.compiled(mapped).source()
            && !self.remote.holds(mapped)
            && let Ok((file, _)) = self.reach.open(mapped)
        {
            map.use_dump(file);
        }
    }

    /// Fills `buffer` from the memory of a process. False if it cannot.
    pub(crate) fn read_memory(&self, pid: u32, address: u64, buffer: &mut [u8]) -> bool {
        self.reach.memory(pid).is_some_and(|memory| memory.read_exact_at(buffer, address).is_ok())
    }

    fn vdso(&mut self, mapped: &MappedFile) -> Arc<Module> {
        let name = path::vdso_name(mapped.start);
        if let Some(known) = self.regions.get(name).filter(|known| known.binary().is_some()) {
            return Arc::clone(known);
        }
        let binary = match name {
            path::VDSO => crate::elf::Binary::own_vdso().ok(),
            _ => self.reach.vdso(mapped),
        };
        let file = binary.map(|binary| {
            ElfFile::new(Arc::new(Contents::of_binary(binary)), name.into(), None, &self.search)
        });
        let module =
            Module::with(name.into(), ModuleKind::Vdso, None, file.ok_or(Missing::Vanished).into());
        self.regions.insert(name, Arc::clone(&module));
        module
    }

    fn compiled(&mut self, mapped: &MappedFile) -> Arc<Module> {
        let create = || {
            self.has_opened = true;
            let source = Source::Compiled(self.reach.perf_map(mapped));
            Module::with(path::ANONYMOUS.into(), ModuleKind::Anonymous, None, source)
        };
        Arc::clone(self.compiled.entry(mapped.pid).or_insert_with(create))
    }

    /// One module for the kernel, its modules, and the BPF programs that were loaded before us.
    pub fn kernel(&mut self) -> Arc<Module> {
        Arc::clone(&self.kernel)
    }

    /// The process has exec'd or exited.
    pub fn image_ended(&mut self, pid: u32) {
        if let Some(module) = self.compiled.remove(&pid)
            && let Source::Compiled(map) = module.source()
        {
            map.process_ended();
        }
    }

    /// Called after each drain: lets go of files that nothing else refers to, beyond a small cache.
    pub fn trim(&mut self) {
        let is_idle = |held: &Held| Arc::strong_count(&held.module) == 1;
        let mut idle: Vec<Instant> =
            self.files.values().filter(|held| is_idle(held)).map(|held| held.used).collect();
        idle.sort_unstable();
        let newest_dropped = idle.iter().rev().nth(MAX_IDLE_FILES).copied();
        self.files.retain(|_, held| {
            !is_idle(held) || Some(held.used) > newest_dropped && held.used.elapsed() < KEEP_IDLE
        });
        self.compiled.retain(|_, module| Arc::strong_count(module) > 1);
        self.reach.trim();
        self.remote.trim();
    }

    /// Called often: a runtime writes its perf map some time after it maps code, and whoever
    /// started it may delete the map the moment it exits.
    pub fn hold_perf_maps(&self) {
        for module in self.compiled.values() {
            if let Source::Compiled(map) = module.source() {
                map.hold();
            }
        }
    }
}

/// With `inner`, the ELF file inside it that lies at that offset. It also gives the start.
fn open_local(
    reach: &mut Reach,
    mapped: &MappedFile,
    inner: Option<u64>,
    search: &Arc<Search>,
) -> Result<(ElfFile, u64), Missing> {
    let (file, root) = reach.open_unchanged(mapped)?;
    let start = inner.map_or(Some(0), |at| embedded_start(&file, at)).ok_or(Missing::NotElf)?;
    let contents = Arc::new(Contents::of_part(file, start, root.is_ours)?.copied_if_fresh());
    Ok((ElfFile::new(contents, mapped.file_path().into(), Some(root), search), start))
}

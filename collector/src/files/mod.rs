//! The things that get mapped (files, the vDSO, JIT code, the kernel), and how to reach their bytes.

mod contents;
mod debuginfod;
mod descriptors;
mod elf_file;
mod jit_index;
mod kallsyms;
mod kernel;
mod kernel_lookup;
mod live;
mod local_file;
mod missing;
pub mod path;
mod perf_map;
mod problems;
mod reach;
mod recorded;
mod remote;
mod root;
mod running_kernel;
mod search;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

pub(crate) use contents::{Contents, LARGE_FILE};
pub(crate) use elf_file::{ElfFile, Names};
pub(crate) use kernel::Kernel;
pub use kernel::RecordedKernel;
pub(crate) use kernel_lookup::KernelNamer;
pub(crate) use live::MAX_FILES;
pub use live::{LiveModules, MappedFile};
pub(crate) use local_file::LocalFile;
pub use missing::Missing;
pub(crate) use perf_map::PerfMap;
pub use recorded::{RecordedFile, RecordedModules};
pub(crate) use remote::keep_workers_unprofiled;
pub(crate) use root::{descriptor_path, proc_self};
pub use search::SearchPaths;

use crate::elf::{Binary, SymbolKind};
use crate::model::ModuleKind;
use crate::sys::sync::lock;

/// Where a module's names come from.
pub(crate) enum Source {
    Elf(ElfFile),
    Compiled(PerfMap),
    /// `part` is the name of one kernel module, for a module that is no more than that.
    Kernel {
        kernel: Arc<Kernel>,
        part: Option<String>,
    },
    /// One function that the kernel announced: a BPF program or a trampoline.
    Program {
        name: String,
        addresses: Range<u64>,
    },
    Memory,
    /// [`Module::source`] gives what it stands for.
    Remote(remote::RemoteFile),
    Absent(Missing),
}

impl From<Result<ElfFile, Missing>> for Source {
    fn from(found: Result<ElfFile, Missing>) -> Self {
        found.map_or_else(Self::Absent, Self::Elf)
    }
}

/// One version of one mapped thing. Modules are equal only if they are the same object.
pub struct Module {
    id: u32,
    /// As the process saw it, or a name in brackets.
    pub path: String,
    pub kind: ModuleKind,
    build_id: Option<Vec<u8>>,
    source: LazyLock<Source, Box<dyn FnOnce() -> Source + Send>>,
}

impl Module {
    /// A module whose bytes, if it has any, are those of `file`.
    pub fn new(
        path: String,
        kind: ModuleKind,
        build_id: Option<Vec<u8>>,
        file: Option<File>,
    ) -> Arc<Self> {
        let elf =
            |contents| ElfFile::new(Arc::new(contents), (&path).into(), None, &Arc::default());
        let source = match (file, kind) {
            (Some(file), _) => Contents::of_file(file, true).map(elf).into(),
            (None, ModuleKind::File) => Source::Absent(Missing::NotFound),
            (None, ModuleKind::Vdso) => Source::Absent(Missing::OtherVdso),
            (None, ModuleKind::Kernel) => Source::Absent(Missing::GuestKernel),
            (None, ModuleKind::Anonymous) => Source::Memory,
        };
        Self::with(path, kind, build_id, source)
    }

    /// Kernel code that was loaded at run time. The kernel soon gives its addresses to other code,
    /// so each is a module of its own.
    pub fn of_kernel_program(name: &str, addresses: Range<u64>) -> Arc<Self> {
        let path = if name.starts_with("bpf_") { path::BPF } else { path::KERNEL };
        Self::with(
            path.into(),
            ModuleKind::Kernel,
            None,
            Source::Program { name: name.into(), addresses },
        )
    }

    fn of_kernel(kernel: &Arc<Kernel>) -> Arc<Self> {
        let source = Source::Kernel { kernel: Arc::clone(kernel), part: None };
        Self::with(path::KERNEL.into(), ModuleKind::Kernel, kernel.build_id(), source)
    }

    fn with(
        path: String,
        kind: ModuleKind,
        build_id: Option<Vec<u8>>,
        source: Source,
    ) -> Arc<Self> {
        Self::lazy(path, kind, build_id, || source)
    }

    fn lazy(
        path: String,
        kind: ModuleKind,
        build_id: Option<Vec<u8>>,
        find: impl FnOnce() -> Source + Send + 'static,
    ) -> Arc<Self> {
        static NEXT_ID: AtomicU32 = AtomicU32::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed) % u32::MAX + 1;
        Arc::new(Self { id, path, kind, build_id, source: LazyLock::new(Box::new(find)) })
    }

    pub(crate) fn source(&self) -> &Source {
        self.remote().map_or(&self.source, remote::RemoteFile::source)
    }

    fn remote(&self) -> Option<&remote::RemoteFile> {
        match &*self.source {
            Source::Remote(file) => Some(file),
            _ => None,
        }
    }

    fn is_opened(&self) -> bool {
        LazyLock::get(&self.source).is_some()
    }

    /// Opens its file now, if that was put off.
    pub(crate) fn open(&self) {
        LazyLock::force(&self.source);
    }

    pub(crate) fn is_known_to_be_no_elf(&self) -> bool {
        self.is_opened() && matches!(self.source(), Source::Absent(Missing::NotElf))
    }

    /// Whether its file is still on its way from a remote file system.
    pub(crate) fn is_pending(&self) -> bool {
        self.is_opened() && self.remote().is_some_and(remote::RemoteFile::is_pending)
    }

    /// Whether such a file is likely to come: it is not overdue, and its file system answers.
    pub(crate) fn is_expected(&self) -> bool {
        self.is_opened() && self.remote().is_some_and(remote::RemoteFile::is_expected)
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.is_opened() && self.remote().is_some()
    }

    /// Waits for such a file, unless its file system has stalled.
    pub(crate) fn wait_for_file(&self) {
        if self.is_pending() {
            self.remote().into_iter().for_each(remote::RemoteFile::wait);
        }
    }

    /// Sentences about debug files that could not be used, its own or others'. Each comes once.
    pub(crate) fn take_problems(&self) -> Vec<String> {
        match self.source() {
            Source::Elf(file) => file.take_problems(),
            _ => Vec::new(),
        }
    }

    /// When its file was written, if that is known.
    pub(crate) fn modified(&self) -> Option<SystemTime> {
        self.elf()?.contents.modified()
    }

    fn elf(&self) -> Option<&ElfFile> {
        match self.source() {
            Source::Elf(file) if file.contents.was_intact_lately() => Some(file),
            _ => None,
        }
    }

    /// Whether code at `offset` is not its own, and so may be that of a file inside it.
    fn may_hold_another_at(&self, offset: u64) -> bool {
        offset > 0
            && match self.source() {
                Source::Elf(file) => !file.binary().maps(offset),
                source => matches!(source, Source::Absent(Missing::NotElf)),
            }
    }

    /// Frees the tables and pages that were read from its file. They are read again when needed.
    pub fn release(&self) {
        if let Source::Elf(file) = self.source() {
            file.release();
        }
    }

    /// Unique in this process, and never 0.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// Equal for copies of one build, at whatever path and in whatever container.
    pub fn content_id(&self) -> u64 {
        self.elf().and_then(|file| file.contents.identity()).unwrap_or(self.id.into())
    }

    pub fn build_id(&self) -> Option<Vec<u8>> {
        self.build_id.clone().or_else(|| match self.source() {
            Source::Elf(file) => Some(file.binary().build_id()?.to_vec()),
            _ => None,
        })
    }

    /// For the kernel: the [`RecordedKernel::reference`] with which to name its addresses later.
    pub fn kernel_reference(&self) -> Option<(String, u64)> {
        match self.source() {
            Source::Kernel { kernel, .. } => kernel.reference(),
            _ => None,
        }
    }

    /// Its code and unwind information. `None` if missing or damaged, and for the kernel.
    pub fn binary(&self) -> Option<Arc<Binary>> {
        Some(Arc::clone(self.elf()?.binary()))
    }

    /// The same, with the `.debug_frame` of its debug file if it needs that.
    pub(crate) fn binary_to_unwind(&self) -> Option<Arc<Binary>> {
        self.elf()?.find_unwind_entries();
        self.binary()
    }

    /// Why its bytes (for the kernel, its symbols) are absent. Anonymous memory misses nothing.
    pub fn missing(&self) -> Option<Missing> {
        match self.source() {
            Source::Elf(file) => (!file.contents.is_intact()).then_some(Missing::Overwritten),
            Source::Kernel { kernel, .. } => kernel.missing(),
            Source::Absent(missing) => Some(missing.clone()),
            Source::Compiled(_) | Source::Program { .. } | Source::Memory | Source::Remote(_) => {
                None
            }
        }
    }

    /// Copies machine code from `file_offset` on, the kernel's too, and returns how many bytes.
    pub fn code_at(&self, file_offset: u64, buffer: &mut [u8]) -> usize {
        if let Source::Kernel { kernel, .. } = self.source() {
            return kernel.code_at(file_offset, buffer);
        }
        let located =
            self.elf().and_then(|file| Some((file, file.binary().address_of(file_offset)?)));
        located.map_or(0, |(file, address)| copy_code(file.binary(), address, buffer))
    }

    /// The symbol that holds `file_offset`, as the linker spells it: mangled, `.cold` and all.
    pub fn raw_symbol_name(&self, file_offset: u64) -> Option<String> {
        match self.source() {
            Source::Kernel { kernel, part } => {
                Some(kernel.symbol_at(file_offset, SymbolKind::Code, part.as_deref())?.name)
            }
            Source::Compiled(map) => map.name_at(file_offset).ok(),
            Source::Program { name, .. } => Some(name.clone()),
            _ => {
                let file = self.elf()?;
                let address = file.binary().address_of(file_offset)?;
                Some(String::from_utf8_lossy(&file.names().function_at(address)?.name).into_owned())
            }
        }
    }

    /// The file offset of the function with this raw name. It searches the whole table.
    pub fn offset_of_symbol(&self, name: &str) -> Option<u64> {
        if let Source::Kernel { kernel, .. } = self.source() {
            return kernel.address_of(name);
        }
        let file = self.elf()?;
        file.binary().offset_of(file.names().address_of(name)?)
    }

    /// The bounds, as file offsets, of the function or `.cold` part that holds `file_offset`: from
    /// `.eh_frame`, symbols, `.gopclntab`, a perf map or the kernel's symbols.
    pub fn function_at(&self, file_offset: u64) -> Option<Range<u64>> {
        match self.source() {
            Source::Kernel { kernel, part } => {
                Some(kernel.symbol_at(file_offset, SymbolKind::Code, part.as_deref())?.addresses)
            }
            Source::Compiled(map) => map.function_at(file_offset),
            Source::Program { addresses, .. } => {
                Some(addresses.clone()).filter(|all| all.contains(&file_offset))
            }
            _ => {
                let file = self.elf()?;
                let address = file.binary().address_of(file_offset)?;
                let bounds = file.function_at(address)?;
                let start = file_offset.checked_sub(address.checked_sub(bounds.start)?)?;
                Some(start..file_offset.checked_add(bounds.end.checked_sub(address)?)?)
            }
        }
    }
}

fn copy_code(binary: &Binary, address: u64, buffer: &mut [u8]) -> usize {
    let code = binary.bytes_at(address).filter(|_| binary.has_code()).unwrap_or_default();
    let length = code.len().min(buffer.len());
    buffer[..length].copy_from_slice(&code[..length]);
    length
}

impl PartialEq for Module {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Module {}

impl Hash for Module {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

impl std::fmt::Debug for Module {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{:?}#{}", self.path, self.id)
    }
}

//! The things that get mapped (files, the vDSO, JIT code, the kernel), and how to reach their bytes.

mod live;
mod missing;

use std::fs::File;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

pub use live::{LiveModules, MappedFile};
pub use missing::Missing;

use crate::binary::{Binary, SymbolKind, SymbolSource, SymbolTable};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ModuleKind {
    File,
    Vdso,
    /// Memory with no file: JIT code, the heap, a stack.
    Anonymous,
    /// The kernel, one of its modules, or a guest's.
    Kernel,
}

/// One version of one mapped thing. Modules are equal only if they are the same object.
pub struct Module {
    id: u32,
    /// As the process saw it, or a name in brackets.
    pub path: String,
    pub kind: ModuleKind,
    build_id: Option<Vec<u8>>,
    file: Option<File>,
    binary: OnceLock<Option<Arc<Binary>>>,
    symbols: OnceLock<Option<SymbolTable>>,
}

impl Module {
    pub fn new(
        path: String,
        kind: ModuleKind,
        build_id: Option<Vec<u8>>,
        file: Option<File>,
    ) -> Arc<Self> {
        static NEXT_ID: AtomicU32 = AtomicU32::new(1);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Arc::new(Self {
            id,
            path,
            kind,
            build_id,
            file,
            binary: OnceLock::new(),
            symbols: OnceLock::new(),
        })
    }

    /// Unique in this process, and never 0.
    pub fn id(&self) -> u32 {
        self.id
    }

    pub fn build_id(&self) -> Option<Vec<u8>> {
        self.build_id.clone().or_else(|| Some(self.binary()?.build_id()?.to_vec()))
    }

    /// Its code and unwind information, parsed on first use. `None` if missing or damaged.
    pub fn binary(&self) -> Option<Arc<Binary>> {
        let open = || match self.kind {
            ModuleKind::Vdso => Binary::own_vdso().ok(),
            _ => Binary::map(self.file.as_ref()?).ok(),
        };
        self.binary.get_or_init(|| open().map(Arc::new)).clone()
    }

    /// Why its bytes (for the kernel, its symbols) are absent. Anonymous memory misses nothing.
    pub fn missing(&self) -> Option<Missing> {
        (self.kind != ModuleKind::Anonymous && self.binary().is_none()).then_some(Missing::NotFound)
    }

    /// Equal for modules with the same bytes, at whatever path and in whatever container.
    pub fn content_id(&self) -> u64 {
        self.id.into() // SKELETON
    }

    /// Copies machine code from `file_offset` on, the kernel's too, and returns how many bytes.
    pub fn code_at(&self, file_offset: u64, buffer: &mut [u8]) -> usize {
        let Some(binary) = self.binary() else { return 0 };
        let code =
            binary.address_of(file_offset).and_then(|at| binary.bytes_at(at)).unwrap_or_default();
        let length = code.len().min(buffer.len());
        buffer[..length].copy_from_slice(&code[..length]);
        length
    }

    /// The symbol that holds `file_offset`, as the linker spells it: mangled, `.cold` and all.
    pub fn raw_symbol_name(&self, file_offset: u64) -> Option<String> {
        let symbol = self.symbols()?.at(self.binary()?.address_of(file_offset)?)?;
        Some(String::from_utf8_lossy(symbol.name).into_owned())
    }

    /// The file offset of the function with this raw name. It searches the whole table.
    pub fn offset_of_symbol(&self, name: &str) -> Option<u64> {
        self.binary()?.offset_of(self.symbols()?.address_of(name)?)
    }

    fn symbols(&self) -> Option<&SymbolTable> {
        let read = |source| SymbolTable::read(&self.binary()?, source, SymbolKind::Code);
        self.symbols
            .get_or_init(|| read(SymbolSource::Full).or_else(|| read(SymbolSource::Exported)))
            .as_ref()
    }

    /// The bounds, as file offsets, of the function or `.cold` part that holds `file_offset`: from
    /// `.eh_frame`, symbols, `.gopclntab`, a perf map or the kernel's symbols.
    pub fn function_at(&self, file_offset: u64) -> Option<Range<u64>> {
        let binary = self.binary()?;
        let address = binary.address_of(file_offset)?;
        let bounds = binary
            .unwind_entry_at(address)
            .or_else(|| Some(self.symbols()?.at(address)?.addresses))?;
        Some(
            file_offset.checked_sub(address - bounds.start)?
                ..file_offset.checked_add(bounds.end - address)?,
        )
    }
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

/// Where to look for the binaries and symbols of a recording or a saved profile.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Symbols")]
pub struct SearchPaths {
    /// Look for binaries under this directory
    #[arg(long, value_name = "DIR")]
    pub symfs: Option<PathBuf>,
    /// Name kernel frames from this copy of /proc/kallsyms
    #[arg(long, value_name = "FILE")]
    pub kallsyms: Option<PathBuf>,
    /// Take kernel names and code from this image
    #[arg(long, value_name = "FILE")]
    pub vmlinux: Option<PathBuf>,
}

/// What a recording says about a mapped file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RecordedFile {
    pub path: Vec<u8>,
    pub build_id: Option<Vec<u8>>,
    /// The device and inode, where the recording has them.
    pub inode: Option<(u64, u64)>,
    /// The process that mapped it, for anonymous memory, whose names are in its perf map.
    pub pid: Option<u32>,
}

/// What a recording says about its kernel.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RecordedKernel {
    pub build_id: Option<Vec<u8>>,
    pub release: Option<String>,
    pub hostname: Option<String>,
    /// A symbol such as `_text` and its address at the time, which undoes KASLR.
    pub reference: Option<(String, u64)>,
}

/// Finds the modules of a recording. Never gives bytes that the recording contradicts.
pub struct RecordedModules {
    found: crate::HashMap<RecordedFile, Arc<Module>>,
}

impl RecordedModules {
    pub fn new(_search: SearchPaths, _kernel: RecordedKernel) -> anyhow::Result<Self> {
        Ok(Self { found: Default::default() }) // SKELETON
    }

    pub fn user(&mut self, file: &RecordedFile) -> Arc<Module> {
        let find = || {
            let path = String::from_utf8_lossy(&file.path).into_owned();
            let opened = File::open(&path).ok(); // SKELETON
            let kind = if path == "[vdso]" { ModuleKind::Vdso } else { ModuleKind::File };
            Module::new(path, kind, file.build_id.clone(), opened)
        };
        Arc::clone(self.found.entry(file.clone()).or_insert_with(find))
    }

    /// The kernel (`[kernel.kallsyms]`) or a kernel module, mapped with `offset` equal to `start`.
    pub fn kernel(&mut self, file: &RecordedFile) -> Arc<Module> {
        Module::new(
            String::from_utf8_lossy(&file.path).into_owned(),
            ModuleKind::Kernel,
            None,
            None,
        ) // SKELETON
    }
}

//! An ELF file with all that names its functions: its own tables and its debug file's.

use std::borrow::Cow;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Once, OnceLock, Weak, mpsc};
use std::thread;
use std::time::Duration;

use super::contents::Contents;
use super::lock;
use super::root::Root;
use super::search::Search;
use crate::elf::{
    Binary, ElfSymbol, GoTable, SlotTarget, Slots, SymbolKind, SymbolSource, SymbolTable,
};

pub struct ElfFile {
    pub contents: Arc<Contents>,
    /// Where it was mapped from, under `root`: its debug file may lie nearby.
    path: PathBuf,
    root: Option<Arc<Root>>,
    search: Arc<Search>,
    names: Mutex<Option<Arc<Names>>>,
    /// Those from before the last release, for as long as somebody keeps them.
    earlier_names: Mutex<Weak<Names>>,
    unwind_search: Once,
}

/// A function or variable, with its raw name.
pub struct Named<'a> {
    pub name: Cow<'a, [u8]>,
    pub addresses: Range<u64>,
}

impl<'a> From<ElfSymbol<'a>> for Named<'a> {
    fn from(symbol: ElfSymbol<'a>) -> Self {
        Self { name: symbol.name.into(), addresses: symbol.addresses }
    }
}

/// The tables of one file. They are large, and are dropped once a profile has its names.
pub struct Names {
    binary: Arc<Binary>,
    pub debug: Option<Contents>,
    pub go: Option<GoTable>,
    functions: OnceLock<Vec<(SymbolSource, SymbolTable)>>,
    variables: OnceLock<Vec<(SymbolSource, SymbolTable)>>,
    slots: OnceLock<Slots>,
}

impl ElfFile {
    pub(super) fn new(
        contents: Arc<Contents>,
        path: PathBuf,
        root: Option<Arc<Root>>,
        search: &Arc<Search>,
    ) -> Self {
        let root = root.filter(|root| root.may_be_kept());
        let (search, names, unwind_search) = (Arc::clone(search), Mutex::default(), Once::new());
        Self { contents, path, root, search, names, earlier_names: Mutex::default(), unwind_search }
    }

    pub fn binary(&self) -> &Arc<Binary> {
        self.contents.binary()
    }

    pub fn names(&self) -> Arc<Names> {
        Arc::clone(lock(&self.names).get_or_insert_with(|| {
            let binary = Arc::clone(self.binary());
            let is_complete = binary.has_dwarf() && binary.section(".symtab").is_some();
            let find = || self.search.debug_file(&binary, &self.path, self.root.as_deref());
            let debug = if is_complete { None } else { find() };
            let key = |debug: &Option<Contents>| debug.as_ref().map(Contents::cache_key);
            let mut earlier = lock(&self.earlier_names);
            if let Some(kept) = earlier.upgrade()
                && key(&kept.debug) == key(&debug)
                && kept.debug.as_ref().is_none_or(Contents::is_intact)
            {
                return kept;
            }
            let names = Arc::new(Names {
                functions: OnceLock::new(),
                go: GoTable::read(&binary),
                binary,
                debug,
                variables: OnceLock::new(),
                slots: OnceLock::new(),
            });
            *earlier = Arc::downgrade(&names);
            names
        }))
    }

    /// The file that holds the shared part of `debug`'s DWARF.
    pub fn supplement(&self, debug: &Binary) -> Option<Contents> {
        self.search.supplement(debug, &self.path, self.root.as_deref())
    }

    /// The `.dwp` that holds its split DWARF.
    pub fn dwarf_package(&self) -> Option<Contents> {
        self.search.dwarf_package(&self.path, self.root.as_deref())
    }

    /// The files that may be the `.dwo` which was written as `name` in `folder`.
    pub fn split_units(&self, folder: &Path, name: &Path) -> impl Iterator<Item = Contents> {
        self.search.split_units(folder, name, &self.path, self.root.as_deref())
    }

    /// Tells the user, once, that its frames lack something. `what` follows the file's name.
    pub fn note_problem(&self, what: &str) {
        self.search.problems.note(format!("{} {what}.", self.path.display()));
    }

    /// Those of all the files that are searched for with this one.
    pub fn take_problems(&self) -> Vec<String> {
        self.search.problems.take_new()
    }

    /// The capture waits for this, so nothing is downloaded or fetched. A link may still lead to a
    /// file system that has stalled, so a thread does it, and no second one while that is stuck.
    pub(super) fn find_unwind_entries(&self) {
        const PATIENCE: Duration = Duration::from_millis(100);
        static IS_SEARCHING: AtomicBool = AtomicBool::new(false);
        self.unwind_search.call_once(|| {
            let (binary, path, search) =
                (Arc::clone(self.binary()), self.path.clone(), Arc::clone(&self.search));
            let may_have_one = binary.debug_link().is_some() || binary.section(".symtab").is_none();
            if !may_have_one
                || !binary.lacks_unwind_entries()
                || IS_SEARCHING.swap(true, Ordering::Relaxed)
            {
                return;
            }
            let (root, (done, ended)) =
                (self.root.clone().filter(|it| !it.may_stall()), mpsc::channel::<()>());
            let started = thread::Builder::new().spawn(move || {
                if let Ok(debug) = search.local_debug_file(&binary, &path, root.as_deref()) {
                    binary.use_debug_frame_of(debug.binary());
                }
                IS_SEARCHING.store(false, Ordering::Relaxed);
                drop(done);
            });
            IS_SEARCHING.fetch_and(started.is_ok(), Ordering::Relaxed);
            let _ = ended.recv_timeout(PATIENCE);
        });
    }

    /// Frees what was read for naming. It is read again when needed.
    pub fn release(&self) {
        let names = lock(&self.names).take();
        let kept = names.filter(|names| Arc::strong_count(names) > 1);
        kept.iter().flat_map(|it| &it.debug).for_each(|debug| debug.binary().release_pages());
        self.binary().release_pages();
    }

    pub(super) fn function_at(&self, address: u64) -> Option<Range<u64>> {
        let entry = unwind_entry_at(self.binary(), address);
        entry.or_else(|| Some(self.names().function_at(address)?.addresses))
    }
}

fn unwind_entry_at(binary: &Binary, address: u64) -> Option<Range<u64>> {
    binary.is_little_endian().then(|| binary.unwind_entry_at(address))?
}

fn tables(
    binary: &Arc<Binary>,
    debug: Option<&Contents>,
    kind: SymbolKind,
) -> Vec<(SymbolSource, SymbolTable)> {
    let read = |file: &Arc<Binary>, source| {
        Some((source, SymbolTable::read_for(binary, file, source, kind)?))
    };
    let full = debug.and_then(|debug| read(debug.binary(), SymbolSource::Full));
    if let Some(full) = full.or_else(|| read(binary, SymbolSource::Full)) {
        // `strip --keep-symbol` leaves a table that lacks even the exported names.
        let is_sparse = binary.section_bytes(".dynsym").is_some_and(|exported| {
            binary.section_bytes(".symtab").is_some_and(|all| all.len() < exported.len())
        });
        let exported = is_sparse.then(|| read(binary, SymbolSource::Exported)).flatten();
        return [full].into_iter().chain(exported).collect();
    }
    let mini = binary.mini_debug_info().and_then(|mini| read(&Arc::new(mini), SymbolSource::Full));
    read(binary, SymbolSource::Exported).into_iter().chain(mini).collect()
}

impl Names {
    fn functions(&self) -> &[(SymbolSource, SymbolTable)] {
        self.functions.get_or_init(|| tables(&self.binary, self.debug.as_ref(), SymbolKind::Code))
    }

    /// The memory that its tables take, as far as they have been read.
    pub fn size(&self) -> usize {
        let tables = [&self.functions, &self.variables].into_iter().filter_map(OnceLock::get);
        let is_mapped = |table: &SymbolTable| {
            let debug = self.debug.as_ref().map(Contents::binary);
            [&self.binary].into_iter().chain(debug).any(|it| Arc::ptr_eq(it, table.binary()))
        };
        let unpacked = |table| if is_mapped(table) { 0 } else { table.binary().bytes().len() };
        let symbols = tables.flatten().map(|(_, table)| table.size() + unpacked(table));
        symbols.chain(self.slots.get().map(Slots::size)).sum()
    }

    /// Whether only the exported functions have names.
    pub fn is_stripped(&self) -> bool {
        self.functions().iter().all(|(source, _)| *source == SymbolSource::Exported)
    }

    pub fn function_at(&self, address: u64) -> Option<Named<'_>> {
        let from_symbols = || self.symbol_at(address).map(Named::from);
        let from_go = || {
            let function = self.go.as_ref()?.function_at(address)?;
            Some(Named { name: function.name.into(), addresses: function.addresses })
        };
        self.stub_at(address)
            .or_else(from_symbols)
            .or_else(from_go)
            .or_else(|| self.vdso_body_at(address))
    }

    fn symbol_at(&self, address: u64) -> Option<ElfSymbol<'_>> {
        self.functions().iter().find_map(|(source, table)| {
            // A label reaches the next symbol only if no unnamed function may lie between them.
            table.at(address).filter(|symbol| {
                symbol.sized
                    || match unwind_entry_at(&self.binary, address) {
                        Some(entry) => entry.start <= symbol.addresses.start,
                        None => *source == SymbolSource::Full,
                    }
            })
        })
    }

    fn stub_at(&self, address: u64) -> Option<Named<'_>> {
        self.binary.plt_around(address)?;
        let slots = self.slots.get_or_init(|| Slots::read(&self.binary));
        let (addresses, target) = slots.stub_at(&self.binary, address)?;
        let name = match target {
            SlotTarget::Named(name) => name,
            SlotTarget::Resolver(address) => self.symbol_at(address)?.name,
        };
        Some(Named { name: [name, b"@plt"].concat().into(), addresses })
    }

    /// Some of the vDSO's exports are one jump to an unnamed function, which does all their work.
    fn vdso_body_at(&self, address: u64) -> Option<Named<'_>> {
        const MAX_VDSO: usize = 1 << 16;
        let isa =
            self.binary.instruction_set().filter(|_| self.binary.bytes().len() <= MAX_VDSO)?;
        let body = unwind_entry_at(&self.binary, address)?;
        let jumps_to_body = |symbol: &ElfSymbol| {
            let Range { start, end } = symbol.addresses;
            let code =
                self.binary.bytes_at(start).and_then(|code| code.get(..(end - start) as usize));
            code.and_then(|code| isa.sole_jump_target(code, start)) == Some(body.start)
        };
        let mut exports =
            self.functions().first()?.1.iter().filter(|s| s.name.starts_with(b"__vdso_"));
        Some(Named { name: exports.find(jumps_to_body)?.name.into(), addresses: body })
    }

    pub fn variable_at(&self, address: u64) -> Option<Named<'_>> {
        let read = || tables(&self.binary, self.debug.as_ref(), SymbolKind::Data);
        self.variables
            .get_or_init(read)
            .iter()
            .find_map(|(_, table)| table.at(address))
            .map(Named::from)
    }

    pub(super) fn address_of(&self, name: &str) -> Option<u64> {
        self.functions().iter().find_map(|(_, table)| table.address_of(name))
    }
}

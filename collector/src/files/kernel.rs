//! The names and code of one boot of one kernel. Its "file offsets" are its addresses.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};

use super::contents::Contents;
use super::elf_file::ElfFile;
use super::kallsyms::{Kallsyms, KernelSymbol};
use super::kernel_lookup::{Answer, KernelLookup, KernelNamer};
use super::root::{Root, open_regular};
use super::running_kernel::Kcore;
use super::search::{Place, Search, same_build};
use super::{Missing, SearchPaths, copy_code, lock, running_kernel};
use crate::elf::SymbolKind;

/// Reading `/proc/kallsyms` takes the kernel some 50 ms.
const REREAD_AFTER: Duration = Duration::from_secs(60);

/// What a recording says about its kernel.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RecordedKernel {
    pub build_id: Option<Vec<u8>>,
    pub release: Option<String>,
    pub hostname: Option<String>,
    /// A symbol such as `_text` and its address at the time, which undoes KASLR.
    pub reference: Option<(String, u64)>,
}

impl RecordedKernel {
    /// Whether the recording proves that it ran on the same build as the running kernel.
    pub(super) fn is_running_build(&self) -> bool {
        let running = running_kernel::identity();
        match (&self.build_id, &running.build_id) {
            (Some(recorded), Some(running)) => same_build(Some(running), recorded),
            _ => self.release == running.release && self.hostname == running.hostname,
        }
    }

    /// Whether the recording says that it was made elsewhere.
    pub(super) fn is_other_machine(&self) -> bool {
        let running = running_kernel::identity();
        self.hostname.is_some() && self.hostname != running.hostname
    }
}

struct Table {
    symbols: Kallsyms,
    /// What to add to its addresses: not 0 if it is from another boot.
    slide: u64,
    /// Set if it came from the running kernel: the modules that were loaded then.
    module_layout: Option<String>,
    read_at: Instant,
    used_at: Instant,
}

pub struct Kernel {
    identity: RecordedKernel,
    is_live: bool,
    proc_root: PathBuf,
    search: Arc<Search>,
    table: Mutex<Option<Result<Table, Missing>>>,
    lookup: OnceLock<KernelLookup>,
    image: OnceLock<Option<ElfFile>>,
    image_was_given: bool,
    image_slide: OnceLock<Option<u64>>,
    kcore: OnceLock<Option<Kcore>>,
}

impl Kernel {
    pub(super) fn live(proc_root: PathBuf, search: &Arc<Search>) -> Self {
        Self {
            identity: running_kernel::identity(),
            is_live: true,
            proc_root,
            search: Arc::clone(search),
            table: Mutex::default(),
            lookup: OnceLock::new(),
            image: OnceLock::new(),
            image_was_given: false,
            image_slide: OnceLock::new(),
            kcore: OnceLock::new(),
        }
    }

    pub(super) fn ask_with(&self, namer: KernelNamer) -> bool {
        KernelLookup::new(namer, &self.proc_root).is_some_and(|it| self.lookup.set(it).is_ok())
    }

    pub(super) fn recorded(
        mut identity: RecordedKernel,
        paths: &SearchPaths,
        search: &Arc<Search>,
    ) -> anyhow::Result<Self> {
        // A recorder that may not see kernel addresses writes 0.
        identity.reference.take_if(|(_, address)| *address == 0);
        let mut kernel = Self { identity, is_live: false, ..Self::live("/proc".into(), search) };
        if let Some(path) = &paths.kallsyms {
            let file = std::fs::File::open(path)
                .with_context(|| format!("cannot open --kallsyms {}", path.display()))?;
            let symbols = Kallsyms::read(file).map_err(|missing| match missing {
                Missing::KernelHidden => {
                    anyhow!("its addresses are all 0; copy /proc/kallsyms as root")
                }
                _ => anyhow!("it is not a copy of /proc/kallsyms"),
            });
            let symbols =
                symbols.with_context(|| format!("cannot use --kallsyms {}", path.display()))?;
            let slide = kernel.slide(|name| symbols.address_of(name)).unwrap_or(0);
            kernel.table = Mutex::new(Some(Ok(Table {
                symbols,
                slide,
                module_layout: None,
                read_at: Instant::now(),
                used_at: Instant::now(),
            })));
        }
        if let Some(path) = &paths.vmlinux {
            let image = kernel
                .given_image(path)
                .with_context(|| format!("cannot use --vmlinux {}", path.display()))?;
            (kernel.image, kernel.image_was_given) = (Some(image).into(), true);
        }
        Ok(kernel)
    }

    fn given_image(&self, path: &Path) -> anyhow::Result<ElfFile> {
        let contents = Place(None, path.into()).open().map_err(|missing| match missing {
            Missing::NotFound => anyhow!("there is no such file"),
            Missing::NotElf => anyhow!("it is not an ELF file; a compressed vmlinuz will not do"),
            _ => missing.into(),
        })?;
        if let Some(recorded) = &self.identity.build_id {
            ensure!(
                same_build(contents.binary().build_id(), recorded),
                "it is another build than the recorded kernel, whose build id is {}",
                hex::encode(recorded)
            );
        }
        Ok(ElfFile::new(Arc::new(contents), path.into(), Root::own(), &self.search))
    }

    /// How far the profiled kernel lay above a table of its symbols.
    fn slide(&self, address_of: impl Fn(&str) -> Option<u64>) -> Option<u64> {
        let (name, address) = self.identity.reference.as_ref()?;
        Some(address.wrapping_sub(address_of(name)?))
    }

    fn read_table(&self) -> Result<Table, Missing> {
        let read = |path: &Path, module_layout| {
            let symbols = Kallsyms::read(open_regular(path)?)?;
            let slide =
                if self.is_live { Some(0) } else { self.slide(|name| symbols.address_of(name)) };
            Ok(Table {
                slide: slide.ok_or(Missing::KernelPosition)?,
                symbols,
                module_layout,
                read_at: Instant::now(),
                used_at: Instant::now(),
            })
        };
        let running = || {
            let layout = running_kernel::module_layout(&self.proc_root);
            read(&self.proc_root.join("kallsyms"), Some(layout)).map_err(|missing| match missing {
                // A container runtime may have masked the file.
                Missing::NotFound | Missing::NotRegular | Missing::Denied => Missing::KernelHidden,
                _ => missing,
            })
        };
        if self.is_live {
            return running();
        }
        let from_here =
            if self.identity.is_running_build() { running() } else { Err(Missing::OtherKernel) };
        from_here.or_else(|missing| {
            let cached = self
                .identity
                .build_id
                .iter()
                .flat_map(|id| self.search.in_perf_caches(id, "kallsyms"));
            let mut copies = cached.filter(|path| path.ends_with("kallsyms"));
            copies.find_map(|path| read(&path, None).ok()).ok_or(missing)
        })
    }

    fn with_table<T>(&self, look: impl FnOnce(&Table) -> T) -> Result<T, Missing> {
        let mut table = lock(&self.table);
        let table = table.get_or_insert_with(|| self.read_table());
        let table = table.as_mut().map_err(|missing| missing.clone())?;
        table.used_at = Instant::now();
        Ok(look(table))
    }

    /// Forgets the symbols if they were hidden, if modules came or went since they were read, or
    /// if they are old and lack one of `wanted`, as after a missed event. Where the kernel gives
    /// names itself, it also forgets a list that was not used for a minute.
    pub fn refresh(&self, wanted: &[u64]) {
        let is_stale = |table: &mut Result<Table, Missing>| {
            let Ok(table) = table else { return true };
            let is_unknown = |address: &u64| table.symbols.at(*address, SymbolKind::Code).is_none();
            table.module_layout != Some(running_kernel::module_layout(&self.proc_root))
                || self.lookup.get().is_some() && table.used_at.elapsed() > REREAD_AFTER
                || table.read_at.elapsed() > REREAD_AFTER && wanted.iter().any(is_unknown)
        };
        lock(&self.table).take_if(|table| self.is_live && is_stale(table));
    }

    fn find_image(&self) -> Option<ElfFile> {
        let build_id = self.identity.build_id.as_ref()?;
        let mut places = self.search.by_build_id(build_id, ".debug", None);
        places.extend(
            self.search.in_perf_caches(build_id, "elf").into_iter().map(|path| Place(None, path)),
        );
        let release = self.identity.release.as_deref().unwrap_or_default();
        for path in [
            format!("/usr/lib/debug/boot/vmlinux-{release}"),
            format!("/usr/lib/debug/lib/modules/{release}/vmlinux"),
            format!("/lib/modules/{release}/build/vmlinux"),
            format!("/boot/vmlinux-{release}"),
        ] {
            places.extend(self.search.in_symfs(path.as_ref()));
            places.push(Place(None, path.into()));
        }
        let matches = |found: &Contents| same_build(found.binary().build_id(), build_id);
        let contents = places.iter().filter_map(|place| place.open().ok()).find(matches)?;
        Some(ElfFile::new(Arc::new(contents), "/vmlinux".into(), None, &self.search))
    }

    /// `vmlinux`, and what to add to its addresses.
    pub fn image(&self) -> Option<(&ElfFile, u64)> {
        let image = self.image.get_or_init(|| self.find_image()).as_ref()?;
        let slide = self.image_slide.get_or_init(|| {
            let names = image.names();
            let by_table =
                || Some(self.address_in_table("_stext")?.wrapping_sub(names.address_of("_stext")?));
            // With nothing to go by, only a kernel built without KASLR is surely where it was linked.
            let unmoved = || names.address_of("kaslr_get_random_long").is_none().then_some(0);
            self.slide(|name| names.address_of(name)).or_else(by_table).or_else(unmoved)
        });
        Some((image, (*slide)?))
    }

    fn address_in_table(&self, name: &str) -> Option<u64> {
        if let (Some(lookup), "_stext") = (self.lookup.get(), name) {
            return Some(lookup.text_start);
        }
        self.with_table(|table| Some(table.symbols.address_of(name)?.wrapping_add(table.slide)))
            .ok()?
    }

    pub(super) fn address_of(&self, name: &str) -> Option<u64> {
        self.address_in_table(name).or_else(|| {
            let (image, slide) = self.image()?;
            Some(image.names().address_of(name)?.wrapping_add(slide))
        })
    }

    /// `part` is the kernel module that a recording says was at the address.
    pub fn symbol_at(
        &self,
        address: u64,
        kind: SymbolKind,
        part: Option<&str>,
    ) -> Option<KernelSymbol> {
        let in_table = || self.table_symbol_at(address, kind, part);
        let in_image = || self.image_symbol_at(address, kind);
        if self.image_was_given {
            in_image().or_else(in_table)
        } else {
            in_table().or_else(in_image)
        }
    }

    fn table_symbol_at(
        &self,
        address: u64,
        kind: SymbolKind,
        part: Option<&str>,
    ) -> Option<KernelSymbol> {
        let lookup = self.lookup.get().filter(|_| kind == SymbolKind::Code && part.is_none());
        match lookup.map_or(Answer::SeeTheList, |lookup| lookup.symbol_at(address)) {
            Answer::Symbol(symbol) => return Some(symbol),
            Answer::NoSymbol => return None,
            Answer::SeeTheList => {}
        }
        let look = |table: &Table| {
            let symbol = table.symbols.at(address.wrapping_sub(table.slide), kind)?;
            // Modules and BPF programs lie elsewhere in each boot, and may have changed since.
            let is_later = !self.is_live && table.module_layout.is_some();
            let holds = match symbol.owner.as_deref() {
                None => part.is_none(),
                Some(owner) => table.slide == 0 && part.map_or(!is_later, |part| part == owner),
            };
            holds.then(|| symbol.moved_by(table.slide))
        };
        let symbol = self.with_table(look).ok()??;
        lookup.inspect(|lookup| lookup.remember(&symbol));
        Some(symbol)
    }

    fn image_symbol_at(&self, address: u64, kind: SymbolKind) -> Option<KernelSymbol> {
        let (image, slide) = self.image()?;
        let (names, address) = (image.names(), address.wrapping_sub(slide));
        let found = match kind {
            SymbolKind::Code => names.function_at(address)?,
            SymbolKind::Data => names.variable_at(address)?,
        };
        let name = String::from_utf8_lossy(&found.name).into_owned();
        Some(KernelSymbol { name, addresses: found.addresses, owner: None }.moved_by(slide))
    }

    pub(super) fn code_at(&self, address: u64, buffer: &mut [u8]) -> usize {
        let kcore = self.kcore.get_or_init(|| {
            let is_this_boot = |table: &Table| table.module_layout.is_some() && table.slide == 0;
            Kcore::open(&self.proc_root).filter(|_| {
                self.lookup.get().is_some() || self.with_table(is_this_boot) == Ok(true)
            })
        });
        if let Some(length) = kcore.as_ref().and_then(|kcore| kcore.read(address, buffer)) {
            return length;
        }
        self.image().map_or(0, |(image, slide)| {
            copy_code(image.binary(), address.wrapping_sub(slide), buffer)
        })
    }

    pub(super) fn missing(&self) -> Option<Missing> {
        if self.lookup.get().is_some() {
            return None;
        }
        if self.image_was_given {
            return self.image().is_none().then_some(Missing::KernelPosition);
        }
        self.with_table(|_| ()).err().filter(|_| self.image().is_none())
    }

    pub(super) fn build_id(&self) -> Option<Vec<u8>> {
        self.identity.build_id.clone()
    }

    pub(super) fn reference(&self) -> Option<(String, u64)> {
        let found = || Some(("_stext".to_owned(), self.address_in_table("_stext")?));
        self.identity.reference.clone().or_else(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idle_list_goes_and_its_answers_stay() {
        const TEXT: u64 = 0xffff_ffff_8100_0000;
        let proc = tempfile::tempdir().unwrap();
        let list = "ffffffff81000000 T _stext\nffffffff81000100 T __sched_text_start\n\
            ffffffff81000100 t __schedule\nffffffff81000200 T schedule\nffffffff81000300 T _etext\n";
        std::fs::write(proc.path().join("kallsyms"), list).unwrap();
        let kernel = Kernel::live(proc.path().into(), &Arc::default());
        assert!(kernel.ask_with(Box::new(|address| match address - TEXT {
            offset @ ..0x100 => Some(format!("_stext+{offset:#x}/0x100")),
            offset => Some(format!("__sched_text_start+{:#x}/0x100", offset - 0x100)),
        })));
        let name = |offset| kernel.symbol_at(TEXT + offset, SymbolKind::Code, None).unwrap().name;
        let has_list = || lock(&kernel.table).is_some();
        let age = || {
            lock(&kernel.table).iter_mut().flatten().for_each(|it| it.used_at -= 2 * REREAD_AFTER);
        };
        assert_eq!(name(0x110), "__schedule");
        age();
        assert_eq!(kernel.address_of("schedule"), Some(TEXT + 0x200));
        kernel.refresh(&[]);
        assert!(has_list());
        age();
        kernel.refresh(&[]);
        assert_eq!(name(0x1f0), "__schedule");
        assert!(!has_list());
    }
}

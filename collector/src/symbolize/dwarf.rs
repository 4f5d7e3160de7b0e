//! Source lines and inlined frames, from blazesym.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::Once;

use blazesym::helper::ElfResolver;
use blazesym::symbolize::{CodeInfo, FindSymOpts, ResolvedSym, Symbolize};

use super::dwarf_file::DwarfFile;
use super::texts::Texts;
use super::{Line, Symbol};
use crate::IndexMap;
use crate::module::{ElfFile, Names};

const MAX_INLINED: usize = 64;
const MAX_KEPT_BYTES: u64 = 24 << 20;
const MAX_REMEMBERED: usize = 32;

thread_local! {
    static IN_BLAZESYM: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work`, and turns a panic in it into a silent `None`.
fn contained<T>(work: impl FnOnce() -> Option<T>) -> Option<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IN_BLAZESYM.get() {
                usual(info);
            }
        }));
    });
    IN_BLAZESYM.set(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    IN_BLAZESYM.set(false);
    result.ok().flatten()
}

#[derive(Default)]
pub(super) struct Dwarf {
    /// The builds asked about lately, oldest first. A build's DWARF is kept only from the second
    /// time on, so a single report holds one at a time and a server inflates each twice.
    recent: IndexMap<u64, Option<DwarfFile>>,
}

impl Dwarf {
    /// What `file`'s DWARF says of each address, or nothing if it has none that can be read.
    /// A function that it does not name has an empty name.
    pub fn describe(
        &mut self,
        file: &ElfFile,
        names: &Names,
        addresses: &[Option<u64>],
        texts: &mut Texts,
    ) -> Vec<Option<Symbol>> {
        let mut candidates = [&*file.contents].into_iter().chain(&names.debug);
        let Some(contents) = candidates.find(|contents| contents.binary().has_dwarf()) else {
            return Vec::new();
        };
        if !contents.binary().is_little_endian() || addresses.iter().all(Option::is_none) {
            return Vec::new();
        }
        let build = contents.identity();
        let remembered = build.and_then(|build| self.recent.shift_remove(&build));
        let is_repeat = remembered.is_some();
        let prepare = || {
            DwarfFile::prepare(contents, file)
                .inspect_err(|error| log::debug!("DWARF is not used: {error}"))
                .ok()
        };
        let Some(prepared) = remembered.flatten().or_else(prepare) else {
            return Vec::new();
        };
        let symbols = contained(|| {
            // With a directory to start from, the absolute path of a supplement is found.
            let resolver =
                ElfResolver::open_with_debug_dirs(prepared.path(), [Path::new("/proc/self/fd")])
                    .ok()?;
            let mut describe = |address: Option<u64>| {
                let found =
                    resolver.find_sym(address?, &FindSymOpts::CodeInfoAndInlined).ok()?.ok()?;
                Some(convert(&found, texts))
            };
            Some(addresses.iter().map(|address| describe(*address)).collect())
        });
        if let Some(build) = build {
            let is_worth_keeping = is_repeat && (1..MAX_KEPT_BYTES).contains(&prepared.size);
            self.remember(build, is_worth_keeping.then_some(prepared));
        }
        symbols.unwrap_or_default()
    }

    fn remember(&mut self, build: u64, prepared: Option<DwarfFile>) {
        self.recent.insert(build, prepared);
        while self.recent.len() > MAX_REMEMBERED
            || self.recent.values().flatten().map(|file| file.size).sum::<u64>() > MAX_KEPT_BYTES
        {
            self.recent.shift_remove_index(0);
        }
    }
}

fn convert(found: &ResolvedSym, texts: &mut Texts) -> Symbol {
    let mut line = |name: &str, place: Option<&CodeInfo>| Line {
        function: texts.function(name.as_bytes()),
        file: place.map(|place| texts.plain(&place.to_path().to_string_lossy())),
        line: place.and_then(|place| place.line).filter(|line| *line != 0),
    };
    let inlined = found.inlined.iter().filter(|call| !call.name.is_empty()).rev().take(MAX_INLINED);
    Symbol {
        inlined: inlined.map(|call| line(&call.name, call.code_info.as_ref())).collect(),
        outer: line(found.name, found.code_info.as_deref()),
        ..Symbol::default()
    }
}

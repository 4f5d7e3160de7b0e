//! What the worker is asked about a file's DWARF, and what it answers.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::IndexSet;
use crate::elf::MAX_NAME;
use crate::model::{Line, Symbol};
use crate::symbolize::texts::Texts;

const MAX_INLINED: usize = 64;

/// A function and a file, as indexes into [`Answer::texts`], and a line.
type Place = (usize, Option<usize>, Option<u32>);

#[derive(Serialize, Deserialize)]
pub(super) struct Question {
    pub path: OsString,
    pub supplement: Option<OsString>,
    /// A `.dwp`, or the sections of `.dwo` files, each named after its unit's ID and a slash.
    pub split: Option<OsString>,
    pub addresses: Vec<Option<u64>>,
    /// The keys of the files whose tables the worker is to keep, this one's first.
    pub kept: Vec<u64>,
}

/// A compilation unit whose functions are described in another file.
#[derive(Serialize, Deserialize)]
pub(super) struct SplitUnit {
    pub id: u64,
    pub folder: OsString,
    pub name: OsString,
}

impl SplitUnit {
    pub fn path(&self) -> PathBuf {
        Path::new(&self.folder).join(&self.name)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Answer {
    texts: IndexSet<String>,
    /// For each address its inlined functions, innermost first, and then the physical one.
    places: Vec<Vec<Place>>,
    pub missing_units: Vec<SplitUnit>,
    /// The first thing that could not be read.
    pub error: Option<String>,
}

impl Answer {
    pub fn failed(error: String) -> Self {
        Self { error: Some(error), ..Self::default() }
    }

    /// Adds the next address. Each frame is a function, a file and a line, innermost first.
    pub fn push(&mut self, frames: &[(&str, Option<&str>, Option<u32>)]) {
        let mut intern = |text: &str| {
            self.texts.insert_full(text[..text.floor_char_boundary(MAX_NAME)].into()).0
        };
        let (inlined, outer) = frames.split_at(frames.len().saturating_sub(1));
        let kept =
            inlined.iter().filter(|(name, ..)| !name.is_empty()).take(MAX_INLINED).chain(outer);
        let places = kept.map(|(name, file, line)| {
            (intern(name), file.map(&mut intern), line.filter(|it| *it != 0))
        });
        self.places.push(places.collect());
    }

    pub fn symbols(&self, texts: &mut Texts) -> Vec<Option<Symbol>> {
        let text = |index: usize| self.texts.get_index(index).map_or("", String::as_str);
        let mut line = |&(function, file, line): &Place| Line {
            function: texts.function(text(function).as_bytes()),
            file: file.map(|file| texts.plain(text(file))),
            line,
            start_line: None,
        };
        let symbols = self.places.iter().map(|places| {
            let (outer, inlined) = places.split_last()?;
            Some(Symbol {
                outer: line(outer),
                inlined: inlined.iter().map(&mut line).collect(),
                ..Symbol::default()
            })
        });
        symbols.collect()
    }
}

//! The tables that samples refer to: each value once, none unused, and a zero value first.
//!
//! They hold no addresses. Those differ from process to process, and every frame has its name.

use std::hash::Hash;

use super::Series;
use super::message::{self, Attribute, Function, Line, Location, Mapping, Stack, Text};
use crate::model::{self, Frame, FrameKind, Id, Language, Tables, Weight};
use crate::text::printable;
use crate::{HashMap, IndexMap, IndexSet};

pub(super) struct Table<T>(pub IndexSet<T>);

impl<T: Default + Hash + Eq> Default for Table<T> {
    fn default() -> Self {
        Self([T::default()].into_iter().collect())
    }
}

impl<T: Hash + Eq> Table<T> {
    fn add(&mut self, value: T) -> i32 {
        self.0.insert_full(value).0 as i32
    }
}

#[derive(Default)]
pub(super) struct Dictionary {
    pub mappings: Table<Mapping>,
    pub locations: Table<Location>,
    pub functions: Table<Function>,
    pub strings: Table<String>,
    pub attributes: Table<Attribute>,
    pub stacks: Table<Stack>,
    frames: HashMap<Id<Frame>, i32>,
}

/// A stack and attributes.
pub(super) type Identity = (i32, Vec<i32>);

impl Dictionary {
    /// Escaped, since backends show it as it is.
    pub fn string(&mut self, text: &str) -> i32 {
        let text = printable(text);
        let known = self.strings.0.get_index_of(&*text);
        known.map_or_else(|| self.strings.add(text.into()), |index| index as i32)
    }

    fn attribute(&mut self, key: &str, text: &str) -> i32 {
        let key = self.string(key);
        self.attributes.add(Attribute { key, value: Some(Text { text: text.into() }) })
    }

    pub fn samples(&mut self, series: &Series, tables: &Tables) -> IndexMap<Identity, Weight> {
        let mut samples = IndexMap::<Identity, Weight>::default();
        for (entry, weight) in &series.entries {
            let locations = tables.frames_of(entry.repaired).map(|id| self.location(id, tables));
            let stack = Stack { locations: locations.collect() };
            let mut attributes = vec![self.attribute("verdict", entry.verdict.name())];
            attributes.extend(entry.wait.map(|wait| self.attribute("state", wait.state.name())));
            *samples.entry((self.stacks.add(stack), attributes)).or_default() += *weight;
        }
        samples
    }

    fn location(&mut self, id: Id<Frame>, tables: &Tables) -> i32 {
        if let Some(known) = self.frames.get(&id) {
            return *known;
        }
        let frame = &tables.frames[id];
        let symbol = &tables.symbols[frame.symbol];
        // As in our pprof files, the mark is an inlined call.
        let mark = model::Line { function: Frame::INFERRED.into(), ..Default::default() };
        let lines = [&mark].into_iter().filter(|_| frame.inferred);
        let lines = lines.chain(&symbol.inlined).chain([&symbol.outer]);
        let kind = match frame.kind {
            FrameKind::Native => Some("native"),
            FrameKind::Kernel => Some("kernel"),
            FrameKind::Script(Language::Python) => Some("cpython"),
            FrameKind::Script(Language::Java) => Some("jvm"),
            FrameKind::Script(Language::JavaScript) => Some("v8js"),
            FrameKind::Gap => None,
        };
        let location = Location {
            mapping: frame.mapping.map_or(0, |id| self.mapping(&tables.mappings[id])),
            lines: lines.map(|line| self.line(line)).collect(),
            attributes: Vec::from_iter(kind.map(|it| self.attribute("profile.frame.type", it))),
        };
        *self.frames.entry(id).or_insert(self.locations.add(location))
    }

    fn line(&mut self, line: &model::Line) -> Line {
        let function = Function {
            name: self.string(&line.function),
            file: self.string(line.file.as_deref().unwrap_or_default()),
            start_line: line.start_line.unwrap_or(0).into(),
        };
        Line { function: self.functions.add(function), line: line.line.unwrap_or(0).into() }
    }

    fn mapping(&mut self, mapping: &model::Mapping) -> i32 {
        let build_id = mapping.build_id.as_deref().filter(|id| !id.is_empty());
        let build_id = build_id.map(|id| self.attribute("process.executable.build_id.gnu", id));
        let file = self.string(&mapping.path);
        self.mappings.add(Mapping { file, attributes: Vec::from_iter(build_id) })
    }

    pub fn finish(self) -> message::Dictionary {
        message::Dictionary {
            mappings: self.mappings.0.into_iter().collect(),
            locations: self.locations.0.into_iter().collect(),
            functions: self.functions.0.into_iter().collect(),
            links: vec![()],
            strings: self.strings.0.into_iter().collect(),
            attributes: self.attributes.0.into_iter().collect(),
            stacks: self.stacks.0.into_iter().collect(),
        }
    }
}

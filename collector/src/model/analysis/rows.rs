//! A profile by function, with all that tells its samples apart for a viewer: event, thread,
//! verdict and time.

use std::sync::Arc;

use super::tracer::Tracer;
use crate::model::{
    Cell, FrameKind, FunctionId, Functions, Group, Id, Language, Profile, RepairEvidence,
    Selection, SkidKind, Step, Task, Timeline, Verdict, View, Weight,
};
use crate::{HashMap, IndexMap, IndexSet};

pub(crate) struct Rows {
    pub functions: Functions,
    pub sources: HashMap<FunctionId, Source>,
    /// Outermost first, and without roots.
    pub paths: IndexSet<Box<[Step]>>,
    pub threads: IndexMap<Id<Task>, Labels>,
    /// Here and in `cells`, an event without periods has its samples for them.
    pub rows: IndexMap<Row, Weight>,
    /// Their items are indexes into `rows`. Empty unless every sample has a time.
    pub cells: Vec<(Cell, Weight)>,
    pub bucket_width: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Row {
    pub event: u16,
    /// An index into `threads`.
    pub thread: usize,
    pub trust: Trust,
    /// For each of [`View::ALL`], an index into `paths`.
    pub paths: [usize; 3],
}

pub(crate) type Trust = (Verdict, Option<SkidKind>, Option<RepairEvidence>);

pub(crate) struct Source {
    pub file: Option<Arc<str>>,
    pub language: Option<Language>,
}

/// The names of the groups that a thread is in.
pub(crate) struct Labels {
    /// Its process, and its own name if that tells more.
    pub roots: [Option<FunctionId>; 2],
    pub container: Option<FunctionId>,
}

impl Rows {
    /// Of `selection`, only `idle` and `inlined` count.
    pub fn new(profile: &Profile, selection: Selection) -> Self {
        let mut functions = Functions::new(&profile.tables);
        let mut tracer = Tracer::new(profile, selection);
        let has_periods: Vec<_> = profile.all_totals().map(|it| it.1.weight.period > 0).collect();
        let with_period = |event: u16, weight: Weight| match has_periods[usize::from(event)] {
            true => weight,
            false => Weight { period: weight.samples, ..weight },
        };
        let (mut paths, mut known) = (IndexSet::<Box<[Step]>>::default(), HashMap::default());
        let (mut threads, mut rows) = (IndexMap::default(), IndexMap::<Row, Weight>::default());
        let mut places = vec![None; profile.entries.len()];
        for ((entry, weight), place) in profile.entries.iter().zip(&mut places) {
            if weight.samples == 0 || !selection.idle && profile.is_idle(entry) {
                continue;
            }
            let path_in = |view| {
                let state = entry.wait.map(|wait| wait.state);
                *known.entry((entry.stack(view), state)).or_insert_with(|| {
                    tracer.selection.view = view;
                    paths.insert_full(tracer.steps(entry, &mut functions).into()).0
                })
            };
            let paths = View::ALL.map(path_in);
            let thread = threads.entry(entry.task);
            let trust = (entry.verdict, entry.skid, entry.evidence);
            let row = rows.entry(Row { event: entry.event, thread: thread.index(), trust, paths });
            thread.or_insert_with(|| Labels {
                roots: tracer.grouper.process_roots(entry, &mut functions),
                container: tracer.grouper.label(Group::Container, entry, &mut functions),
            });
            *place = Some(row.index() as u32);
            *row.or_default() += with_period(entry.event, *weight);
        }
        let mut timeline = Timeline::default();
        if profile.has_times() {
            timeline.merge(&profile.timeline, |item| places[item]);
            timeline.join_repeats();
        }
        let event_of = |cell: Cell| rows.keys()[cell.item as usize].event;
        let cells = timeline.cells().map(|(cell, sum)| (cell, with_period(event_of(cell), sum)));
        let mut cells: Vec<_> = cells.collect();
        cells.sort_unstable_by_key(|(cell, _)| *cell);
        let (sources, bucket_width) = (sources(profile, &functions), timeline.bucket_width());
        Self { functions, sources, paths, threads, rows, cells, bucket_width }
    }
}

fn sources(profile: &Profile, functions: &Functions) -> HashMap<FunctionId, Source> {
    let mut sources = HashMap::default();
    for (id, frame) in profile.tables.frames.iter() {
        let symbol = &profile.tables.symbols[frame.symbol];
        let lines = [&symbol.outer].into_iter().chain(symbol.inlined.iter().rev());
        let language = match frame.kind {
            FrameKind::Script(language) => Some(language),
            _ => None,
        };
        for (function, line) in functions.of(id).iter().zip(lines) {
            sources
                .entry(*function)
                .or_insert_with(|| Source { file: line.file.clone(), language });
        }
    }
    sources
}

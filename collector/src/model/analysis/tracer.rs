//! Turns an entry's stack into a list of functions.

use crate::model::{
    Entry, Function, FunctionId, Functions, Grouper, Profile, Selection, Step, WaitState,
};

pub(super) struct Tracer<'a> {
    profile: &'a Profile,
    pub selection: Selection<'a>,
    /// The roots are those of [`Grouper::process_roots`], and not the selection's.
    pub is_by_process: bool,
    pub grouper: Grouper<'a>,
    steps: Vec<Step>,
    states: [Option<FunctionId>; WaitState::ALL.len()],
}

impl<'a> Tracer<'a> {
    pub fn new(profile: &'a Profile, selection: Selection<'a>) -> Self {
        Self {
            profile,
            selection,
            is_by_process: false,
            grouper: profile.grouper(selection.view),
            steps: Vec::new(),
            states: [None; WaitState::ALL.len()],
        }
    }

    pub fn steps(&mut self, entry: &Entry, functions: &mut Functions) -> &[Step] {
        let Self { profile, selection, grouper, steps, states, .. } = self;
        let plain = |function| Step { function, inferred: false };
        steps.clear();
        if self.is_by_process {
            steps.extend(grouper.process_roots(entry, functions).into_iter().flatten().map(plain));
        } else {
            let roots = selection.roots.iter();
            steps.extend(roots.filter_map(|it| grouper.label(*it, entry, functions)).map(plain));
        }
        let roots = steps.len();
        for frame in profile.tables.frames_of(entry.stack(selection.view)).rev() {
            let inferred = profile.tables.frames[frame].inferred;
            let run = functions.of(frame);
            let shown = if selection.inlined { run } else { &run[..1] };
            steps.extend(shown.iter().map(|&function| Step { function, inferred }));
        }
        if let Some(wait) = entry.wait {
            let mark = || functions.table.intern(Function::group(wait.state.mark()));
            steps.push(plain(*states[wait.state as usize].get_or_insert_with(mark)));
        }
        if selection.leaf_first {
            steps[roots..].reverse();
        }
        steps
    }
}

//! Leaves the interpreter's own frames out of the stacks that have script frames.

use std::borrow::Cow;

use crate::HashMap;
use crate::model::{
    Entry, Frame, FrameKind, Id, Language, ModuleKind, Profile, Reason, Stack, Tables, Wait, Waker,
};

impl Profile {
    pub(crate) fn has_script_frames(&self) -> bool {
        self.tables.frames.iter().any(|(_, frame)| frame.kind.is_script())
    }

    /// The time in a hidden frame counts for the function that called it.
    pub(crate) fn without_interpreter(&self) -> Cow<'_, Self> {
        if !self.has_script_frames() {
            return Cow::Borrowed(self);
        }
        let mut shown = Self {
            origin: self.origin.clone(),
            events: self.events.clone(),
            notices: self.notices.clone(),
            accesses: self.accesses.clone(),
            tables: self.tables.clone(),
            ..Self::default()
        };
        let (mut known, mut reasons) = (HashMap::default(), HashMap::default());
        let mut places = Vec::new();
        for (entry, weight) in &self.entries {
            let mut hide = |stack: Stack| {
                let frames = || visible_frames(&self.tables, stack);
                let intern = || shown.tables.intern_stack(&frames()).unwrap_or(stack);
                *known.entry(stack).or_insert_with(intern)
            };
            let wait = entry.wait.map(|wait| Wait {
                waker: wait.waker.map(|waker| Waker { stack: hide(waker.stack), ..waker }),
                reason: Some(
                    *reasons
                        .entry((entry.repaired, wait.state))
                        .or_insert_with(|| Reason::of(entry, &self.tables)),
                ),
                ..wait
            });
            let (repaired, interrupt) = (hide(entry.repaired), hide(entry.interrupt));
            places.push(shown.add(Entry { repaired, interrupt, wait, ..*entry }, *weight) as u32);
        }
        shown.timeline.merge(&self.timeline, |item| Some(places[item]));
        Cow::Owned(shown)
    }
}

fn visible_frames(tables: &Tables, stack: Stack) -> Vec<Id<Frame>> {
    let kinds = tables.frames_of(stack).map(|id| tables.frames[id].kind);
    match kinds.enumerate().find(|(_, kind)| kind.is_script()) {
        Some((innermost, FrameKind::Script(Language::Java))) => {
            without_jvm(tables, stack, innermost)
        }
        Some((innermost, FrameKind::Script(Language::JavaScript))) => {
            without_v8(tables, stack, innermost)
        }
        _ => without_python(tables, stack),
    }
}

/// What V8 does for the innermost function stays too, but for its way there.
fn without_v8(tables: &Tables, stack: Stack, innermost: usize) -> Vec<Id<Frame>> {
    const PASSAGES: [&str; 5] = ["CEntry", "JSEntry", "Interpreter", "Baseline", "AdaptorWith"];
    let mut is_host = false;
    let mut is_shown = |place: usize, frame: &Frame| {
        let was_host = std::mem::replace(&mut is_host, frame.kind.is_script());
        let name = &tables.symbols[frame.symbol].outer.function;
        let is_passage = match name.strip_prefix("Builtins_") {
            Some(builtin) => {
                place > innermost
                    || builtin.ends_with("Handler")
                    || PASSAGES.iter().any(|it| builtin.starts_with(it))
            }
            None => {
                place > innermost
                    && (name.starts_with("v8::")
                        || Some(&**name) == Language::JavaScript.generated_code())
            }
        };
        frame.kind != FrameKind::Native || !(was_host || is_passage)
    };
    let frames = tables.frames_of(stack).enumerate();
    frames.filter(|(place, id)| is_shown(*place, &tables.frames[*id])).map(|it| it.1).collect()
}

/// What the JVM does for the innermost method stays, such as allocating or waiting for a lock.
fn without_jvm(tables: &Tables, stack: Stack, innermost: usize) -> Vec<Id<Frame>> {
    let is_hidden = |place: usize, frame: &Frame| {
        frame.mapping.map(|id| &tables.mappings[id]).is_some_and(|mapping| {
            mapping.kind == ModuleKind::Anonymous
                || place > innermost && super::file_name(&mapping.path) == "libjvm.so"
        })
    };
    let frames = tables.frames_of(stack).enumerate();
    frames.filter(|(place, id)| !is_hidden(*place, &tables.frames[*id])).map(|it| it.1).collect()
}

fn without_python(tables: &Tables, stack: Stack) -> Vec<Id<Frame>> {
    let frames = tables.frames_of(stack).map(|id| &tables.frames[id]);
    let host = frames.skip_while(|it| !it.kind.is_script()).find(|it| !it.kind.is_script());
    let interpreter = host.and_then(|frame| tables.module(frame));
    // A program that has the interpreter linked into it has functions of its own too.
    let is_only_interpreter =
        interpreter.is_some_and(|path| super::file_name(path).contains("python"));
    let is_hidden = |frame: &Frame| {
        let name = tables.symbols[frame.symbol].outer.function.trim_start_matches('_');
        let is_in_interpreter =
            tables.module(frame) == interpreter && (is_only_interpreter || name.starts_with("Py"));
        // Under `-X perf`, each function is called through a stub that bears its name.
        let is_stub = name.starts_with("py::");
        frame.kind == FrameKind::Native && interpreter.is_some() && (is_in_interpreter || is_stub)
    };
    // The stacks from before the first script frame keep `_start` too.
    let root = tables.frames_of(stack).next_back();
    tables
        .frames_of(stack)
        .filter(|id| Some(*id) == root || !is_hidden(&tables.frames[*id]))
        .collect()
}

//! The frames of a thread that is not running, which BPF cannot read.

use std::collections::BTreeMap;

use bytemuck::Zeroable;
use collector_common::counts::ProcessKey;
use collector_common::python::{CodeRecord, Interpreter, MAX_SEARCH_STEPS, Search, Walk};
use collector_common::script::{CodeId, Memory, ScriptFrame};
use collector_common::unwind::{MAX_FRAMES, UnwindEnd};

use crate::runtime::Runtimes;

/// The states that the last search passed, so that a sweep reads a process's list only once.
#[derive(Default)]
pub(crate) struct Threads {
    /// The process and its newest interpreter.
    of: [u64; 2],
    by_pointer: BTreeMap<u64, u64>,
}

impl Threads {
    fn enter(&mut self, walk: &mut Walk, memory: &mut impl Memory) -> bool {
        let of = [walk.salt, walk.begin(memory)];
        let known =
            self.by_pointer.range(..=walk.thread_pointer).next_back().filter(|_| self.of == of);
        walk.thread = known.map_or(0, |(_, state)| *state);
        if walk.thread != 0 && walk.enter_thread(memory) {
            return true;
        }
        if self.of != of || self.by_pointer.len() > MAX_SEARCH_STEPS as usize {
            *self = Self { of, ..Self::default() };
        }
        walk.thread = 0;
        for _ in 0..MAX_SEARCH_STEPS {
            // A thread may have a state in several interpreters, and the newest with frames counts.
            if walk.thread != 0 && walk.interpreters_seen == 1 {
                self.by_pointer.insert(walk.owner(memory), walk.thread);
            }
            match walk.search(memory) {
                Search::GoesOn => {}
                end => return end == Search::Found,
            }
        }
        false
    }
}

/// Its frames, as the program would store them.
pub(crate) fn walk_thread(
    (process, interpreter): (ProcessKey, Interpreter),
    thread_pointer: u64,
    memory: &mut impl Memory,
    Runtimes { codes, threads, .. }: &mut Runtimes,
) -> Option<(Vec<u64>, UnwindEnd)> {
    let mut walk = Walk::zeroed();
    (walk.interpreter, walk.salt, walk.thread_pointer) =
        (interpreter, process.salt(), thread_pointer);
    threads.enter(&mut walk, memory).then_some(())?;
    walk.begin_frames(memory, 0);
    let (mut frames, mut record) = (Vec::new(), CodeRecord::zeroed());
    while frames.len() < MAX_FRAMES {
        let frame = match walk.step(memory) {
            Ok(frame) => frame,
            Err(end) => return (end == UnwindEnd::Whole).then_some((frames, end)),
        };
        frames.push(frame.0);
        let has_code = frame != ScriptFrame::END_OF_RUN && frame.code() != CodeId::UNREADABLE;
        if has_code && codes.get(frame.code()).is_none() {
            match walk.describe(memory, &mut record) {
                Ok(()) => codes.add(&bytemuck::bytes_of(&record)[..record.size() as usize]),
                Err(UnwindEnd::Unreadable) => {}
                Err(_) => return None,
            }
        }
    }
    Some((frames, UnwindEnd::TooDeep))
}

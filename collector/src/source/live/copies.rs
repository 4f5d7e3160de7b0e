//! Unwinds the stack copies that the program sends, and keeps those whose file is still on its way.

use std::sync::Arc;

use collector_common::counts::{Count, CountKey, ProcessKey};
use collector_common::request::UnwindRequest;
use collector_common::script::{CodeId, ScriptFrame};
use collector_common::store::{INTERRUPTED, StackId};
use collector_common::unwind::{Memory, Registers, UnwindEnd};

use super::halves::Stacks;
use super::now;
use crate::HashMap;
use crate::files::Module;
use crate::process::{AddressSpace, Mapping, Tracker};
use crate::runtime::{Runtimes, Stepper};
use crate::unwind::bpf_tables::Tables;
use crate::unwind::{StackCopy, Step, Unwinder, UnwoundFrame};

const MAX_KEPT_BYTES: usize = 64 << 20;
/// A runtime's code is read as it is now. After longer, other code may have taken its place.
const MAX_HOSTED_AGE_NS: u64 = 1_000_000_000;

pub struct Copies {
    /// Stacks unwound since the last drain, and before it: a copy can arrive before the drain of
    /// the half that is older than its own.
    pub unwound: [Stacks; 2],
    unwinder: Unwinder,
    /// By the ID of the user stack.
    kept: HashMap<StackId, Kept>,
    kept_bytes: usize,
}

/// A copy whose unwinding ended in a remote file that had not come.
struct Kept {
    request: UnwindRequest,
    bytes: Vec<u8>,
    awaited: Arc<Module>,
}

/// The counts of one drain that name kept copies, with their other stacks.
#[derive(Default)]
pub struct HeldCounts {
    pub stacks: Stacks,
    pub counts: Vec<(CountKey, Count)>,
}

impl HeldCounts {
    pub fn add(&mut self, key: &CountKey, count: &Count, stacks: &Stacks) {
        for id in [key.kernel_stack, key.branches, key.script_stack] {
            stacks.get(id).inspect(|(frames, end)| self.stacks.insert(id, frames, *end));
        }
        self.counts.push((*key, *count));
    }
}

pub struct Walk {
    pub frames: Vec<UnwoundFrame>,
    /// Java's and JavaScript's frames, by the index of the frame that runs each.
    pub hosted: HashMap<usize, u64>,
    pub end: UnwindEnd,
    /// The remote file that it ended in, if that is still to come.
    pub awaited: Option<Arc<Module>>,
}

impl Walk {
    /// As the program would store it.
    pub fn words(&self, skips_leaf: bool) -> Vec<u64> {
        let frames = self.frames.iter().enumerate().flat_map(|(index, frame)| {
            let address = frame.address | if frame.is_return { 0 } else { INTERRUPTED };
            [address].into_iter().chain(self.hosted.get(&index).copied())
        });
        frames.skip(skips_leaf.into()).collect()
    }
}

/// What to do about a file that has not come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Late {
    Keep,
    Cut,
    /// Unless its file system has stalled.
    Wait,
}

impl Copies {
    pub fn new() -> Self {
        let (unwound, kept, kept_bytes) = Default::default();
        Self { unwound, unwinder: Unwinder::of(crate::arch::host_architecture()), kept, kept_bytes }
    }

    pub fn unwind(
        &mut self,
        request: &UnwindRequest,
        bytes: &[u8],
        (tracker, tables): (&Tracker, &mut Tables),
        late: Late,
    ) {
        let (pid, time, unknown) =
            (request.about.process.pid, request.about.time, AddressSpace::default());
        let space = tracker.space(pid, time).unwrap_or(&unknown);
        let code_at = |address| space.find(address, time).filter(|mapping| mapping.executable);
        let walks: [(StackId, Registers, bool); 2] = [
            (request.user_stack, request.interrupt, request.leaf_is_top != 0),
            (request.record_stack, request.record, true),
        ];
        for (id, registers, skip_leaf) in walks.into_iter().filter(|it| it.0 != StackId::NONE) {
            let mut memory = StackCopy { start: request.stack_start, bytes };
            let context = (tracker, &mut tables.runtimes);
            let mut walk =
                self.walk((registers, &mut memory), (request.about.process, time), context, late);
            let has_room = self.kept_bytes + bytes.len() <= MAX_KEPT_BYTES;
            if let Some(awaited) = walk.awaited.take().filter(|_| late == Late::Keep && has_room) {
                self.kept_bytes += bytes.len();
                let kept = Kept { request: *request, bytes: bytes.into(), awaited };
                self.kept.insert(request.user_stack, kept);
                return;
            }
            if now().saturating_sub(time) > MAX_HOSTED_AGE_NS {
                for frame in walk.hosted.values_mut().filter(|it| **it != ScriptFrame::FRAMELESS.0)
                {
                    *frame = ScriptFrame(*frame).with(CodeId::UNREADABLE, u64::MAX).0;
                }
            }
            for address in walk.frames.iter().map(lookup).chain([request.wanted]) {
                code_at(address).inspect(|mapping| tables.want((pid, time), mapping, address));
            }
            self.unwound[0].insert(id, &walk.words(skip_leaf), walk.end);
        }
    }

    pub fn walk<M: Memory>(
        &mut self,
        (registers, memory): (Registers, &mut M),
        (process, time): (ProcessKey, u64),
        (tracker, runtimes): (&Tracker, &mut Runtimes),
        late: Late,
    ) -> Walk {
        let unknown = AddressSpace::default();
        let space = tracker.space(process.pid, time).unwrap_or(&unknown);
        let mut stepper = Stepper::new(runtimes, process, &tracker.procfs, space);
        // A file that comes during a walk is found by the next, which then gets further.
        let mut reached = 0;
        loop {
            let (mut frames, mut hosted) = (Vec::new(), HashMap::default());
            let in_runtime = |(index, mapping): (usize, &Mapping),
                              registers: &mut Registers,
                              stack: &mut M|
             -> Step {
                let (stepped, frame) = stepper.step(mapping, registers, stack)?;
                hosted.extend(frame.map(|frame| (index, frame)));
                Some(stepped)
            };
            let end = self.unwinder.unwind_with(
                registers,
                memory,
                (space, time),
                &mut frames,
                in_runtime,
            );
            let last = frames.last().and_then(|frame| space.find(lookup(frame), time));
            let remote = last.map(|it| &it.module).filter(|module| module.is_remote());
            let Some(module) = remote.filter(|_| end != UnwindEnd::Whole) else {
                return Walk { frames, hosted, end, awaited: None };
            };
            if late == Late::Wait {
                module.wait_for_file();
            }
            let is_expected = module.is_expected();
            if is_expected || module.is_pending() || frames.len() <= reached {
                let awaited = is_expected.then(|| Arc::clone(module));
                return Walk { frames, hosted, end, awaited };
            }
            reached = frames.len();
        }
    }

    pub fn is_kept(&self, id: StackId) -> bool {
        self.kept.contains_key(&id)
    }

    pub fn awaits_files(&self) -> bool {
        !self.kept.is_empty()
    }

    /// Unwinds the kept copies again: with [`Late::Keep`], those whose wait is over.
    pub fn retry(&mut self, (tracker, tables): (&Tracker, &mut Tables), late: Late) {
        let is_due = |_: &_, kept: &mut Kept| late != Late::Keep || !kept.awaited.is_expected();
        for (_, Kept { request, bytes, .. }) in self.kept.extract_if(is_due).collect::<Vec<_>>() {
            self.kept_bytes -= bytes.len();
            self.unwind(&request, &bytes, (tracker, tables), late);
        }
    }

    pub fn after_drain(&mut self) {
        self.unwound = [Stacks::default(), std::mem::take(&mut self.unwound[0])];
    }
}

fn lookup(frame: &UnwoundFrame) -> u64 {
    frame.address.wrapping_sub(frame.is_return.into())
}

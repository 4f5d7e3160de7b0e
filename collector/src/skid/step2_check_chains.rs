//! Step 2: checks each link of a chain, to find entries that are no return addresses and places
//! where callers are missing.
//!
//! A walk by frame pointers is right only while each function keeps one. Past any other it skips to
//! an older frame, or reads whatever the register happens to point at.

use std::rc::Rc;

use super::program::{ChainEntry, CodeBefore, FramePointer, Program};
use crate::HashMap;
use crate::model::{Address, ChainId, ChainMethod, Sample, UnwindEnd};

/// The result of checking one sample's callers.
#[derive(Debug, Default)]
pub struct CheckedChain {
    /// Equal for samples with the same chain and the same result.
    pub id: u32,
    /// How many of the callers are kept.
    pub kept: usize,
    /// In the chain's order. A break at `kept` means that the stack goes on past the kept callers.
    pub breaks: Vec<Break>,
    /// The index of the user top frame's caller, if that was found by frame pointer.
    pub walked_from: Option<usize>,
}

/// Callers may be missing before the one at `position`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Break {
    pub position: usize,
    /// The function above has not set up its frame, so the next entry is an older frame's return
    /// address.
    pub callee_has_no_frame: bool,
}

impl CheckedChain {
    pub fn is_broken_at(&self, position: usize) -> bool {
        self.breaks.iter().any(|known| known.position == position)
    }
}

/// How an entry of a chain relates to the callee before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Link {
    /// The entry is the callee's return address.
    Valid,
    /// The entry is a return address, but not the callee's.
    CallersMissing { callee_has_no_frame: bool },
    /// The entry is invalid or absent, although the stack goes on.
    ChainCut { callee_has_no_frame: bool },
    /// The callee is the outermost frame.
    End,
}

/// Which links of a user chain need checking.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum CheckScope {
    /// All, since the chain was walked by frame pointers.
    EveryLink,
    /// The first, since the unwinder had no rows for the top frame and used the frame pointer.
    FirstLink,
    /// The first, since the unwinder started from the sample IP with a later stack pointer.
    MixedMoments,
}

/// A chain; the position, scope and result of its first checked link; and whether the unwinder
/// reported it as cut.
type Key = (ChainId, Option<(usize, CheckScope, Link)>, bool);

/// Checks chains, and caches what it finds.
#[derive(Default)]
pub struct ChainChecker {
    has_rows: HashMap<Address, bool>,
    /// For a return address and the start of a function, whether the call may lead there.
    calls: HashMap<(Address, u64), bool>,
    chains: HashMap<Key, Rc<CheckedChain>>,
}

impl ChainChecker {
    pub fn check(&mut self, sample: &Sample, program: &mut Program) -> Rc<CheckedChain> {
        let (chains, callers) = (&program.recording().chains, sample.callers);
        let first = self.scope_of(sample, program).map(|(top, start, scope)| {
            (
                start,
                scope,
                self.first_link(sample, top, chains.get(callers).nth(start), scope, program),
            )
        });
        let is_cut = !matches!(sample.unwind, None | Some(UnwindEnd::Whole | UnwindEnd::Unknown));
        let unchanged = |id| CheckedChain {
            id: id as u32,
            kept: chains.length(callers),
            ..CheckedChain::default()
        };
        // Most chains need no check, and there may be millions.
        if first.is_none() && !is_cut {
            return Rc::new(unchanged(callers.index()));
        }
        let key = (callers, first, is_cut);
        if let Some(known) = self.chains.get(&key) {
            return Rc::clone(known);
        }
        let mut checked = unchanged(chains.count() + self.chains.len());
        if let Some((start, scope, link)) = first {
            checked.walked_from = (scope != CheckScope::MixedMoments).then_some(start);
            self.check_from(
                &program.recording().chain(callers),
                start,
                scope,
                link,
                &mut checked,
                program,
            );
        }
        if is_cut && !checked.is_broken_at(checked.kept) {
            checked.breaks.push(Break { position: checked.kept, callee_has_no_frame: false });
        }
        Rc::clone(self.chains.entry(key).or_insert(Rc::new(checked)))
    }

    /// The user top frame, the index of its caller, and what to check. `None` if nothing needs
    /// checking, or nothing can be checked.
    fn scope_of(
        &mut self,
        sample: &Sample,
        program: &mut Program,
    ) -> Option<(Address, usize, CheckScope)> {
        let recording = program.recording();
        let frames = sample.top.into_iter().chain(recording.chains.get(sample.callers));
        let (start, top) = frames.enumerate().find(|(_, at)| !at.kernel)?;
        let is_lbr = sample.evidence.as_ref().is_some_and(|known| known.call_stack.is_some());
        let is_known =
            sample.script.is_some_and(|it| recording.scripts.stacks[it].knows_first_caller);
        let scope = match sample.method {
            _ if program.instruction_set().is_none() || sample.top.is_none() => None,
            ChainMethod::FramePointers | ChainMethod::LinkRegister => Some(CheckScope::EveryLink),
            _ if is_lbr || is_known => None,
            ChainMethod::IpOnTop => {
                (sample.unwind == Some(UnwindEnd::Unknown)).then_some(CheckScope::EveryLink)
            }
            ChainMethod::MixedMoments => Some(CheckScope::MixedMoments),
            ChainMethod::Whole | ChainMethod::RecordRegisters => {
                let has_rows = self.has_rows.entry(top).or_insert_with(|| program.has_rows(top));
                (!*has_rows).then_some(CheckScope::FirstLink)
            }
        };
        Some((top, start, scope?))
    }

    fn first_link(
        &mut self,
        sample: &Sample,
        top: Address,
        next: Option<Address>,
        scope: CheckScope,
        program: &mut Program,
    ) -> Link {
        let mut callee = (top, program.entry(top));
        // The top frame is a copy of the sample IP, but the walk started from later registers.
        let is_early = sample.method == ChainMethod::IpOnTop && sample.top == Some(top);
        if scope == CheckScope::MixedMoments || (is_early && callee.1.frame == FramePointer::SetUp)
        {
            callee.1.frame = FramePointer::Unknown;
        }
        if sample.method == ChainMethod::LinkRegister {
            callee.1.frame = FramePointer::SetUp;
        }
        match (scope, self.link(callee, next, true, program)) {
            (CheckScope::MixedMoments, Link::CallersMissing { .. }) => {
                Link::ChainCut { callee_has_no_frame: false }
            }
            // The unwinder has already decided where the stack ends.
            (CheckScope::FirstLink, Link::ChainCut { callee_has_no_frame: false } | Link::End) => {
                Link::Valid
            }
            (_, link) => link,
        }
    }

    /// Records `link`, which is at `start`, and checks the links after it.
    fn check_from(
        &mut self,
        chain: &[Address],
        start: usize,
        scope: CheckScope,
        mut link: Link,
        checked: &mut CheckedChain,
        program: &mut Program,
    ) {
        for position in start.. {
            if let Link::CallersMissing { callee_has_no_frame }
            | Link::ChainCut { callee_has_no_frame } = link
            {
                checked.breaks.push(Break { position, callee_has_no_frame });
            }
            if let Link::ChainCut { .. } | Link::End = link {
                checked.kept = position;
                return;
            }
            if scope != CheckScope::EveryLink {
                return;
            }
            let callee = (chain[position], program.entry(chain[position]));
            link = self.link(
                callee,
                chain.get(position + 1).copied(),
                checked.breaks.is_empty(),
                program,
            );
        }
    }

    /// Checks one link. `is_unbroken` means that all earlier links hold, so that the walk is still
    /// on live frames.
    fn link(
        &mut self,
        (address, callee): (Address, ChainEntry),
        next: Option<Address>,
        is_unbroken: bool,
        program: &mut Program,
    ) -> Link {
        let callee_has_no_frame = callee.frame == FramePointer::NotSetUp;
        let lost = |program: &mut Program| match callee_has_no_frame
            && program.is_start_routine(address)
        {
            true => Link::End,
            false => Link::ChainCut { callee_has_no_frame },
        };
        let next = match (callee.frame, next) {
            (FramePointer::Outermost, _)
            | (FramePointer::Unknown | FramePointer::SetUpByRuntime, None) => {
                return Link::End;
            }
            (_, None) => return lost(program),
            (_, Some(next)) => next,
        };
        let is_sure = match callee.frame {
            FramePointer::SetUp => is_unbroken,
            frame => frame == FramePointer::SetUpByRuntime,
        };
        let call = program.entry(next).before;
        match call {
            CodeBefore::Nothing => lost(program),
            CodeBefore::NoCall if callee.frame != FramePointer::SetUpByRuntime => lost(program),
            _ if is_sure => Link::Valid,
            // If the process's mappings are unknown, there is no evidence against its chain.
            CodeBefore::NoCode if callee.before == CodeBefore::NoCode => Link::Valid,
            CodeBefore::NoCode | CodeBefore::NoCall => lost(program),
            _ if callee_has_no_frame && next.is_return() => {
                Link::CallersMissing { callee_has_no_frame }
            }
            CodeBefore::DirectCall(target) if Some(target) != callee.function => {
                let may_lead = || program.may_lead_to(next, address);
                let function = callee.function.unwrap_or(address.value());
                match (*self.calls.entry((next, function)).or_insert_with(may_lead), callee.frame) {
                    (true, _) => Link::Valid,
                    (false, FramePointer::SetUp) => Link::ChainCut { callee_has_no_frame },
                    (false, _) => Link::CallersMissing { callee_has_no_frame },
                }
            }
            _ => Link::Valid,
        }
    }
}

//! What the code says about one entry of a chain, mostly without decoding its whole function.

use collector_common::unwind::Rule;

use super::{Callee, Program};
use crate::arch::{Destination, LONGEST_INSTRUCTION};
use crate::model::Address;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChainEntry {
    pub before: CodeBefore,
    pub frame: FramePointer,
    /// The address at which its function starts, if known.
    pub function: Option<u64>,
}

/// What lies just before the address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodeBefore {
    /// No program can have code there.
    Nothing,
    /// Data, or memory that the recording does not describe.
    NoCode,
    /// Code that is not available, or that is returned to without a call, as in Go and after a
    /// signal.
    Unknown,
    NoCall,
    DirectCall(u64),
    IndirectCall,
}

/// What the frame pointer leads to, at an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FramePointer {
    /// It leads to the function's own return address.
    SetUp,
    /// The same in Go, whose runtime also links frames that did not call each other, and ends its
    /// chains itself.
    SetUpByRuntime,
    /// It leads to an older frame's return address, or to no frame at all.
    NotSetUp,
    Outermost,
    Unknown,
}

impl ChainEntry {
    fn moved_by(self, distance: u64) -> Self {
        let before = match self.before {
            CodeBefore::DirectCall(target) => CodeBefore::DirectCall(target.wrapping_add(distance)),
            other => other,
        };
        Self { before, function: self.function.map(|start| start.wrapping_add(distance)), ..self }
    }
}

impl FramePointer {
    fn of(is_set_up: Option<bool>) -> Self {
        is_set_up.map_or(Self::Unknown, |is| if is { Self::SetUp } else { Self::NotSetUp })
    }
}

impl Program<'_> {
    pub fn entry(&mut self, address: Address) -> ChainEntry {
        let Some(id) = address.mapping.filter(|id| self.recording.mapping(*id).executable) else {
            return self.read_entry(address);
        };
        // By file offset, since a build has the same program at many addresses.
        let to_offset = self.recording.mapping(id).file_offset(0);
        let key = (self.image_of(id), address.value().wrapping_add(to_offset), address.is_return());
        if let Some(known) = self.chain_entries.get(&key) {
            return known.moved_by(to_offset.wrapping_neg());
        }
        let entry = self.read_entry(address);
        self.chain_entries.insert(key, entry.moved_by(to_offset));
        entry
    }

    fn read_entry(&mut self, address: Address) -> ChainEntry {
        let unread = |before| ChainEntry { before, frame: FramePointer::Unknown, function: None };
        let Some(isa) = self.instruction_set() else { return unread(CodeBefore::Unknown) };
        let Some(id) = address.mapping.filter(|id| self.recording.mapping(*id).executable) else {
            let is_possible = isa.user_addresses().contains(&address.value());
            return unread(if is_possible { CodeBefore::NoCode } else { CodeBefore::Nothing });
        };
        let (image, mapping) = (self.image_of(id), self.recording.mapping(id));
        let (image, offset) = (self.image(image), mapping.file_offset(address.lookup()));
        let Some(binary) = image.binary.as_deref() else { return unread(CodeBefore::Unknown) };
        let Some(in_file) = binary.address_of(offset) else { return unread(CodeBefore::NoCode) };

        let rule = image.rule_at(offset);
        let is_go = rule.is_none() && image.is_go();
        let kind = rule.unwrap_or_else(|| binary.rule_at(in_file)).kind;
        let is_signal = kind == Rule::SIGNAL;
        let is_fiber_root = kind == Rule::FIBER_ROOT && address.is_return();
        let function = image.function_at(offset);
        let code = || {
            let nearest = offset.saturating_sub(LONGEST_INSTRUCTION as u64 - 1);
            image.code(function.as_ref().map_or(nearest, |all| all.start.max(nearest))..offset + 1)
        };
        let before = match address.is_return().then(|| isa.call_before(&code(), address.value())) {
            Some(Some(Destination::Direct(target))) => CodeBefore::DirectCall(target),
            Some(Some(_)) => CodeBefore::IndirectCall,
            Some(None) if !is_go && !is_signal && !is_fiber_root => CodeBefore::NoCall,
            _ => CodeBefore::Unknown,
        };
        let function = function.map(|all| address.lookup().wrapping_sub(offset - all.start));
        let frame = match rule.and_then(|rule| isa.frame_state(rule, offset)) {
            _ if is_go && address.is_return() => FramePointer::SetUpByRuntime,
            // The interrupted function has left no return address.
            _ if is_signal => FramePointer::NotSetUp,
            _ if kind == Rule::OUTERMOST || is_fiber_root => FramePointer::Outermost,
            Some(frame) if !frame.needs_code() => FramePointer::of(frame.is_set_up),
            _ => {
                let place = self.place(address);
                FramePointer::of(self.is_set_up(place))
            }
        };
        ChainEntry { before, frame, function }
    }

    /// Whether unwind rows cover the address. If not, an unwinder has to follow the frame pointer.
    pub fn has_rows(&self, address: Address) -> bool {
        let is_walked = || {
            let mapping = self.recording.mapping(address.mapping?);
            let binary = mapping.module.binary()?;
            let address = binary.address_of(mapping.file_offset(address.value()))?;
            let rule =
                binary.unwind_entry_at(address).is_none().then(|| binary.rule_at(address))?;
            Some(matches!(rule.kind, Rule::GAP | Rule::FRAME_POINTER))
        };
        is_walked() != Some(true)
    }

    /// Whether the call before `caller` can have led to the function of `callee`, through any stubs
    /// and tail calls. True unless decoded code rules it out.
    pub fn may_lead_to(&mut self, caller: Address, callee: Address) -> bool {
        let (caller, callee) = (self.place(caller), self.place(callee).function);
        self.link();
        let Some(site) = self.call_at(caller) else { return true };
        let reachable = self.reachable_targets(self.site(site).callee);
        let is_unread = |function| !self.has_code(function);
        reachable.unseen_chance > 0.0
            || reachable
                .known
                .iter()
                .any(|target| target.function == callee || is_unread(target.function))
            || self.site(site).thunk == Some(callee)
    }

    /// Whether the address is in the first function of a program or a thread, which calls through a
    /// pointer and never returns.
    pub fn is_start_routine(&mut self, address: Address) -> bool {
        if !address.is_return() {
            return false;
        }
        let place = self.place(address);
        let is_indirect = |site| matches!(self.site(site).callee, Callee::Pointer(_));
        let function = self.function(place.function);
        self.call_at(place).is_some_and(is_indirect)
            && function.returns == 0
            && function.jumps.is_empty()
    }
}

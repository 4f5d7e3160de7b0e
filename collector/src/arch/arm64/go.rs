//! Rules for a Go function: its table gives the frame's size, and its code the rest.
//!
//! A frame has the link register at the stack pointer, and the frame pointer a word below.

use std::ops::RangeInclusive;

use collector_common::unwind::Rule;
use collector_common::unwind::arm64::{SAVES_LINK, with_link_slot};

use super::frame::{Frame, Saved, WORD};
use super::operation::{FRAME_POINTER, LENGTH, LINK, Operation, SP, Transfer, operations};
use crate::arch::{GoCode, GoRole, Row};

const GOROUTINE: u8 = 28;
/// Room for the stores that save a C caller's registers.
const PROLOGUE: usize = 128;
/// Functions that set the stack pointer are assembly, and the runtime's are short.
const LONGEST_SWITCH: usize = 1 << 16;
const UNSUPPORTED: Rule = Rule::of_kind(Rule::UNSUPPORTED);

fn transfers(code: &[u8], address: u64) -> impl Iterator<Item = (u64, Transfer)> {
    operations(code, address).filter_map(|(address, operation)| match operation {
        Operation::Transfer(transfer) => Some((address, transfer)),
        _ => None,
    })
}

/// `systemstack` loads the thread's `gsignal`, `g0` and `curg`, with the thread in `x4`.
pub(super) fn current_goroutine(systemstack: &[u8]) -> Option<i32> {
    let mut loads = transfers(systemstack, 0).filter(|(_, it)| it.is_load && it.base == 4);
    Some(loads.nth(2)?.1.offset)
}

struct Function<'a> {
    go: &'a GoCode<'a>,
    /// A function that C calls makes a frame record of C's kind: from where on, and at what offset.
    record: Option<(u64, i32)>,
    /// The instructions that run on another stack, or with the link register in use on the way there.
    switched: Option<RangeInclusive<u64>>,
    calls_of_c: Vec<u64>,
    /// Older versions of `systemstack` take the other stack's frame pointer.
    drops_frame_pointer: bool,
    /// The word of `g` in which `morestack` saves its caller's link register, which it gets in `x3`.
    saved_link: Option<i16>,
}

pub(super) fn rows(go: &GoCode) -> Vec<Row> {
    let code = |limit: usize| &go.code[..go.code.len().min(limit)];
    let record = transfers(code(PROLOGUE), go.address).find_map(|(address, it)| {
        let is_record =
            !it.is_load && it.base == SP && it.registers == [Some(FRAME_POINTER), Some(LINK)];
        (is_record && it.offset >= 0).then_some((address.wrapping_add(LENGTH), it.offset))
    });
    let mut function = Function {
        go,
        record,
        switched: None,
        calls_of_c: Vec::new(),
        drops_frame_pointer: false,
        saved_link: None,
    };
    if matches!(go.role, GoRole::Switches | GoRole::Leaves | GoRole::SavesPlace(_) | GoRole::CallsC)
    {
        function.read_switch(code(LONGEST_SWITCH));
    }
    let mut starts: Vec<u64> = go.depths.iter().map(|(start, _)| *start).collect();
    starts.extend(record.map(|(start, _)| start));
    let spans =
        function.switched.iter().cloned().chain(function.calls_of_c.iter().map(|at| *at..=*at));
    starts.extend(spans.flat_map(|span| [*span.start(), span.end().saturating_add(LENGTH)]));
    starts.sort_unstable();
    let row = |start| Row { start, rule: function.rule_at(start).unwrap_or(UNSUPPORTED) };
    starts.into_iter().map(row).collect()
}

impl Function<'_> {
    fn read_switch(&mut self, code: &[u8]) {
        let all = || operations(code, self.go.address);
        let mut switches =
            all().filter(|(_, it)| matches!(it, Operation::Add { to: SP, from: ..SP, .. }));
        let Some((first, _)) = switches.next() else { return };
        let last = switches.next_back().map(|(address, _)| address);
        let after = first.wrapping_add(LENGTH);
        self.switched = Some(if self.go.depth_at(first) > 0 {
            after..=last.unwrap_or(u64::MAX)
        } else {
            let call = all().rfind(|(at, it)| *at < first && matches!(it, Operation::Call(_)));
            call.map_or(after, |(address, _)| address)..=u64::MAX
        });
        self.drops_frame_pointer = all().any(|(at, it)| at == after && it.writes(FRAME_POINTER));
        if self.go.role == GoRole::CallsC {
            let calls = all().filter(|(_, it)| matches!(it, Operation::CallRegister(_)));
            self.calls_of_c = calls.map(|(address, _)| address).collect();
        }
        let stores = transfers(code, 0).filter(|(_, it)| !it.is_load && it.base == GOROUTINE);
        self.saved_link =
            stores.filter_map(|(_, it)| (it.offset_of(3)? / WORD).try_into().ok()).next();
    }

    fn rule_at(&self, address: u64) -> Option<Rule> {
        let depth = self.go.depth_at(address);
        let with_record = |base, offset, record: i32| {
            let link = Saved::At(record.checked_add(WORD)?.checked_sub(offset)?);
            let frame_pointer = Saved::At(record.checked_sub(offset)?);
            Some(Frame { base, offset, link, frame_pointer })
        };
        let plain = match self.record {
            _ if depth < 0 => None,
            Some((start, record)) if depth > 0 && address >= start => {
                with_record(SP, depth, record)
            }
            None if depth > 0 => with_record(SP, depth, -WORD),
            _ => Some(Frame { offset: depth, ..Frame::EMPTY }),
        };
        match self.go.role {
            GoRole::Outermost => Some(Rule::of_kind(Rule::OUTERMOST)),
            GoRole::Schedules => plain?.rule(Rule::GO_SCHEDULES),
            GoRole::Injected | GoRole::Panics => plain?.rule(Rule::GO_INJECTED),
            _ if !self.switched.as_ref().is_some_and(|it| it.contains(&address)) => {
                plain?.rule(Rule::GO)
            }
            GoRole::Leaves => Some(Rule::of_kind(Rule::OUTERMOST)),
            // It has given its frame pointer to C.
            GoRole::CallsC => {
                self.calls_of_c.binary_search(&address).ok().and(plain?.rule(Rule::GO_CALLS_C))
            }
            GoRole::SavesPlace(offset) if depth > 0 && self.drops_frame_pointer => {
                let rule = Rule { offset, register: SAVES_LINK, ..Rule::of_kind(Rule::GO_SWITCH) };
                Some(with_link_slot(rule, (depth / WORD).try_into().ok()?))
            }
            _ if depth > 0 => {
                with_record(FRAME_POINTER, depth.checked_add(WORD)?, 0)?.rule(Rule::GO)
            }
            GoRole::SavesPlace(offset) => Some(with_link_slot(
                Rule { offset, ..Rule::of_kind(Rule::GO_SWITCH) },
                self.saved_link?,
            )),
            _ => None,
        }
    }
}

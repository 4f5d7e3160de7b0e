//! Rules for a Go function: its table gives the frame's size, and its code the rest.

use collector_common::unwind::Rule;
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

use crate::arch::{GoCode, GoRole, Row};

const WORD: i32 = 8;
/// Room for the stack check, the prologue, and the pushes that save a C caller's registers.
const PROLOGUE: usize = 64;
/// Functions that set the stack pointer are assembly, and the runtime's are short.
const LONGEST_SWITCH: usize = 1 << 16;

fn decode(code: &[u8], limit: usize, address: u64) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, &code[..code.len().min(limit)], address, DecoderOptions::NONE).into_iter()
}

/// The place in the frame to which it copies `register`.
fn stores(instruction: &Instruction, register: Register) -> Option<i32> {
    let is_store = instruction.mnemonic() == Mnemonic::Mov
        && instruction.op0_kind() == OpKind::Memory
        && instruction.memory_base() == Register::RSP
        && instruction.op1_register() == register;
    is_store.then(|| instruction.memory_displacement64() as i32)
}

/// The table follows the stack pointer through pushes and constants only.
fn switches_stacks(instruction: &Instruction) -> bool {
    instruction.op0_register() == Register::RSP
        && match instruction.mnemonic() {
            Mnemonic::Add | Mnemonic::Sub => instruction.try_immediate(1).is_err(),
            Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Push => false,
            _ => true,
        }
}

/// `systemstack` compares the running goroutine with the thread's `gsignal`, and then its `curg`.
pub(super) fn current_goroutine(systemstack: &[u8]) -> Option<i32> {
    let mut comparisons = decode(systemstack, LONGEST_SWITCH, 0)
        .filter(|it| it.mnemonic() == Mnemonic::Cmp && it.memory_base() == Register::RBX);
    Some(comparisons.nth(1)?.memory_displacement64() as i32)
}

struct Function<'a> {
    go: &'a GoCode<'a>,
    /// From here on the caller's `rbp` lies under the return address, while there is a frame.
    saved_from: Option<u64>,
    switched_from: Option<u64>,
    /// The calls of C, and where the goroutine is saved during them.
    calls: Vec<(u64, u64)>,
    saved_goroutine: i32,
}

pub(super) fn rows(go: &GoCode) -> Vec<Row> {
    let instructions = |limit| decode(go.code, limit, go.address);
    let saves_bp = |it: &Instruction| match (it.mnemonic(), go.depth_at(it.ip())) {
        (Mnemonic::Push, 0) => it.op0_register() == Register::RBP,
        (_, depth) => stores(it, Register::RBP) == Some(depth.wrapping_sub(WORD)),
    };
    let mut function = Function {
        go,
        saved_from: instructions(PROLOGUE).find(saves_bp).map(|it| it.next_ip()),
        switched_from: None,
        calls: Vec::new(),
        saved_goroutine: 0,
    };
    if !matches!(go.role, GoRole::Ordinary | GoRole::Schedules | GoRole::Injected | GoRole::Panics)
    {
        let switched = || instructions(LONGEST_SWITCH).skip_while(|it| !switches_stacks(it));
        function.switched_from = switched().next().map(|it| it.next_ip());
        if go.role == GoRole::CallsC
            && let Some(saved) = switched().find_map(|it| stores(&it, Register::RDI))
        {
            let calls = switched().filter(|it| {
                matches!(it.flow_control(), FlowControl::Call | FlowControl::IndirectCall)
            });
            function.calls = calls.map(|call| (call.ip(), call.next_ip())).collect();
            function.saved_goroutine = saved;
        }
    }
    let mut starts: Vec<u64> = go.depths.iter().map(|(start, _)| *start).collect();
    starts.extend(function.saved_from.into_iter().chain(function.switched_from));
    starts.extend(function.calls.iter().flat_map(|(start, end)| [*start, *end]));
    starts.sort_unstable();
    starts.into_iter().map(|start| Row { start, rule: function.rule_at(start) }).collect()
}

impl Function<'_> {
    fn rule_at(&self, address: u64) -> Rule {
        let depth = self.go.depth_at(address);
        let has_passed = |point: Option<u64>| point.is_some_and(|point| point <= address);
        let has_frame = depth > 0 && has_passed(self.saved_from);
        let plain = Rule {
            kind: Rule::GO,
            bp_slot: if has_frame { -2 } else { Rule::SLOT_UNCHANGED },
            bx_slot: Rule::SLOT_LOST,
            ..Rule::frameless(depth.saturating_add(WORD))
        };
        let call = self.calls.partition_point(|(_, end)| *end <= address);
        match self.go.role {
            GoRole::Outermost => Rule::of_kind(Rule::OUTERMOST),
            GoRole::Schedules => Rule { kind: Rule::GO_SCHEDULES, ..plain },
            GoRole::Injected => Rule { kind: Rule::GO_INJECTED, ..plain },
            _ if !has_passed(self.switched_from) => plain,
            GoRole::Leaves => Rule::of_kind(Rule::OUTERMOST),
            _ if self.calls.get(call).is_some_and(|(start, _)| *start <= address) => Rule {
                kind: Rule::GO_CALLS_C,
                offset: self.saved_goroutine,
                register: (plain.offset / WORD) as u8,
                ..plain
            },
            _ if has_frame => Rule::of_kind(Rule::FRAME_POINTER),
            // The epilogue has taken the frame down.
            _ if self.saved_from.is_some() => plain,
            GoRole::SavesPlace(offset) => Rule { offset, ..Rule::of_kind(Rule::GO_SWITCH) },
            _ => Rule::of_kind(Rule::FRAME_POINTER),
        }
    }
}

//! Unwinds a copy of a stack in userspace, with the step that the BPF program uses.

use collector_common::unwind::{MAX_FRAMES, Memory, Registers, Rule, UnwindEnd, step};

use crate::HashMap;
use crate::module::ModuleKind;
use crate::process::{AddressSpace, Mapping};

const MAX_CACHED_RULES: usize = 1 << 16;

/// Bytes of a stack from `start` up.
pub struct StackCopy<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

impl Memory for StackCopy<'_> {
    fn word(&mut self, address: u64) -> Option<u64> {
        let position = usize::try_from(address.checked_sub(self.start)?).ok()?;
        Some(u64::from_le_bytes(*self.bytes.get(position..)?.first_chunk()?))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnwoundFrame {
    pub address: u64,
    pub is_return: bool,
}

#[derive(Default)]
pub struct Unwinder {
    rules: HashMap<(u32, u64), Option<Rule>>,
}

impl Unwinder {
    /// Appends the frames to `frames`, leaf first. The leaf is there even if it is in no mapping.
    pub fn unwind(
        &mut self,
        mut registers: Registers,
        memory: &mut impl Memory,
        space: &AddressSpace,
        time: u64,
        frames: &mut Vec<UnwoundFrame>,
    ) -> UnwindEnd {
        for depth in 0..MAX_FRAMES {
            let address = registers.lookup_address();
            let mapping = space.find(address, time).filter(|mapping| mapping.executable);
            let rule = mapping.and_then(|mapping| self.rule(mapping, address));
            if mapping.is_some() || depth == 0 {
                let in_trampoline = rule.is_some_and(|rule| rule.kind == Rule::SIGNAL);
                let is_return = registers.after_call != 0 && !in_trampoline;
                frames.push(UnwoundFrame { address: registers.ip, is_return });
            }
            let outcome = match (mapping, rule) {
                (_, Some(rule)) => step(rule, &mut registers, memory),
                (Some(_), None) => Err(UnwindEnd::NoTable),
                (None, None) => Err(UnwindEnd::BadFrame),
            };
            if let Err(end) = outcome {
                return end;
            }
        }
        UnwindEnd::TooDeep
    }

    fn rule(&mut self, mapping: &Mapping, address: u64) -> Option<Rule> {
        if mapping.module.kind == ModuleKind::Anonymous {
            return Some(Rule::of_kind(Rule::FRAME_POINTER));
        }
        if self.rules.len() >= MAX_CACHED_RULES {
            self.rules.clear();
        }
        let offset = mapping.file_offset(address);
        *self.rules.entry((mapping.module.id(), offset)).or_insert_with(|| {
            let binary = mapping.module.binary()?;
            Some(binary.rule_at(binary.address_of(offset)?))
        })
    }
}

//! A frame on arm64 as a [`Rule`]: from call frame information, and back.

use collector_common::unwind::arm64::{
    LOSES_FRAME_POINTER, NUMBERS, SAVES_FRAME_POINTER, SAVES_LINK, with_link_slot,
};
use collector_common::unwind::{Registers, Rule};
use gimli::{AArch64, CfaRule, Register, RegisterRule, UnwindTableRow};

use super::operation::{LINK, SP};
use crate::arch::FrameState;

pub(super) const WORD: i32 = 8;

/// Where the caller's value of a register is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Saved {
    InRegister,
    /// From the CFA.
    At(i32),
    Lost,
}

/// CFA = `base` + `offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Frame {
    pub base: u8,
    pub offset: i32,
    pub link: Saved,
    pub frame_pointer: Saved,
}

impl Frame {
    /// At a function's first instruction, and at its return.
    pub const EMPTY: Self =
        Self { base: SP, offset: 0, link: Saved::InRegister, frame_pointer: Saved::InRegister };

    /// The rows of glibc's lazy resolver leave out the two words that the PLT has pushed. The link
    /// register is one of them, and so seems to lie in the caller's frame.
    fn with_pushed_link(self) -> Option<Self> {
        if self.link != Saved::At(WORD) || self.frame_pointer != Saved::InRegister {
            return Some(self);
        }
        let offset = self.offset.checked_add(2 * WORD)?;
        let link = if offset == 0 { Saved::InRegister } else { Saved::At(-WORD) };
        Some(Self { offset, link, ..self })
    }

    pub fn rule(self, kind: u8) -> Option<Rule> {
        let (slot, saves_link) = match self.link {
            Saved::InRegister => (0, 0),
            Saved::At(at @ ..0) if at % WORD == 0 => {
                // GCC saves it at the bottom of a frame, and Clang at the top.
                let from_base =
                    || self.offset.checked_add(at).filter(|it| *it >= 0 && it % WORD == 0);
                let slot =
                    i16::try_from(at / WORD).ok().or_else(|| (from_base()? / WORD).try_into().ok());
                (slot?, SAVES_LINK)
            }
            _ => return None,
        };
        let frame_pointer = match (self.frame_pointer, self.link) {
            (Saved::InRegister, _) => 0,
            (Saved::At(at), Saved::At(link)) if link.checked_sub(at) == Some(WORD) => {
                SAVES_FRAME_POINTER
            }
            _ => LOSES_FRAME_POINTER,
        };
        let register = place_of(self.base.into())? | saves_link | frame_pointer;
        Some(with_link_slot(Rule { offset: self.offset, register, ..Rule::of_kind(kind) }, slot))
    }
}

fn place_of(number: u16) -> Option<u8> {
    Some(NUMBERS.iter().position(|it| u16::from(*it) == number)? as u8)
}

pub(super) fn compile(row: &UnwindTableRow<usize>, return_column: Register) -> Rule {
    let saved = |register| match row.register(register) {
        None | Some(RegisterRule::SameValue) => Saved::InRegister,
        Some(RegisterRule::Offset(offset)) => offset.try_into().map_or(Saved::Lost, Saved::At),
        Some(_) => Saved::Lost,
    };
    let holder = match row.register(return_column) {
        Some(RegisterRule::Undefined) => return Rule::of_kind(Rule::OUTERMOST),
        Some(RegisterRule::Register(holder)) => Some(holder),
        None | Some(RegisterRule::SameValue) => {
            Some(return_column).filter(|it| it.0 != u16::from(LINK))
        }
        Some(_) => None,
    };
    let rule = || {
        let CfaRule::RegisterAndOffset { register, offset } = *row.cfa() else { return None };
        let (base, offset) = (register.0.try_into().ok()?, offset.try_into().ok()?);
        if let Some(holder) = holder {
            let kind = Rule::of_kind(Rule::RETURN_IN_REGISTER);
            return (base == SP).then_some(Rule { offset, register: place_of(holder.0)?, ..kind });
        }
        Frame { base, offset, link: saved(return_column), frame_pointer: saved(AArch64::X29) }
            .with_pushed_link()?
            .rule(Rule::OFFSET)
    };
    rule().unwrap_or(Rule::of_kind(Rule::UNSUPPORTED))
}

pub(super) fn state(rule: Rule) -> Option<FrameState> {
    Some(match (rule.kind, rule.register & 15) {
        (Rule::GAP | Rule::FRAME_POINTER, _) => return None,
        (Rule::OFFSET, Registers::SP) => {
            // GCC goes on describing a frame by the stack pointer after it has set `x29`.
            let is_set_up = (rule.register & SAVES_FRAME_POINTER == 0).then_some(false);
            FrameState { size: rule.offset.try_into().ok(), is_set_up }
        }
        (Rule::OFFSET, Registers::BP) => FrameState { size: None, is_set_up: Some(true) },
        _ => FrameState::default(),
    })
}

pub(super) fn returns_to_link_register(rule: Rule) -> bool {
    matches!(rule.kind, Rule::OFFSET | Rule::GO) && rule.register & SAVES_LINK == 0
}

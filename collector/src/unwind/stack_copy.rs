//! Unwinds a copy of a stack in userspace, with the step that the BPF program uses. Where that
//! cannot go on, the unwind information itself is run.

use collector_common::unwind::{
    MAX_FRAMES, Memory, Registers, Retired, Rule, UnwindEnd, arm64, step,
};

use crate::files::Module;
use crate::model::{Architecture, ModuleKind};
use crate::process::{AddressSpace, Mapping};
use crate::{HashMap, arch};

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

/// How a step went, or `None` for a frame that is left to the usual rules.
pub(crate) type Step = Option<Result<(), UnwindEnd>>;

#[derive(Default)]
pub struct Unwinder {
    architecture: Architecture,
    rules: HashMap<(u32, u64), Rule>,
}

impl Unwinder {
    pub(crate) fn of(architecture: Architecture) -> Self {
        Self { architecture, ..Self::default() }
    }

    /// Appends the frames to `frames`, leaf first. The leaf is there even if it is in no mapping.
    pub fn unwind(
        &mut self,
        registers: Registers,
        memory: &mut impl Memory,
        space: &AddressSpace,
        time: u64,
        frames: &mut Vec<UnwoundFrame>,
    ) -> UnwindEnd {
        self.unwind_with(registers, memory, (space, time), frames, |_, _, _| None)
    }

    /// Offers each step to `runtime` first, with the index of its frame and its mapping.
    pub(crate) fn unwind_with<M: Memory>(
        &mut self,
        registers: Registers,
        memory: &mut M,
        moment: (&AddressSpace, u64),
        frames: &mut Vec<UnwoundFrame>,
        mut runtime: impl FnMut((usize, &Mapping), &mut Registers, &mut M) -> Step,
    ) -> UnwindEnd {
        let start = frames.len();
        let end = self.walk((registers, memory), moment, false, frames, &mut runtime);
        if end != UnwindEnd::UnsupportedRule {
            return end;
        }
        // From the top again, since rules restore only a few registers.
        frames.truncate(start);
        self.walk((registers, memory), moment, true, frames, &mut runtime)
    }

    fn walk<M: Memory>(
        &mut self,
        (mut registers, memory): (Registers, &mut M),
        (space, time): (&AddressSpace, u64),
        interprets: bool,
        frames: &mut Vec<UnwoundFrame>,
        runtime: &mut impl FnMut((usize, &Mapping), &mut Registers, &mut M) -> Step,
    ) -> UnwindEnd {
        let mask = arch::address_mask(self.architecture, space.highest_address());
        for _ in 0..MAX_FRAMES {
            let address = registers.lookup_address();
            let mapping = space.find(address, time).filter(|mapping| mapping.executable);
            let rule = mapping.map(|mapping| self.rule(mapping, address));
            if rule.is_some() || registers.after_call == 0 {
                let in_trampoline = rule.is_some_and(Rule::is_trampoline);
                let is_return = registers.after_call != 0 && !in_trampoline;
                frames.push(UnwoundFrame { address: registers.ip, is_return });
            }
            let Some(rule) = rule else { return UnwindEnd::BadFrame };
            let is_absent =
                |it: &Mapping| it.module.kind == ModuleKind::File && it.module.binary().is_none();
            let interpreted = mapping.filter(|_| interprets && rule.kind != Rule::FIBER_ROOT);
            let stepped = interpreted.and_then(|mapping| {
                let binary = mapping.module.binary()?;
                let address = binary.address_of(mapping.file_offset(address))?;
                binary.step_by_cfi(address, &mut registers, memory)
            });
            let stepped =
                stepped.or_else(|| runtime((frames.len() - 1, mapping?), &mut registers, memory));
            let unread_vdso = mapping.filter(|it| is_unread_vdso(it, rule));
            let by_rule = || match (self.architecture, unread_vdso) {
                (Architecture::Arm64, Some(vdso)) => leave_vdso(vdso, &mut registers, memory, mask),
                (Architecture::Arm64, None) => arm64::step(rule, &mut registers, memory, mask),
                _ => step(rule, &mut registers, memory),
            };
            match stepped.unwrap_or_else(by_rule) {
                // A step by the unwind information itself leaves the signature on.
                Ok(()) => registers.ip &= mask,
                Err(UnwindEnd::NoRule | UnwindEnd::UnsupportedRule)
                    if mapping.is_some_and(is_absent) =>
                {
                    return UnwindEnd::NoTable;
                }
                Err(end) => return end,
            }
        }
        UnwindEnd::TooDeep
    }

    pub fn rule(&mut self, mapping: &Mapping, address: u64) -> Rule {
        if self.rules.len() >= MAX_CACHED_RULES {
            self.rules.clear();
        }
        let (module, offset) = (&mapping.module, mapping.file_offset(address));
        if let Some(known) = self.rules.get(&(module.id(), offset)) {
            return *known;
        }
        // A file that is not at hand may still arrive, even between these two lines.
        let fallback = rule_without_rows(module);
        let binary = module
            .binary_to_unwind()
            .filter(|it| it.instruction_set().is_none() || it.architecture() == self.architecture);
        let Some(rule) = binary.and_then(|it| Some(it.rule_at(it.address_of(offset)?))) else {
            return fallback;
        };
        *self.rules.entry((module.id(), offset)).or_insert(rule)
    }
}

/// It calls nothing outside itself, so a link register that points outside is its return address.
pub(crate) fn is_unread_vdso(mapping: &Mapping, rule: Rule) -> bool {
    mapping.module.kind == ModuleKind::Vdso && rule.kind == Rule::GAP
}

/// Whether such a vDSO returns to `link`. If the frame record has that address too, it is the
/// vDSO's own, and serves.
pub(crate) fn vdso_returns_to(vdso: &Mapping, link: u64, in_record: Option<u64>) -> bool {
    !vdso.contains(link) && in_record != Some(link)
}

fn leave_vdso(
    vdso: &Mapping,
    registers: &mut Registers,
    memory: &mut impl Memory,
    mask: u64,
) -> Result<(), UnwindEnd> {
    let link = registers.get(arm64::LINK_PLACE).map(|link| link & mask);
    let mut by_record = *registers;
    let stepped = arm64::step(Rule::of_kind(Rule::GAP), &mut by_record, memory, mask);
    let Some(link) = link.filter(|link| vdso_returns_to(vdso, *link, Some(by_record.ip))) else {
        *registers = by_record;
        return stepped;
    };
    registers.known &= 1 << Registers::SP | 1 << Registers::BP;
    (registers.ip, registers.after_call, registers.by_frame_pointer) = (link, 1, 1);
    Ok(())
}

/// Makes registers from after the instruction at their `ip` fit for unwinding. False if it cannot.
/// Code whose bytes are not at hand has no rows either, so it is left to its frame pointer.
pub fn reconcile(registers: &mut Registers, space: &AddressSpace, time: u64) -> bool {
    let mut code = [0; 8];
    let length = space
        .find(registers.ip, time)
        .map_or(0, |mapping| mapping.module.code_at(mapping.file_offset(registers.ip), &mut code));
    length == 0 || Retired::decode(u64::from_le_bytes(code)).reconcile(registers)
}

/// JIT code keeps frame pointers. A file that cannot be read may. So may one that is on its way,
/// but once it is here its frames pass for unwound ones, and a skipped caller would not be seen.
pub fn rule_without_rows(module: &Module) -> Rule {
    Rule::of_kind(match module.kind {
        ModuleKind::Anonymous => Rule::FRAME_POINTER,
        _ if module.is_pending() => Rule::UNSUPPORTED,
        _ => Rule::GAP,
    })
}

//! The step on arm64, where a call leaves its return address in the link register, `x30`.
//!
//! Rules have the same kinds, and the CFA is again the stack pointer before the call. But a function
//! saves the link register where it likes, or nowhere. So the two slots of a rule are one number
//! here, which tells where, and the high bits of its `register` are the flags below.

use super::step::{BP_BIT, Memory, SP_BIT, WORD, arrive, base, follow_frame_pointer, read};
use super::{Registers, Rule, UnwindEnd, go};

/// The register in each place of [`Registers::general`], by the number that DWARF, perf and the
/// kernel agree on. These are all that compilers and glibc base a frame on or return through,
/// placed so that the names in [`Registers`] hold.
pub const NUMBERS: [u8; 16] = [0, 1, 9, 19, 11, 12, 29, 31, 13, 15, 16, 17, 20, 21, 28, 30];
pub const LINK_PLACE: u8 = 15;

/// The return address is on the stack, at [`link_slot`].
pub const SAVES_LINK: u8 = 1 << 4;
/// The caller's `x29` lies just below it.
pub const SAVES_FRAME_POINTER: u8 = 1 << 5;
/// The caller's `x29` is somewhere else.
pub const LOSES_FRAME_POINTER: u8 = 1 << 6;

/// What the runtime pushes before it forges a call: the link register, and padding.
const INJECTED_BYTES: u64 = 16;
/// Where `x0` lies in the `rt_sigframe` that a signal trampoline's stack pointer points to.
const SIGNAL_REGISTERS: u64 = 312;
const PC: u8 = 32;

/// In words: from the CFA if it is negative, and else from the rule's register.
#[inline(always)]
pub const fn link_slot(rule: Rule) -> i16 {
    i16::from_le_bytes([rule.bp_slot as u8, rule.bx_slot as u8])
}

pub const fn with_link_slot(rule: Rule, slot: i16) -> Rule {
    let [low, high] = slot.to_le_bytes();
    Rule { bp_slot: low as i8, bx_slot: high as i8, ..rule }
}

/// Turns a frame's registers into its caller's, or says why the walk ends at this frame.
/// `address_mask` takes the signature of pointer authentication off a return address.
#[inline(always)]
pub fn step(
    rule: Rule,
    registers: &mut Registers,
    memory: &mut impl Memory,
    address_mask: u64,
) -> Result<(), UnwindEnd> {
    let stepped = step_with_signature(rule, registers, memory);
    registers.ip &= address_mask;
    stepped
}

#[inline(always)]
fn step_with_signature(
    rule: Rule,
    registers: &mut Registers,
    memory: &mut impl Memory,
) -> Result<(), UnwindEnd> {
    let mut kept = SP_BIT | BP_BIT | 1 << Registers::GOROUTINE;
    match rule.kind {
        Rule::OFFSET => {
            kept = SP_BIT | BP_BIT | (Registers::SCRATCH * u32::from(registers.after_call == 0))
        }
        Rule::GO | Rule::GO_INJECTED => {}
        Rule::GO_SCHEDULES => registers.set(Registers::GOROUTINE, 0),
        Rule::GAP | Rule::FRAME_POINTER => return follow_frame_pointer(rule, registers, memory),
        // The rest need the stack pointer, which a frame record does not tell.
        Rule::GO_CALLS_C | Rule::RETURN_IN_REGISTER if registers.by_frame_pointer != 0 => {
            return Err(UnwindEnd::NoRule);
        }
        Rule::SIGNAL => return leave_signal_frame(registers, memory),
        Rule::RETURN_IN_REGISTER => {
            let sp = registers.sp().wrapping_add(i64::from(rule.offset) as u64);
            return arrive(registers, base(rule, registers)?, sp, SP_BIT | BP_BIT);
        }
        Rule::GO_SWITCH => return leave_system_stack(rule, registers, memory),
        Rule::GO_CALLS_C => {
            let sp = registers.sp();
            set_go_stack(registers, go::stack_before_c([sp, sp.wrapping_add(WORD)], memory)?);
            kept = SP_BIT | BP_BIT;
        }
        Rule::OUTERMOST | Rule::FIBER_ROOT => return Err(UnwindEnd::Whole),
        _ => return Err(UnwindEnd::UnsupportedRule),
    }
    leave_frame(rule, registers, memory, kept)?;
    if rule.kind == Rule::GO_INJECTED {
        let sp = registers.sp();
        registers.set(LINK_PLACE, read(memory, sp)?);
        registers.set(Registers::SP, sp.wrapping_add(INJECTED_BYTES));
        registers.after_call = 0;
    }
    Ok(())
}

#[inline(always)]
fn leave_frame(
    rule: Rule,
    registers: &mut Registers,
    memory: &mut impl Memory,
    kept: u32,
) -> Result<(), UnwindEnd> {
    let (offset, slot) = (i64::from(rule.offset), i64::from(link_slot(rule)) * WORD as i64);
    let to_link = if slot < 0 { offset + slot } else { slot } as u64;
    let is_on_sp = rule.register & 15 == Registers::SP;
    if is_on_sp && registers.by_frame_pointer != 0 {
        // The frame pointer is all that we have, and it leads to this frame's record.
        let record =
            registers.get(Registers::BP).filter(|_| rule.register & SAVES_FRAME_POINTER != 0);
        registers.set(
            Registers::SP,
            record.ok_or(UnwindEnd::NoRule)?.wrapping_add(WORD).wrapping_sub(to_link),
        );
    }
    let base = base(rule, registers)?;
    let cfa = base.wrapping_add(offset as u64);
    // Go's frame pointer may lead to another stack.
    if cfa < registers.sp() && (is_on_sp || rule.kind == Rule::OFFSET) {
        return Err(UnwindEnd::BadFrame);
    }
    if rule.register & LOSES_FRAME_POINTER != 0 {
        registers.known &= !BP_BIT;
    }
    if rule.register & SAVES_LINK == 0 {
        return arrive(registers, registers.get(LINK_PLACE).ok_or(UnwindEnd::NoRule)?, cfa, kept);
    }
    let record = base.wrapping_add(to_link).wrapping_sub(WORD);
    // Go stores it below the stack pointer, an instruction after the frame is made.
    let may_be_unwritten = registers.after_call == 0
        && record < registers.sp()
        && registers.get(Registers::BP) > Some(record);
    if rule.register & SAVES_FRAME_POINTER != 0 && !may_be_unwritten {
        match memory.word(record) {
            Some(saved) => registers.set(Registers::BP, saved),
            None => registers.known &= !BP_BIT,
        }
    }
    match read(memory, record.wrapping_add(WORD))? {
        0 if registers.after_call != 0 => Err(UnwindEnd::Whole),
        return_address => arrive(registers, return_address, cfa, kept),
    }
}

#[inline(always)]
fn set_go_stack(registers: &mut Registers, sp: u64) {
    registers.set(Registers::SP, sp);
    registers.set(Registers::BP, sp.wrapping_sub(WORD));
}

/// With [`SAVES_LINK`], this function has a frame on the goroutine's stack, of as many words as the slot
/// tells. Else its caller ran out of stack and has no frame yet, and the slot is its link register's in `g`.
#[inline(always)]
fn leave_system_stack(
    rule: Rule,
    registers: &mut Registers,
    memory: &mut impl Memory,
) -> Result<(), UnwindEnd> {
    let goroutine = go::left_goroutine(rule, registers, memory)?;
    let (return_address, sp) = go::saved_place(goroutine, memory)?;
    let bytes = (link_slot(rule) as u64).wrapping_mul(WORD);
    if rule.register & SAVES_LINK != 0 {
        set_go_stack(registers, sp.wrapping_add(bytes));
        return arrive(registers, read(memory, sp)?, registers.sp(), SP_BIT | BP_BIT);
    }
    registers.set(LINK_PLACE, read(memory, goroutine.wrapping_add(bytes))?);
    set_go_stack(registers, sp);
    arrive(registers, return_address, sp, SP_BIT | BP_BIT | 1 << LINK_PLACE)
}

#[inline(always)]
fn leave_signal_frame(
    registers: &mut Registers,
    memory: &mut impl Memory,
) -> Result<(), UnwindEnd> {
    if registers.by_frame_pointer != 0 {
        return Err(UnwindEnd::NoRule);
    }
    let first = registers.sp().wrapping_add(SIGNAL_REGISTERS);
    let mut saved = |number: u8| read(memory, first.wrapping_add(u64::from(number) * WORD));
    registers.known = 0;
    for place in [Registers::GOROUTINE, Registers::BP, LINK_PLACE, Registers::SP] {
        registers.set(place, saved(NUMBERS[place as usize])?);
    }
    registers.ip = saved(PC)?;
    registers.after_call = 0;
    Ok(())
}

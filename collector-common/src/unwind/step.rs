use super::{Registers, Rule, UnwindEnd, go};

/// The stack being unwound.
pub trait Memory {
    fn word(&mut self, address: u64) -> Option<u64>;
}

impl<F: FnMut(u64) -> Option<u64>> Memory for F {
    fn word(&mut self, address: u64) -> Option<u64> {
        self(address)
    }
}

pub(super) const WORD: u64 = 8;
/// A frame pointer further than this above the stack pointer is taken for an ordinary value.
const LARGEST_FRAME: u64 = 1 << 20;
/// Offsets in the `ucontext_t` that a signal trampoline's stack pointer points to.
const SIGNAL_R14: u64 = 88;
const SIGNAL_BP: u64 = 120;
const SIGNAL_BX: u64 = 128;
const SIGNAL_SP: u64 = 160;
const SIGNAL_IP: u64 = 168;

pub(super) const SP_BIT: u32 = 1 << Registers::SP;
pub(super) const BP_BIT: u32 = 1 << Registers::BP;
const BX_BIT: u32 = 1 << Registers::BX;
const RESTORED: u32 = SP_BIT | BP_BIT | BX_BIT;

/// Turns a frame's registers into its caller's, or says why the walk ends at this frame.
#[inline(always)]
pub fn step(
    rule: Rule,
    registers: &mut Registers,
    memory: &mut impl Memory,
) -> Result<(), UnwindEnd> {
    let offset = i64::from(rule.offset) as u64;
    let mut kept = RESTORED | (Registers::SCRATCH * u32::from(registers.after_call == 0));
    let cfa = match rule.kind {
        Rule::OFFSET => base(rule, registers)?.wrapping_add(offset),
        Rule::GO | Rule::GO_INJECTED | Rule::GO_SCHEDULES => {
            if rule.kind == Rule::GO_SCHEDULES {
                registers.set(Registers::GOROUTINE, 0);
            }
            kept = RESTORED | 1 << Registers::GOROUTINE;
            registers.sp().wrapping_add(offset)
        }
        Rule::INDIRECT | Rule::INDIRECT_PLUS_WORD => {
            let extra = u64::from(rule.kind - Rule::INDIRECT + (rule.register >> 4)) * WORD;
            read(memory, base(rule, registers)?.wrapping_add(offset))?.wrapping_add(extra)
        }
        Rule::PLT => {
            registers.sp().wrapping_add(if registers.ip & 15 >= offset { 2 * WORD } else { WORD })
        }
        Rule::GAP | Rule::FRAME_POINTER => return follow_frame_pointer(rule, registers, memory),
        Rule::SIGNAL => return leave_signal_frame(registers, memory),
        Rule::RETURN_IN_REGISTER => {
            let sp = registers.sp().wrapping_add(offset);
            return arrive(registers, base(rule, registers)?, sp, RESTORED);
        }
        Rule::GO_SWITCH => {
            let goroutine = go::left_goroutine(rule, registers, memory)?;
            let (return_address, sp) = go::saved_place(goroutine, memory)?;
            return arrive(registers, return_address, sp, SP_BIT);
        }
        Rule::GO_CALLS_C => {
            let saved = registers.sp().wrapping_add(offset);
            let sp = go::stack_before_c([saved, saved.wrapping_sub(WORD)], memory)?;
            registers.set(Registers::SP, sp);
            sp.wrapping_add(u64::from(rule.register) * WORD)
        }
        // An instruction that starts at the byte before a function is its neighbour's `ret`.
        Rule::FIBER_ROOT if registers.after_call == 0 => registers.sp().wrapping_add(WORD),
        Rule::OUTERMOST | Rule::FIBER_ROOT => return Err(UnwindEnd::Whole),
        _ => return Err(UnwindEnd::UnsupportedRule),
    };
    if cfa <= registers.sp() {
        return Err(UnwindEnd::BadFrame);
    }
    // `rbx` first: its slot may be given relative to this frame's `rbp`.
    restore(Registers::BX, rule.bx_slot, cfa, registers, memory)?;
    restore(Registers::BP, rule.bp_slot, cfa, registers, memory)?;
    let return_address = read(memory, cfa.wrapping_sub(WORD))?;
    // Fibers mark the bottom of a stack with a null return address. So does garbage, which is
    // found by a top frame's wrong rule, or where no call could have been made.
    if return_address == 0 && registers.after_call != 0 && cfa.is_multiple_of(2 * WORD) {
        return Err(UnwindEnd::Whole);
    }
    arrive(registers, return_address, cfa, kept)?;
    registers.after_call = u16::from(rule.kind != Rule::GO_INJECTED);
    Ok(())
}

/// Whether [`step_within`] may take this frame, and so also those that it leads to.
#[inline(always)]
pub fn may_step_within(registers: &Registers) -> bool {
    registers.after_call == 1 && registers.known & RESTORED == RESTORED
}

/// If [`may_step_within`] holds, does what [`step`] does for a frame that has a [`Rule::OFFSET`] from
/// `rsp` or `rbp` and lies within the `bytes` from `start` on. For any other it changes nothing, and
/// is false. `word` takes an offset from `start`, and may give anything for one past those bytes.
#[inline(always)]
pub fn step_within(
    rule: &Rule,
    registers: &mut Registers,
    start: u64,
    bytes: u64,
    word: impl Fn(u64) -> u64,
) -> bool {
    if rule.kind != Rule::OFFSET || rule.register | 1 != Registers::BP | Registers::SP {
        return false;
    }
    let base = registers.general[usize::from(rule.register & Registers::SP)];
    let cfa = base.wrapping_add(i64::from(rule.offset) as u64);
    let (low, top) = (registers.sp().wrapping_sub(start), cfa.wrapping_sub(start));
    let high = top.wrapping_sub(WORD);
    if high >= bytes || low > high {
        return false;
    }
    // `SLOT_LOST` and `SLOT_AT_BP` are positive, so their depth wraps and fails the check below.
    let depth = |slot: i8| (-i64::from(slot) * WORD as i64) as u64;
    let (bx_depth, bp_depth) = (depth(rule.bx_slot), depth(rule.bp_slot));
    let return_address = word(high);
    if bx_depth > top - low || bp_depth > top - low || return_address == 0 {
        return false;
    }
    // A branch would be hard to predict, and would add paths for the verifier. So for a register
    // that was not saved, a word goes to `rax`, which is unknown from here on.
    for (number, depth) in [(Registers::BX, bx_depth), (Registers::BP, bp_depth)] {
        let if_saved = (depth.wrapping_neg() >> 32) as u8;
        registers.general[usize::from(number & if_saved)] = word(top - depth);
    }
    registers.known = RESTORED;
    arrive(registers, return_address, cfa, RESTORED).is_ok()
}

#[inline(always)]
pub(super) fn base(rule: Rule, registers: &Registers) -> Result<u64, UnwindEnd> {
    registers.get(rule.register).ok_or(UnwindEnd::UnsupportedRule)
}

#[inline(always)]
pub(super) fn read(memory: &mut impl Memory, address: u64) -> Result<u64, UnwindEnd> {
    memory.word(address).ok_or(UnwindEnd::Unreadable)
}

#[inline(always)]
fn restore(
    number: u8,
    slot: i8,
    cfa: u64,
    registers: &mut Registers,
    memory: &mut impl Memory,
) -> Result<(), UnwindEnd> {
    let address = match slot {
        Rule::SLOT_UNCHANGED => return Ok(()),
        Rule::SLOT_LOST => {
            registers.known &= !(1 << number);
            return Ok(());
        }
        Rule::SLOT_AT_BP => registers.general[Registers::BP as usize],
        words => cfa.wrapping_add((i64::from(words) * WORD as i64) as u64),
    };
    // Compilers leave the rule in place after an epilogue has popped the register.
    if address >= registers.sp() && address < cfa {
        registers.set(number, read(memory, address)?);
    }
    Ok(())
}

#[inline(always)]
pub(super) fn arrive(
    registers: &mut Registers,
    return_address: u64,
    sp: u64,
    kept: u32,
) -> Result<(), UnwindEnd> {
    registers.ip = return_address;
    registers.general[Registers::SP as usize] = sp;
    registers.known &= kept;
    registers.after_call = 1;
    registers.by_frame_pointer = 0;
    if return_address == 0 { Err(UnwindEnd::BadFrame) } else { Ok(()) }
}

#[inline(always)]
pub(super) fn follow_frame_pointer(
    rule: Rule,
    registers: &mut Registers,
    memory: &mut impl Memory,
) -> Result<(), UnwindEnd> {
    let frame = registers.get(Registers::BP).ok_or(UnwindEnd::NoRule)?;
    let kept_by_convention = rule.kind == Rule::FRAME_POINTER;
    if frame == 0 && kept_by_convention && registers.by_frame_pointer != 0 {
        return Err(UnwindEnd::Whole);
    }
    // Go switches stacks, so its chain may lead anywhere.
    let nearby = frame.wrapping_sub(registers.sp()) < LARGEST_FRAME;
    if !frame.is_multiple_of(WORD) || !(nearby || kept_by_convention) {
        return Err(UnwindEnd::NoRule);
    }
    let next_frame = memory.word(frame).ok_or(UnwindEnd::NoRule)?;
    let return_address = memory.word(frame.wrapping_add(WORD)).ok_or(UnwindEnd::NoRule)?;
    if next_frame == frame {
        return Err(UnwindEnd::BadFrame);
    }
    registers.set(Registers::BP, next_frame);
    arrive(registers, return_address, frame.wrapping_add(2 * WORD), SP_BIT | BP_BIT)?;
    registers.by_frame_pointer = 1;
    Ok(())
}

#[inline(always)]
fn leave_signal_frame(
    registers: &mut Registers,
    memory: &mut impl Memory,
) -> Result<(), UnwindEnd> {
    let context = registers.sp();
    registers.known = 0;
    registers.set(Registers::GOROUTINE, read(memory, context.wrapping_add(SIGNAL_R14))?);
    registers.set(Registers::BP, read(memory, context.wrapping_add(SIGNAL_BP))?);
    registers.set(Registers::BX, read(memory, context.wrapping_add(SIGNAL_BX))?);
    registers.set(Registers::SP, read(memory, context.wrapping_add(SIGNAL_SP))?);
    registers.ip = read(memory, context.wrapping_add(SIGNAL_IP))?;
    registers.after_call = 0;
    registers.by_frame_pointer = 0;
    Ok(())
}

//! Unwinds one frame by running its call frame information, with every register and expression.
//! It is a hundred times slower than a rule, and serves the stacks that rules cannot describe.

use collector_common::unwind::{Memory, Registers, UnwindEnd};
use gimli::{
    CfaRule, Encoding, EvaluationResult, Expression, LittleEndian, Location, Register,
    RegisterRule, UnwindContext, UnwindExpression, UnwindTableRow, Value,
};

use super::Binary;
use super::eh_frame::Reader;

const MAX_OPERATIONS: u32 = 256;
/// A longer entry is left to its rule, since it would be run again for every frame.
const MAX_ENTRY: usize = 4096;
const UNSUPPORTED: UnwindEnd = UnwindEnd::UnsupportedRule;

struct Frame<'a, M> {
    registers: Registers,
    memory: &'a mut M,
    section: &'a [u8],
    encoding: Encoding,
    /// The column of the return address, which without a link register stands for the IP.
    return_column: Register,
    has_link_register: bool,
    dwarf_numbers: [u8; 16],
}

impl Binary {
    /// Turns a frame's registers into its caller's. `None` if no entry covers `address`.
    pub(crate) fn step_by_cfi(
        &self,
        address: u64,
        registers: &mut Registers,
        memory: &mut impl Memory,
    ) -> Option<Result<(), UnwindEnd>> {
        let isa = self.instruction_set()?;
        let has_link_register = isa.perf().link.is_some();
        // There, a step by frame pointer leaves the stack pointer unknown.
        if has_link_register && registers.by_frame_pointer != 0 {
            return None;
        }
        let (entries, entry) =
            self.unwind_entry(address).filter(|(_, entry)| entry.entry_len() <= MAX_ENTRY)?;
        let mut frame = Frame {
            registers: *registers,
            memory,
            section: entries.section,
            encoding: entry.cie().encoding(),
            return_column: entry.cie().return_address_register(),
            has_link_register,
            dwarf_numbers: isa.dwarf_numbers(),
        };
        let caller = entries.with_rows(&entry, &mut Box::new(UnwindContext::new()), |table| {
            loop {
                if let Some(row) = Some(table.next_row().ok()??).filter(|it| it.contains(address)) {
                    return Some(frame.caller(row));
                }
            }
        });
        let after_call = (!entry.is_signal_trampoline()).into();
        Some(
            caller
                .unwrap_or(Err(UNSUPPORTED))
                .map(|it| *registers = Registers { after_call, ..it }),
        )
    }
}

impl<M: Memory> Frame<'_, M> {
    fn caller(&mut self, row: &UnwindTableRow<usize>) -> Result<Registers, UnwindEnd> {
        let cfa = match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                self.register(register)?.wrapping_add_signed(offset)
            }
            CfaRule::Expression(expression) => self.evaluate(expression, None)?,
        };
        let ip = match row.register(self.return_column) {
            None if self.has_link_register => self.register(self.return_column)?,
            None | Some(RegisterRule::Undefined) => return Err(UnwindEnd::Whole),
            Some(rule) => self.value(self.return_column, rule, cfa)?,
        };
        let mut caller = Registers::at(ip, cfa);
        for (number, register) in (0..).zip(self.dwarf_numbers.map(|it| Register(it.into()))) {
            let value = match row.register(register) {
                _ if register == self.return_column => continue,
                None if number == Registers::SP => continue,
                None if self.registers.after_call != 0 && Registers::SCRATCH >> number & 1 != 0 => {
                    continue;
                }
                // Compilers leave the rule in place after an epilogue has popped the register.
                Some(RegisterRule::Offset(offset))
                    if cfa.wrapping_add_signed(offset) < self.registers.sp() =>
                {
                    self.register(register)
                }
                rule => self.value(register, rule.unwrap_or(RegisterRule::SameValue), cfa),
            };
            value.into_iter().for_each(|value| caller.set(number, value));
        }
        let stands_still = (ip, caller.sp()) == (self.registers.ip, self.registers.sp());
        if ip == 0 || stands_still { Err(UnwindEnd::BadFrame) } else { Ok(caller) }
    }

    fn value(
        &mut self,
        of: Register,
        rule: RegisterRule<usize>,
        cfa: u64,
    ) -> Result<u64, UnwindEnd> {
        match rule {
            RegisterRule::SameValue => self.register(of),
            RegisterRule::Register(other) => self.register(other),
            RegisterRule::Offset(offset) => self.read(cfa.wrapping_add_signed(offset)),
            RegisterRule::ValOffset(offset) => Ok(cfa.wrapping_add_signed(offset)),
            RegisterRule::Expression(expression) => {
                self.evaluate(expression, Some(cfa)).and_then(|address| self.read(address))
            }
            RegisterRule::ValExpression(expression) => self.evaluate(expression, Some(cfa)),
            _ => Err(UNSUPPORTED),
        }
    }

    fn register(&self, register: Register) -> Result<u64, UnwindEnd> {
        if register == self.return_column && !self.has_link_register {
            return Ok(self.registers.ip);
        }
        let place = self.dwarf_numbers.iter().position(|it| u16::from(*it) == register.0);
        place.and_then(|place| self.registers.get(place as u8)).ok_or(UNSUPPORTED)
    }

    fn read(&mut self, address: u64) -> Result<u64, UnwindEnd> {
        self.memory.word(address).ok_or(UnwindEnd::Unreadable)
    }

    fn evaluate(
        &mut self,
        UnwindExpression { offset, length }: UnwindExpression<usize>,
        pushed: Option<u64>,
    ) -> Result<u64, UnwindEnd> {
        let code = self.section.get(offset..).and_then(|it| it.get(..length)).ok_or(UNSUPPORTED)?;
        let mut evaluation = Expression(Reader::new(code, LittleEndian)).evaluation(self.encoding);
        evaluation.set_max_iterations(MAX_OPERATIONS);
        pushed.into_iter().for_each(|value| evaluation.set_initial_value(value));
        let mut state = evaluation.evaluate();
        loop {
            state = match state.map_err(|_| UNSUPPORTED)? {
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(self.register(register)?))
                }
                EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. } => {
                    let value = self.read(address)? & u64::MAX >> (64 - 8 * size);
                    evaluation.resume_with_memory(Value::Generic(value))
                }
                EvaluationResult::Complete => break,
                _ => return Err(UNSUPPORTED),
            };
        }
        match evaluation.as_result().first().map(|piece| &piece.location) {
            Some(Location::Address { address }) => Ok(*address),
            _ => Err(UNSUPPORTED),
        }
    }
}

//! From the kernel's call chain, a stack dump or an LBR call stack to frames.

use collector_common::unwind::{Registers, Rule};

use super::format::{Attr, BranchFilter, Entry, Field, Flag, Mode, RawSample, RegisterDump};
use super::machine::View;
use super::recorder::Recorder;
use crate::arch::{self, Control, InstructionSet};
use crate::model::{Address, Architecture, ChainMethod, RawAddress, UnwindEnd};
use crate::process::Recording;
use crate::unwind::{
    StackCopy, Unwinder, UnwoundFrame, is_unread_vdso, reconcile, vdso_returns_to,
};

/// The sizes in which processors have an LBR. A call stack that fills one has lost its oldest calls.
const LBR_DEPTHS: [usize; 3] = [8, 16, 32];

/// Builds one chain after another, in buffers that it keeps.
pub struct Chains {
    /// The last chain built, leaf first, from the top frame on.
    pub frames: Vec<Address>,
    recorder: Recorder,
    /// How the user says that the kernel's user chains were made.
    method: ChainMethod,
    unwinder: Unwinder,
    unwound: Vec<UnwoundFrame>,
}

/// One sample, with all that is needed to resolve its addresses.
pub struct Context<'a> {
    pub raw: &'a RawSample<'a>,
    pub attr: &'a Attr,
    pub is_precise: bool,
    pub view: View<'a>,
    pub recording: &'a mut Recording,
}

impl Context<'_> {
    pub fn address(&mut self, raw: RawAddress, mode: Mode) -> Address {
        self.view.address(raw, mode, self.recording)
    }

    /// Whether both lie in one function; `None` where its bounds are unknown.
    pub fn in_one_function(&self, first: Address, second: Address) -> Option<bool> {
        if first.mapping? != second.mapping? {
            return Some(false);
        }
        let mapping = self.recording.mapping(first.mapping?);
        let bounds = mapping.module.function_at(mapping.file_offset(first.lookup()))?;
        Some(bounds.contains(&mapping.file_offset(second.lookup())))
    }
}

impl Chains {
    pub fn new(recorder: Recorder, method: ChainMethod) -> Self {
        let (frames, unwound) = Default::default();
        let unwinder = Unwinder::of(recorder.architecture);
        Self { frames, recorder, method, unwinder, unwound }
    }

    /// Fills `frames`, and says how their user part was made and how it ended.
    pub fn build(&mut self, ip: Address, at: &mut Context) -> (ChainMethod, Option<UnwindEnd>) {
        self.frames.clear();
        self.read_kernel_walk(at);
        let user_start = self.frames.iter().position(|frame| !frame.kernel);
        let (mut method, mut end) = (self.method, user_start.map(|_| UnwindEnd::Unknown));
        if at.raw.mode.is_guest() {
            return (method, end);
        }
        if at.attr.records_branches(BranchFilter::CallStack) && at.raw.branches().next().is_some() {
            method =
                match (at.is_precise && self.frames.is_empty(), self.recorder.has_adaptive_pebs) {
                    (false, _) => ChainMethod::Whole,
                    (true, true) => ChainMethod::RecordRegisters,
                    (true, false) => ChainMethod::IpOnTop,
                };
            end = self.follow_call_stack(ip, user_start, at).or(end);
        } else if let Some(registers) = at.raw.user_registers
            && at.attr.has(Field::UserStack)
            && user_start.is_none_or(|start| start + 1 == self.frames.len())
        {
            self.frames.truncate(user_start.unwrap_or(usize::MAX));
            method = self.dump_method(ip, at);
            end = Some(self.unwind_dump(registers, at));
        } else if let Some(start) = user_start.filter(|_| method == ChainMethod::FramePointers)
            && let Some(caller) = self.caller_in_link_register(start, at)
        {
            self.frames.insert(start + 1, caller);
            method = ChainMethod::LinkRegister;
        }

        let Some(&top) = self.frames.first() else {
            return (method, end);
        };
        let walked_kernel = at.attr.has(Field::Chain) && !at.attr.is(Flag::ExcludeKernelChain);
        let is_cut = ip.kernel && !top.kernel && !(walked_kernel && at.is_precise);
        if is_cut {
            self.frames.insert(0, ip);
        }
        if at.is_precise && (is_cut || self.recorder.puts_ip_on_top && top.value() == ip.value()) {
            method = ChainMethod::IpOnTop;
        }
        (method, end)
    }

    fn read_kernel_walk(&mut self, at: &mut Context) {
        let mut context = None;
        let mut start = 0;
        let raw = at.raw;
        for entry in raw.entries() {
            match entry {
                Entry::Marker(mode) => {
                    self.drop_stale_links(start, at);
                    (context, start) = (mode.or(context), self.frames.len());
                }
                Entry::Address(value) => {
                    let mode = context.unwrap_or_else(|| self.recorder.mode_of(value, raw.mode));
                    let callee = self.frames[start..].last();
                    let is_return =
                        callee.is_some_and(|callee| callee.kernel == mode.is_privileged());
                    self.frames.push(at.address(RawAddress::of_code(value, is_return), mode));
                }
            }
        }
        self.drop_stale_links(start, at);
    }

    /// On arm64, `perf record -g` saves that register for a top frame which has not saved it.
    fn caller_in_link_register(&mut self, start: usize, at: &mut Context) -> Option<Address> {
        let (top, link) = (self.frames[start], self.recorder.link_register(at.raw)?);
        let mask = arch::address_mask(self.recorder.architecture, at.view.space?.highest_address());
        let caller = at.address(RawAddress::Return(link & mask), Mode::User);
        let mapping = at.recording.mapping(top.mapping?);
        let rule = self.unwinder.rule(mapping, top.lookup());
        let is_caller = match is_unread_vdso(mapping, rule) {
            true => vdso_returns_to(
                mapping,
                caller.value(),
                self.frames.get(start + 1).map(|it| it.value()),
            ),
            false => self.recorder.instruction_set()?.returns_to_link_register(rule),
        };
        (is_caller && caller.mapping.is_some()).then_some(caller)
    }

    /// After the top frame PowerPC stores the link register, which points into the top frame once
    /// that has made a call, and then its save slot, which repeats it once the frame is set up.
    fn drop_stale_links(&mut self, start: usize, at: &Context) {
        if self.recorder.architecture != Architecture::PowerPc {
            return;
        }
        if let [top, link, slot, ..] = self.frames[start..]
            && (link == slot || at.in_one_function(top, link) == Some(true))
        {
            self.frames.remove(start + 1);
        }
    }

    /// Where a precise sample IP is in user code, the user registers hold it, not the interrupt's.
    fn dump_method(&self, ip: Address, at: &Context) -> ChainMethod {
        let from_record = self.recorder.has_record_user_registers
            || !self.recorder.is_amd && at.attr.has(Field::InterruptRegisters);
        match (at.is_precise && !ip.kernel, from_record) {
            (false, _) => ChainMethod::Whole,
            (true, true) => ChainMethod::RecordRegisters,
            (true, false) => ChainMethod::MixedMoments,
        }
    }

    fn unwind_dump(&mut self, dump: RegisterDump, at: &mut Context) -> UnwindEnd {
        self.unwound.clear();
        let perf = self.recorder.instruction_set().filter(|_| dump.is_64_bit).map(|isa| isa.perf());
        let ip = self.recorder.nearest_instruction_set().and_then(|isa| dump.get(isa.perf().ip));
        let end = match (perf, ip, perf.and_then(|perf| dump.get(perf.sp)), at.view.space) {
            (Some(perf), Some(ip), Some(sp), Some(space)) => {
                let mut registers = Registers::at(ip, sp);
                for (number, &in_perf) in (0..).zip(perf.for_unwinder) {
                    dump.get(in_perf).into_iter().for_each(|value| registers.set(number, value));
                }
                let stack = &mut StackCopy { start: sp, bytes: at.raw.user_stack };
                // An exact IP is that of an instruction which the registers have already seen run.
                let has_run = at.raw.exact && ip == at.raw.ip;
                let end = if has_run && !reconcile(&mut registers, space, at.view.now) {
                    UnwindEnd::UnsupportedRule
                } else {
                    self.unwinder.unwind(registers, stack, space, at.view.now, &mut self.unwound)
                };
                let leaf = UnwoundFrame { address: ip, is_return: false };
                self.unwound.splice(..self.unwound.len().min(1), [leaf]);
                end
            }
            _ => {
                let leaf = ip.or((at.raw.mode == Mode::User).then_some(at.raw.ip));
                self.unwound.extend(leaf.map(|address| UnwoundFrame { address, is_return: false }));
                UnwindEnd::NoTable
            }
        };
        let frames = self.unwound.iter().filter(|frame| frame.address != 0);
        self.frames.extend(frames.map(|frame| {
            at.address(RawAddress::of_code(frame.address, frame.is_return), Mode::User)
        }));
        end
    }

    /// Puts the LBR's calls under the user top frame, in place of the frame-pointer walk.
    fn follow_call_stack(
        &mut self,
        ip: Address,
        user_start: Option<usize>,
        at: &mut Context,
    ) -> Option<UnwindEnd> {
        let (raw, recorder) = (at.raw, self.recorder);
        let calls =
            || raw.branches().filter(|&(from, _)| recorder.mode_of(from, Mode::User) == Mode::User);
        let (_, entered) = calls().next()?;
        let walked = match user_start {
            Some(start) => self.frames.split_off(start + 1),
            None => {
                self.frames.push(if ip.kernel {
                    at.address(RawAddress::Instruction(entered), Mode::User)
                } else {
                    ip
                });
                Vec::new()
            }
        };
        let isa = recorder.nearest_instruction_set();
        for (from, _) in calls() {
            let call = at.address(RawAddress::Instruction(from), Mode::User);
            let after = isa.and_then(|isa| return_address(isa, call, at.recording));
            self.frames.push(after.unwrap_or(call));
        }
        let oldest = *self.frames.last()?;
        let end = self.end_at_call(oldest, calls().count(), at);
        // The walk may know the older calls, if it passes the oldest one here exactly once.
        match walked.split(|frame| *frame == oldest).collect::<Vec<_>>()[..] {
            [_, older] if end != UnwindEnd::Whole && !older.is_empty() => {
                self.frames.extend(older);
                Some(UnwindEnd::Unknown)
            }
            _ => Some(end),
        }
    }

    /// An LBR that is not full may lack older calls too. It has none from before the event began
    /// or from before it last overflowed, and for a CPU's event none from before a task switch.
    fn end_at_call(&mut self, oldest: Address, calls: usize, at: &Context) -> UnwindEnd {
        let mapping = oldest.mapping.map(|id| at.recording.mapping(id));
        let rule = mapping.map(|mapping| self.unwinder.rule(mapping, oldest.lookup()));
        match rule.map_or(Rule::GAP, |rule| rule.kind) {
            Rule::OUTERMOST => UnwindEnd::Whole,
            _ if LBR_DEPTHS.contains(&calls) => UnwindEnd::TooDeep,
            // perf asks for the CPU of each sample when its events are the CPUs'.
            Rule::GAP | Rule::FRAME_POINTER if !at.attr.has(Field::Cpu) => UnwindEnd::Unknown,
            _ => UnwindEnd::LbrCut,
        }
    }
}

/// `None` without the code, which tells how long the call instruction is.
fn return_address(
    isa: &dyn InstructionSet,
    call: Address,
    recording: &Recording,
) -> Option<Address> {
    let mapping = recording.mapping(call.mapping?);
    let mut code = [0; arch::LONGEST_INSTRUCTION];
    let length = mapping.module.code_at(mapping.file_offset(call.value()), &mut code);
    let instruction = isa.decode_first(&code[..length], call.value())?;
    matches!(instruction.control, Control::Call(_))
        .then_some(Address { raw: RawAddress::Return(instruction.end()), ..call })
}

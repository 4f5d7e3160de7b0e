//! What an instruction set says about code, in terms that hold for any.

use collector_common::unwind::Rule;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    pub address: u64,
    pub length: u8,
    pub control: Control,
    pub stack: StackEffect,
    /// It may be filler between blocks.
    pub is_padding: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    Next,
    Call(Destination),
    Jump(Destination),
    /// A conditional jump.
    Branch(u64),
    Return,
    /// A trap, or bytes that are no instruction.
    Stop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    Direct(u64),
    /// Whatever the word at this address holds.
    Slot(u64),
    Computed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StackEffect {
    None,
    /// The stack grows by this many bytes.
    Grow(i32),
    /// The frame pointer becomes the stack pointer plus this.
    SetFrame(i32),
    /// The frame pointer gets another value, and the stack grows by this many bytes.
    DropFrame(i32),
    /// The stack pointer becomes the frame pointer plus this.
    FromFrame(i32),
    /// The stack pointer becomes the frame pointer, and the saved frame pointer is popped.
    Leave,
    /// The stack pointer moves by an amount that is known only at run time.
    Unknown,
}

impl Instruction {
    pub fn end(&self) -> u64 {
        self.address.wrapping_add(self.length.into())
    }
}

pub struct Disassembled {
    pub address: u64,
    /// In the syntax of `objdump`.
    pub text: String,
    /// Where a direct call or jump goes.
    pub target: Option<u64>,
}

/// A rule that holds from `start` up to the next row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    pub start: u64,
    pub rule: Rule,
}

/// A Go function, and what its table says of it.
pub(crate) struct GoCode<'a> {
    pub address: u64,
    pub code: &'a [u8],
    /// From each address on, how far the stack pointer lies below where it was on entry.
    pub depths: &'a [(u64, i32)],
    pub role: GoRole,
}

impl GoCode<'_> {
    pub fn depth_at(&self, address: u64) -> i32 {
        let known = &self.depths[..self.depths.partition_point(|(start, _)| *start <= address)];
        known.last().map_or(0, |(_, depth)| *depth)
    }
}

/// What a function does with the stack, beyond keeping a frame on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GoRole {
    Ordinary,
    /// It picks the next goroutine, so what lies under it is no longer the running one's work.
    Schedules,
    /// Its call was forged by a signal handler.
    Injected,
    /// The same, unless the handler enters it through a function of its own.
    Panics,
    Outermost,
    /// It sets the stack pointer, and its frame pointer leads back.
    Switches,
    /// It leaves the goroutine's stack for good.
    Leaves,
    /// It saves its place in the goroutine before it switches. With the offset of `m.curg`.
    SavesPlace(i32),
    CallsC,
}

/// The calling convention's sizes, in bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FrameLayout {
    /// What a call puts on the stack, and a return takes off.
    pub pushed_by_call: u32,
    /// How far below the caller's stack pointer the frame pointer of a set-up frame points, if
    /// that is fixed.
    pub frame_pointer_depth: Option<u32>,
    pub pointer_bytes: u32,
}

/// A function's stack frame, just before one of its instructions runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct FrameState {
    /// Bytes from the stack pointer up to the caller's, if they are always the same.
    pub size: Option<u32>,
    /// Whether the frame pointer leads to this frame's return address, if that is known.
    pub is_set_up: Option<bool>,
}

impl FrameState {
    /// Whether the code can tell what a rule has left open.
    pub fn needs_code(self) -> bool {
        self.size.is_some() && self.is_set_up.is_none()
    }
}

/// What the dynamic linker writes into a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Relocation {
    /// The address of the relocation's symbol.
    Symbol,
    /// The address in the addend.
    Relative,
    /// What the IFUNC resolver at the addend returns.
    Resolver,
}

/// How a PLT stub names its GOT slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StubSlot {
    Address(u64),
    /// An index into `.rela.plt`.
    RelocationIndex(u32),
}

/// The architecture's part of `perf_event_open`. Register numbers are those of `asm/perf_regs.h`.
pub(crate) struct PerfAbi {
    pub ip: u8,
    pub sp: u8,
    /// The register in which a call leaves its return address.
    pub link: Option<u8>,
    /// perf's number for each of the unwinder's registers.
    pub for_unwinder: &'static [u8],
    /// The `sample_regs_intr` that asks for the general registers.
    pub general_mask: u64,
    /// The same for one vector register.
    pub vector_mask: u64,
    /// `precise_ip` has an effect on hardware events. Most architectures accept and ignore it.
    pub has_precise_levels: bool,
}

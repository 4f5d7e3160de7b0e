//! What depends on the instruction set, behind one trait that takes bytes.
//!
//! To add an architecture, write a folder like `x86_64` that implements [`InstructionSet`], give it
//! a variant of [`Architecture`], and name it in [`of`], [`from_name`] and [`from_elf`]. Live
//! capture and stack dumps also need the unwind step of `collector_common::unwind`.

mod arm64;
mod types;
pub mod x86_64;

use std::ops::Range;

use collector_common::unwind::Rule;
use gimli::{EndianSlice, LittleEndian, Register, UnwindTableRow};
pub use types::{Control, Destination, Disassembled, Instruction, Row, StackEffect};
pub(crate) use types::{FrameLayout, FrameState, GoCode, GoRole, PerfAbi, Relocation, StubSlot};

use crate::model::Architecture;

/// Bytes that hold one instruction of any architecture.
pub(crate) const LONGEST_INSTRUCTION: usize = x86_64::MAX_INSTRUCTION;

pub(crate) const IGNORES_PRECISE_LEVEL: &str = "On arm64 the PMU accepts a precise level and ignores it, \
    so samples show where the interrupt came, and are unchecked.";

pub(crate) type Items<'a, T> = Box<dyn Iterator<Item = T> + 'a>;
pub(crate) type CfiReader<'a> = EndianSlice<'a, LittleEndian>;

/// Wherever a method takes `code` and `address`, the code starts at that address. The bytes come
/// from profiled processes, so no method may panic on any.
pub(crate) trait InstructionSet: Sync {
    // Instructions.

    /// Decodes all of `code`.
    fn decode<'a>(&self, code: &'a [u8], address: u64) -> Items<'a, Instruction>;

    fn decode_first(&self, code: &[u8], address: u64) -> Option<Instruction>;

    fn disassemble(&self, code: &[u8], address: u64) -> Vec<Disassembled>;

    /// The call that ends with the last byte of `code`, just before the address `end`.
    fn call_before(&self, code: &[u8], end: u64) -> Option<Destination>;

    /// The addresses in `code` whose bytes read as a direct call of `target`.
    fn direct_calls_of<'a>(&self, target: u64, code: &'a [u8], address: u64) -> Items<'a, u64>;

    /// The addresses that `code` loads into registers. For an IFUNC resolver, these are its
    /// choices.
    fn addresses_taken<'a>(&self, code: &'a [u8], address: u64) -> Items<'a, u64>;

    /// Where `code` jumps to, if it is one direct jump and nothing else.
    fn sole_jump_target(&self, code: &[u8], address: u64) -> Option<u64>;

    /// Whether `code` starts a function that only jumps to the address in a register.
    fn is_indirect_thunk(&self, code: &[u8]) -> bool;

    /// Whether `code` is only what linkers put between functions.
    fn is_filler(&self, code: &[u8]) -> bool;

    // Stack frames and unwind rules.

    fn frame_layout(&self) -> FrameLayout;

    /// DWARF's number for each of the unwinder's registers.
    fn dwarf_numbers(&self) -> [u8; 16];

    /// Reduces a row of call frame information to a rule. Its expressions lie in `section`.
    fn rule_from_cfi(
        &self,
        row: &UnwindTableRow<usize>,
        return_column: Register,
        section: &[u8],
    ) -> Rule;

    /// The rows of one Go function.
    fn rows_from_go(&self, function: &GoCode) -> Vec<Row>;

    /// The offset of `m.curg` in Go's runtime, from the code of its `systemstack`.
    fn go_current_goroutine(&self, systemstack: &[u8]) -> Option<i32>;

    /// The code that is returned to without having called, after a signal or a fiber. Each range
    /// starts a byte early, where such a return address is looked up.
    fn trampolines(&self, code: &[u8], address: u64) -> Vec<(Range<u64>, Rule)>;

    /// Works out rows for code that has no `.eh_frame`: one for each instruction that reaches into
    /// `wanted`, with `default` where that fails. Decoding starts at `from.0`, a little earlier;
    /// `from.1` tells whether a function may begin there.
    fn rows_from_code(
        &self,
        code: &[u8],
        address: u64,
        from: (u64, bool),
        wanted: Range<u64>,
        default: Rule,
    ) -> Vec<Row>;

    /// What `rule` says of the frame at a file offset. `None` if it only says to try the frame
    /// pointer.
    fn frame_state(&self, rule: Rule, offset: u64) -> Option<FrameState>;

    /// How far around an address [`Self::rows_for_late_cfi`] must look. 0 if it is of no use.
    fn late_cfi_reach(&self) -> u64 {
        0
    }

    /// The rows that a compiler left out of `row`, whose instructions are `code`, before `next`.
    fn rows_for_late_cfi(&self, _row: Row, _code: &[u8], _next: Rule) -> Vec<Row> {
        Vec::new()
    }

    /// Whether a top frame with this rule has its return address in the link register.
    fn returns_to_link_register(&self, _: Rule) -> bool {
        false
    }

    // Dynamic linking.

    /// What an ELF relocation of type `r_type` puts into a GOT slot.
    fn relocation(&self, r_type: u32) -> Option<Relocation>;

    /// The bytes before the stubs of the PLT section that `code` starts, unless they are like one.
    fn stub_header_size(&self, _code: &[u8]) -> u64 {
        0
    }

    /// The size of a stub in the PLT section that `code` starts, going by its first stub.
    fn stub_size(&self, code: &[u8]) -> u64;

    /// The same going by the section's name, and by its code only where the name does not tell.
    fn stub_size_in(&self, section: &str, code: &[u8]) -> u64;

    /// The GOT slots that the PLT stub `code` may jump through, the likeliest first.
    fn stub_slots<'a>(&self, code: &'a [u8], address: u64) -> Items<'a, StubSlot>;

    // Linux.

    /// The addresses at which a process can have code.
    fn user_addresses(&self) -> Range<u64>;

    fn perf(&self) -> &'static PerfAbi;
}

/// `None` for an architecture whose code we cannot read.
pub(crate) fn of(architecture: Architecture) -> Option<&'static dyn InstructionSet> {
    match architecture {
        Architecture::X86_64 => Some(&x86_64::X86_64),
        Architecture::Arm64 => Some(&arm64::Arm64),
        Architecture::PowerPc | Architecture::Other => None,
    }
}

/// That of the machine which this program was built for.
pub(crate) fn host() -> Option<&'static dyn InstructionSet> {
    of(host_architecture())
}

pub(crate) fn host_architecture() -> Architecture {
    from_name(std::env::consts::ARCH)
}

/// The bits of the addresses of a process whose highest one is about `highest`. On arm64 the
/// kernel has at least 39, and pointer authentication puts a signature in the rest.
pub(crate) fn address_mask(architecture: Architecture, highest: u64) -> u64 {
    match architecture {
        Architecture::Arm64 => u64::MAX >> highest.leading_zeros().clamp(64 - 52, 64 - 39),
        _ => u64::MAX,
    }
}

/// `name` is as `uname -m` prints it.
pub(crate) fn from_name(name: &str) -> Architecture {
    match name {
        "x86_64" | "amd64" => Architecture::X86_64,
        "aarch64" | "arm64" => Architecture::Arm64,
        _ if name.starts_with("ppc") || name.starts_with("powerpc") => Architecture::PowerPc,
        _ => Architecture::Other,
    }
}

pub(crate) fn from_elf(e_machine: u16, is_64_bit: bool) -> Architecture {
    match e_machine {
        object::elf::EM_X86_64 if is_64_bit => Architecture::X86_64,
        object::elf::EM_AARCH64 if is_64_bit => Architecture::Arm64,
        object::elf::EM_PPC | object::elf::EM_PPC64 => Architecture::PowerPc,
        _ => Architecture::Other,
    }
}

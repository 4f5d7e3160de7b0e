//! What the recording machine's processor and kernel mean for its samples.

use std::ops::Range;

use super::events::SOFTWARE;
use super::format::{Attr, Metadata, Mode, RawSample};
use crate::arch::{self, InstructionSet};
use crate::model::Architecture;

type Version = [u32; 3];

/// From this kernel on, the interrupt's IP stays at the top of a precise sample's chain.
const FIRST_WITH_INTERRUPT_ON_TOP: Version = [4, 16, 0];
/// From these kernels on, each in its series, adaptive PEBS also gives a sample's user registers.
/// A release that hides its patch level counts as older, so that its samples are not trusted.
const USER_REGISTERS_FROM_RECORD: [Range<Version>; 3] =
    [[6, 1, 135]..[6, 2, 0], [6, 12, 25]..[6, 13, 0], [6, 15, 0]..[u32::MAX; 3]];
const VSYSCALL_PAGE: Range<u64> = 0xffff_ffff_ff60_0000..0xffff_ffff_ff60_1000;

#[derive(Clone, Copy)]
pub struct Recorder {
    pub architecture: Architecture,
    is_32_bit_x86: bool,
    pub puts_ip_on_top: bool,
    /// Ice Lake or later: branches come from the record, not the interrupt.
    pub has_adaptive_pebs: bool,
    /// So do user registers, also for an event that asks for no others.
    pub has_record_user_registers: bool,
    /// IBS gives only an IP, so every register is the interrupt's.
    pub is_amd: bool,
}

impl Recorder {
    pub fn new(metadata: &Metadata) -> Self {
        // A truncated file does not say, and was most likely made on a machine like this one.
        let machine = metadata.architecture.as_deref().unwrap_or(std::env::consts::ARCH);
        let cpu_id = metadata.cpu_id.as_deref().unwrap_or_default();
        let version = metadata.release.as_deref().and_then(kernel_version);
        let has_adaptive_pebs = has_adaptive_pebs(cpu_id).unwrap_or(false);
        let passes_user_registers = version.is_some_and(|version| {
            USER_REGISTERS_FROM_RECORD.iter().any(|series| series.contains(&version))
        });
        Self {
            architecture: arch::from_name(machine),
            is_32_bit_x86: matches!(machine, "i386" | "i486" | "i586" | "i686"),
            puts_ip_on_top: version.is_some_and(|version| version < FIRST_WITH_INTERRUPT_ON_TOP),
            has_adaptive_pebs,
            has_record_user_registers: has_adaptive_pebs && passes_user_registers,
            is_amd: cpu_id.starts_with("AuthenticAMD") || cpu_id.starts_with("HygonGenuine"),
        }
    }

    pub fn instruction_set(self) -> Option<&'static dyn InstructionSet> {
        arch::of(self.architecture)
    }

    /// Also for 32-bit x86, whose calls, precise levels and number for the IP are x86-64's.
    pub fn nearest_instruction_set(self) -> Option<&'static dyn InstructionSet> {
        arch::of(if self.is_32_bit_x86 { Architecture::X86_64 } else { self.architecture })
    }

    pub fn link_register(self, raw: &RawSample) -> Option<u64> {
        let registers = raw.user_registers.filter(|it| it.is_64_bit)?;
        registers.get(self.instruction_set()?.perf().link?)
    }

    /// Whether the sample IP is from another moment than the chain. Software events and most
    /// architectures accept `precise_ip` and ignore it; PowerPC latches the IP unasked.
    pub fn is_precise(self, raw: &RawSample, attr: &Attr) -> bool {
        let has_levels =
            self.nearest_instruction_set().is_some_and(|isa| isa.perf().has_precise_levels);
        let latches =
            has_levels && attr.precise_level() > 0 || self.architecture == Architecture::PowerPc;
        raw.exact || latches && attr.pmu_type != SOFTWARE
    }

    /// The mode of an address that no marker precedes. Some kernels label a precise sample with
    /// the interrupt's mode, so the address decides wherever it can.
    pub fn mode_of(self, address: u64, sampled_in: Mode) -> Mode {
        match sampled_in {
            Mode::Hypervisor | Mode::GuestKernel | Mode::GuestUser => sampled_in,
            _ if address >> 63 == 1 && !VSYSCALL_PAGE.contains(&address) => Mode::Kernel,
            Mode::Kernel if self.instruction_set().is_none() || address >> 32 == 0 => Mode::Kernel,
            _ => Mode::User,
        }
    }
}

fn kernel_version(release: &str) -> Option<Version> {
    let dotted = release.split(|it: char| !it.is_ascii_digit() && it != '.').next()?;
    let mut numbers = dotted.split('.').map(|number| number.parse().ok());
    Some([numbers.next()??, numbers.next()??, numbers.next().flatten().unwrap_or(0)])
}

fn has_adaptive_pebs(cpu_id: &str) -> Option<bool> {
    let mut numbers = cpu_id.strip_prefix("GenuineIntel,")?.split(',').map(str::parse::<u32>);
    Some(match (numbers.next()?.ok()?, numbers.next()?.ok()?) {
        // Kaby Lake and Comet Lake have high numbers for their age.
        (6, 0x9e | 0xa5 | 0xa6) => false,
        // Ice Lake, Tremont, Tiger Lake, and everything from Sapphire Rapids on.
        (6, 0x6a | 0x6c | 0x7d | 0x7e | 0x86 | 0x8a | 0x8c | 0x8d | 0x8f..) => true,
        (family, _) => family > 15,
    })
}

//! What the kernel tells a perf event's program about its sample.

use core::ptr;

use aya_ebpf::bindings::bpf_perf_event_data;
use aya_ebpf::helpers::generated as helper;

use crate::program::kernel::{read, untyped};

#[derive(Clone, Copy)]
pub struct PerfEvent {
    pub context: *mut bpf_perf_event_data,
    /// The event's `event_flags`.
    pub flags: u32,
}

/// Defines readers for fields of the context, each of which must be loaded by itself.
macro_rules! context_fields {
    ($($name:ident = $($field:ident).+;)*) => {$(
        #[inline(always)]
        pub fn $name(self) -> u64 {
            // SAFETY: the kernel gave us this context.
            unsafe { ptr::read_volatile(&raw const (*self.context).$($field).+) }
        }
    )*};
}

impl PerfEvent {
    context_fields! {
        period = sample_period;
        data_address = addr;
    }

    #[cfg(bpf_target_arch = "x86_64")]
    context_fields! {
        ip = regs.rip;
        eflags = regs.eflags;
        sp = regs.rsp;
        cx = regs.rcx;
    }

    #[cfg(bpf_target_arch = "aarch64")]
    context_fields! {
        ip = regs.pc;
    }

    /// Without its signature, which replaces ones in a kernel address.
    #[cfg(bpf_target_arch = "aarch64")]
    #[inline(always)]
    pub fn kernel_link(self) -> u64 {
        // SAFETY: the kernel gave us this context.
        let link = unsafe { ptr::read_volatile(&raw const (*self.context).regs.regs[30]) };
        link | !crate::program::maps::config!(address_mask)
    }

    /// 1 if the IP is that of the instruction which caused the event, and else 0.
    #[inline(always)]
    pub fn is_exact(self) -> u32 {
        cfg_select! {
            // `PERF_EFLAGS_EXACT`.
            bpf_target_arch = "x86_64" => (self.eflags() >> 3) as u32 & 1,
            _ => 0,
        }
    }

    #[inline(always)]
    pub fn has(self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    /// Behind the context that programs see lie pointers to the registers and the sample's data.
    #[inline(always)]
    pub fn registers_address(self) -> u64 {
        read(self.context as u64, 0)
    }

    /// Where the kernel's `perf_sample_data` is.
    #[inline(always)]
    pub fn sample_data_address(self) -> u64 {
        read(self.context as u64, 8)
    }

    /// Writes entries of three words: from, to, flags. Returns the number of bytes.
    #[inline(always)]
    pub fn branch_records<const N: usize>(self, words: &mut [u64; N]) -> u64 {
        let room = (N / 3 * 24) as u32;
        // SAFETY: the helper writes `words` alone.
        let bytes =
            unsafe { helper::bpf_read_branch_records(self.context, untyped(words), room, 0) };
        bytes.max(0) as u64
    }
}

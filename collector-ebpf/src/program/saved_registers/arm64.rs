//! The start of the kernel's `pt_regs` on arm64.

use collector_common::unwind::{Registers, arm64};

use crate::program::kernel::UserRegisters;

#[repr(C)]
pub struct SavedRegisters([u64; 34]);

impl SavedRegisters {
    const SP: usize = 31;
    const PC: usize = 32;
    const STATE: usize = 33;
    /// Negative outside a system call.
    const SYSTEM_CALL: usize = 35;
    const RT_SIGRETURN: i32 = 139;
    const EXCEPTION_LEVEL: u64 = 0xf;
    const MODE_32: u64 = 0x10;

    /// Only those that [`Self::copy_to`] copies, and the state.
    #[inline(always)]
    pub fn load(&mut self, from: UserRegisters) {
        macro_rules! load {
            ($($index:literal)*) => {$(self.0[$index] = from.load($index);)*};
        }
        load!(0 1 9 11 12 13 15 16 17 19 20 21 28 29 30 31 32 33);
        // Back to its `svc`, since the next instruction is no part of the trampoline.
        let is_signal_return = from.load::<i32>(Self::SYSTEM_CALL) == Self::RT_SIGRETURN;
        self.0[Self::PC] -= 4 * u64::from(is_signal_return);
    }

    #[inline(always)]
    pub fn call_site(from: UserRegisters) -> (u64, u64) {
        let is_call = !((i64::from(from.load::<i32>(Self::SYSTEM_CALL)) >> 63) as u64);
        (from.load::<u64>(Self::PC) & is_call, from.load::<u64>(Self::SP) & is_call)
    }

    /// Kernel threads and I/O workers have none.
    #[inline(always)]
    pub fn are_user(&self) -> bool {
        self.0[Self::STATE] & Self::EXCEPTION_LEVEL == 0 && self.0[Self::PC] != 0
    }

    #[inline(always)]
    pub fn are_32_bit(&self) -> bool {
        self.0[Self::STATE] & Self::MODE_32 != 0
    }

    #[inline(always)]
    pub fn copy_to(&self, registers: &mut Registers) {
        macro_rules! copy {
            ($($place:literal)*) => {$(registers.general[$place] = self.0[arm64::NUMBERS[$place] as usize];)*};
        }
        copy!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
        registers.ip = self.0[Self::PC];
        registers.known = Registers::ALL_KNOWN;
    }
}

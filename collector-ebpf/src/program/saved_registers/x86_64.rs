//! The kernel's `pt_regs` on x86-64.

use collector_common::unwind::Registers;

use crate::program::kernel::UserRegisters;

#[repr(C)]
pub struct SavedRegisters([u64; 21]);

impl SavedRegisters {
    const CX: usize = 11;
    const SYSTEM_CALL: usize = 15;
    const IP: usize = 16;
    const CODE_SEGMENT: usize = 17;
    const SP: usize = 19;
    /// Where each DWARF register lies.
    const POSITIONS: [usize; 16] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0];
    const USER_CODE_32: u16 = 0x23;
    const KERNEL_CODE: u16 = 0x10;

    /// Leaves the number of the system call, the flags and the stack segment as they are.
    #[inline(always)]
    pub fn load(&mut self, from: UserRegisters) {
        macro_rules! load {
            ($($index:literal)*) => {$(self.0[$index] = from.load($index);)*};
        }
        load!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 16 19);
        // From Linux 6.9 on, the field is only this wide.
        self.0[Self::CODE_SEGMENT] = from.load::<u16>(Self::CODE_SEGMENT).into();
    }

    #[inline(always)]
    pub fn call_site(from: UserRegisters) -> (u64, u64) {
        let is_call = !((from.load::<i64>(Self::SYSTEM_CALL) >> 63) as u64);
        (from.load::<u64>(Self::IP) & is_call, from.load::<u64>(Self::SP) & is_call)
    }

    /// Kernel threads and I/O workers have none.
    #[inline(always)]
    pub fn are_user(&self) -> bool {
        self.0[Self::CODE_SEGMENT] & 3 == 3 && self.0[Self::IP] != 0
    }

    #[inline(always)]
    pub fn are_32_bit(&self) -> bool {
        self.0[Self::CODE_SEGMENT] as u16 == Self::USER_CODE_32
    }

    #[inline(always)]
    pub fn are_kernel_at(&self, ip: u64) -> bool {
        self.0[Self::CODE_SEGMENT] as u16 == Self::KERNEL_CODE && self.0[Self::IP] == ip
    }

    #[inline(always)]
    pub fn sp(&self) -> u64 {
        self.0[Self::SP]
    }

    #[inline(always)]
    pub fn cx(&self) -> u64 {
        self.0[Self::CX]
    }

    #[inline(always)]
    pub fn copy_to(&self, registers: &mut Registers) {
        macro_rules! copy {
            ($($number:literal)*) => {$(registers.general[$number] = self.0[Self::POSITIONS[$number]];)*};
        }
        copy!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
        registers.ip = self.0[Self::IP];
        registers.known = Registers::ALL_KNOWN;
    }
}

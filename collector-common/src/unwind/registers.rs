use bytemuck::{Pod, Zeroable};

/// The registers of one frame, all from the same moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Registers {
    /// Indexed by DWARF register number; on arm64, by the place in [`super::arm64::NUMBERS`].
    pub general: [u64; 16],
    pub ip: u64,
    /// One bit for each entry of `general` that holds a value.
    pub known: u32,
    /// Nonzero when `ip` is a return address, not the next instruction to run.
    pub after_call: u16,
    /// Nonzero when the step that led here followed a frame pointer.
    pub by_frame_pointer: u16,
}

impl Registers {
    pub const BX: u8 = 3;
    pub const BP: u8 = 6;
    pub const SP: u8 = 7;
    /// `r14`, in which Go code keeps its goroutine.
    pub const GOROUTINE: u8 = 14;
    /// `rax`, `rdx`, `rcx`, `rsi`, `rdi` and `r8` to `r11`, as bits. Assembly that bases its frame
    /// on one across a call knows that its helper leaves it alone, but no deeper frame does.
    pub const SCRATCH: u32 = 0x0f37;
    pub const ALL_KNOWN: u32 = 0xffff;

    /// A top frame of which only the instruction and stack pointers are known so far.
    pub fn at(ip: u64, sp: u64) -> Self {
        let mut registers = Self { ip, ..Self::default() };
        registers.set(Self::SP, sp);
        registers
    }

    #[inline(always)]
    pub fn get(&self, number: u8) -> Option<u64> {
        let index = usize::from(number & 15);
        (self.known >> index & 1 != 0).then(|| self.general[index])
    }

    #[inline(always)]
    pub fn set(&mut self, number: u8, value: u64) {
        let index = usize::from(number & 15);
        self.general[index] = value;
        self.known |= 1 << index;
    }

    #[inline(always)]
    pub fn sp(&self) -> u64 {
        self.general[Self::SP as usize]
    }

    /// The address whose rule applies: a return address may lie just past its function.
    #[inline(always)]
    pub fn lookup_address(&self) -> u64 {
        self.ip.wrapping_sub(u64::from(self.after_call))
    }
}

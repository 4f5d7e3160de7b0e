//! What an arm64 instruction does, as far as control, the stack and addresses go.
//!
//! The patterns are those of the Arm Architecture Reference Manual's index by encoding.

pub(super) const LENGTH: u64 = 4;
pub(super) const FRAME_POINTER: u8 = 29;
pub(super) const LINK: u8 = 30;
/// As a base or a target of arithmetic. Elsewhere this number is the zero register.
pub(super) const SP: u8 = 31;

pub(super) const NOP: u32 = 0xd503_201f;
/// `bti c`, with which a function may start.
pub(super) const LANDING_PAD: u32 = 0xd503_245f;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operation {
    Call(u64),
    CallRegister(u8),
    Jump(u64),
    JumpRegister(u8),
    Branch(u64),
    Return(u8),
    Trap,
    /// `adr` or `adrp`.
    Address {
        to: u8,
        address: u64,
    },
    /// Of a constant, in 64 bits. A move from or to the stack pointer adds 0.
    Add {
        to: u8,
        from: u8,
        amount: i32,
    },
    Transfer(Transfer),
    /// Anything else that writes this register.
    Write(u8),
    Other,
}

/// A load or a store at a constant offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Transfer {
    pub is_load: bool,
    /// The general registers, in the order of their addresses.
    pub registers: [Option<u8>; 2],
    /// They are whole, not a part of each.
    pub is_64_bit: bool,
    pub base: u8,
    /// From the base as it was before.
    pub offset: i32,
    pub added_to_base: i32,
}

impl Transfer {
    pub fn offset_of(&self, register: u8) -> Option<i32> {
        let index = self.registers.iter().position(|it| *it == Some(register))?;
        self.is_64_bit.then_some(self.offset + 8 * index as i32)
    }
}

pub(super) fn words(code: &[u8], address: u64) -> impl DoubleEndedIterator<Item = (u64, u32)> {
    let place = move |index: usize| address.wrapping_add(index as u64 * LENGTH);
    code.as_chunks()
        .0
        .iter()
        .enumerate()
        .map(move |(index, it)| (place(index), u32::from_le_bytes(*it)))
}

pub(super) fn operations(
    code: &[u8],
    address: u64,
) -> impl DoubleEndedIterator<Item = (u64, Operation)> {
    words(code, address).map(|(address, word)| (address, Operation::of(word, address)))
}

fn bits(word: u32, lowest: u32, count: u32) -> u32 {
    word >> lowest & ((1 << count) - 1)
}

fn signed(word: u32, lowest: u32, count: u32) -> i32 {
    (word << (32 - lowest - count)) as i32 >> (32 - count)
}

impl Operation {
    pub fn of(word: u32, address: u64) -> Self {
        let is = |mask: u32, pattern: u32| word & mask == pattern;
        let target =
            |lowest, count| address.wrapping_add_signed(i64::from(signed(word, lowest, count)) * 4);
        let (to, from) = (bits(word, 0, 5) as u8, bits(word, 5, 5) as u8);
        match () {
            _ if is(0xfc00_0000, 0x1400_0000) => Self::Jump(target(0, 26)),
            _ if is(0xfc00_0000, 0x9400_0000) => Self::Call(target(0, 26)),
            // `b.cond`, `cbz` and `cbnz`; then `tbz` and `tbnz`.
            _ if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) => {
                Self::Branch(target(5, 19))
            }
            _ if is(0x7e00_0000, 0x3600_0000) => Self::Branch(target(5, 14)),
            // With or without authentication. `retaa` and `retab` name no register.
            _ if is(0xfe00_0000, 0xd600_0000) => match bits(word, 21, 3) {
                0 => Self::JumpRegister(from),
                1 => Self::CallRegister(from),
                2 => Self::Return(from.min(LINK)),
                _ => Self::Trap,
            },
            // `udf`, `brk` and `hlt`.
            _ if is(0xffff_0000, 0)
                || is(0xffe0_001f, 0xd420_0000)
                || is(0xffe0_001f, 0xd440_0000) =>
            {
                Self::Trap
            }
            _ if is(0x1f00_0000, 0x1000_0000) && to != SP => {
                let distance = i64::from(signed(word, 5, 19)) << 2 | i64::from(bits(word, 29, 2));
                let (base, shift) =
                    if word >> 31 == 1 { (address & !0xfff, 12) } else { (address, 0) };
                Self::Address { to, address: base.wrapping_add_signed(distance << shift) }
            }
            _ if is(0xbf80_0000, 0x9100_0000) => {
                let amount = (bits(word, 10, 12) << (12 * bits(word, 22, 1))) as i32;
                Self::Add {
                    to,
                    from,
                    amount: if bits(word, 30, 1) == 1 { -amount } else { amount },
                }
            }
            _ if is(0x3a00_0000, 0x2800_0000) => Self::Transfer(pair(word)),
            _ if is(0x3b00_0000, 0x3900_0000) || is(0x3b20_0000, 0x3800_0000) => {
                Self::Transfer(single(word))
            }
            _ if writes_target(word) => Self::Write(to),
            _ => Self::Other,
        }
    }

    /// The next instruction follows it, and no other.
    pub fn is_straight(self) -> bool {
        use Operation::{Add, Address, Other, Transfer, Write};
        matches!(self, Address { .. } | Add { .. } | Transfer(_) | Write(_) | Other)
    }

    /// Whether it changes `register`, other than as a call or as the base of a transfer does.
    pub fn writes(self, register: u8) -> bool {
        match self {
            Self::Address { to, .. } | Self::Add { to, .. } | Self::Write(to) => to == register,
            Self::Transfer(it) => it.is_load && it.registers.contains(&Some(register)),
            _ => false,
        }
    }
}

fn general(word: u32, lowest: u32) -> Option<u8> {
    let is_vector = bits(word, 26, 1) == 1;
    Some(bits(word, lowest, 5) as u8).filter(|number| !is_vector && *number != SP)
}

/// Modes 1 and 3 change the base: after the access, and before it.
fn transfer(word: u32, mode: u32, amount: i32) -> Transfer {
    Transfer {
        is_load: false,
        registers: [general(word, 0), None],
        is_64_bit: false,
        base: bits(word, 5, 5) as u8,
        offset: if mode == 1 { 0 } else { amount },
        added_to_base: if mode & 1 == 1 { amount } else { 0 },
    }
}

fn pair(word: u32) -> Transfer {
    let (size, is_load) = (word >> 30, bits(word, 22, 1) == 1);
    let scale = match (bits(word, 26, 1), size) {
        (1, _) => 4 << size,
        (_, 2) => 8,
        // `stgp`.
        (_, 1) if !is_load => 16,
        _ => 4,
    };
    Transfer {
        is_load,
        registers: [general(word, 0), general(word, 10)],
        is_64_bit: size == 2,
        ..transfer(word, bits(word, 23, 2), signed(word, 15, 7) * scale)
    }
}

fn single(word: u32) -> Transfer {
    let (size, kind) = (word >> 30, bits(word, 22, 2));
    let placed = match bits(word, 24, 1) {
        1 => transfer(word, 0, (bits(word, 10, 12) << size) as i32),
        _ => transfer(word, bits(word, 10, 2), signed(word, 12, 9)),
    };
    let is_prefetch = (size, kind) == (3, 2);
    Transfer { is_load: kind != 0 && !is_prefetch, is_64_bit: size == 3 && kind < 2, ..placed }
}

/// Whether the lowest five bits name a general register, or the stack pointer, that it writes.
fn writes_target(word: u32) -> bool {
    let is = |mask: u32, pattern: u32| word & mask == pattern;
    // `addvl` and `addpl`, by the length of a vector.
    let is_vector_sum = is(0xffa0_f000, 0x0420_5000);
    if bits(word, 0, 5) == u32::from(SP) {
        // Sums and logic with a constant, and sums with an extended register, that set no flags.
        let is_logic = is(0x1f80_0000, 0x1200_0000) && bits(word, 29, 2) != 3;
        return is(0x3f00_0000, 0x1100_0000)
            || is_logic
            || is(0x3fe0_0000, 0x0b20_0000)
            || is_vector_sum;
    }
    let computes = is(0x1c00_0000, 0x1000_0000) || is(0x0e00_0000, 0x0a00_0000);
    let loads =
        is(0x0e00_0000, 0x0800_0000) && (bits(word, 22, 2) != 0 || is(0x3f00_0000, 0x1800_0000));
    // `mrs`.
    computes || loads || is_vector_sum || is(0xfff0_0000, 0xd530_0000)
}

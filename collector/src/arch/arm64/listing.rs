//! Instructions as text.

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Operand};

use super::operation::{Operation, words};
use crate::arch::Disassembled;

pub(super) fn disassemble(code: &[u8], address: u64) -> Vec<Disassembled> {
    let decoder = InstDecoder::default();
    let line = |(address, word): (u64, u32)| {
        let (target, shown) = match Operation::of(word, address) {
            Operation::Call(it) | Operation::Jump(it) | Operation::Branch(it) => {
                (Some(it), Some(it))
            }
            Operation::Address { address, .. } => (None, Some(address)),
            _ => (None, None),
        };
        // The library lacks SVE.
        let Ok(instruction) = decoder.decode(&mut U8Reader::new(&word.to_le_bytes())) else {
            return Disassembled { address, text: format!(".inst  {word:#010x}"), target };
        };
        let mut text = instruction.to_string();
        for operand in instruction.operands {
            if let Operand::PCOffset(distance) = operand {
                let place = shown.unwrap_or(address.wrapping_add_signed(distance));
                text = text.replace(&operand.to_string(), &format!("{place:#x}"));
            }
        }
        if let Some((name, operands)) = text.split_once(' ') {
            text = format!("{name:<6} {operands}");
        }
        Disassembled { address, text, target }
    };
    words(code, address).map(line).collect()
}

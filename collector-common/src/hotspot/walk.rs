//! One step: finds what kind of code a frame runs, and moves to its caller.

use bytemuck::{Pod, Zeroable};

use super::{Layout, Vm};
use crate::request::CodeRequest;
use crate::script::Memory;
use crate::unwind::{Registers, UnwindEnd};

pub(super) const WORD: u64 = 8;
const WORDS: usize = Layout::MAX_BYTES as usize / 8;
const FREE_SEGMENT: u64 = 0xff;
/// A block takes one for each 32 KiB, and one for each free block that it was joined from.
const MAX_HOPS: u32 = 24;

/// All that a walk keeps, so that BPF can hold it in a map.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Walk {
    pub vm: Vm,
    /// Keeps the IDs of different processes' code apart.
    pub salt: u64,
    /// The `ScriptFrame` of the frame that the last step left, or 0 if that ran no method.
    pub frame: u64,
    /// Its code. Whoever walks fills in the rest.
    pub code: CodeRequest,
    pub(super) caller: Caller,
    pub(super) blob: u64,
    pub(super) position: u64,
    pub(super) hash: u64,
    /// The structure that was read last.
    pub(super) words: [u64; WORDS],
    pub(super) stack_words: [u64; 11],
    /// 16 bytes before an instruction, and 16 from it on.
    pub(super) bytes: [u64; 4],
    pub(super) one: [u64; 1],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Caller {
    pub ip: u64,
    pub sp: u64,
    pub bp: u64,
}

impl Walk {
    /// Turns the registers of a frame in the code cache into its caller's. Even if that fails,
    /// `self.frame` holds.
    #[inline(always)]
    pub fn step(
        &mut self,
        registers: &mut Registers,
        stack: &mut impl Memory,
        memory: &mut impl Memory,
    ) -> Result<(), UnwindEnd> {
        self.frame = 0;
        self.caller = Caller { ip: 0, sp: 0, bp: registers.general[Registers::BP as usize] };
        if self.vm.interprets(registers.lookup_address()) {
            self.leave_interpreted(registers, stack, memory);
        } else if self.find_blob(registers.lookup_address(), memory) {
            if self.is_nmethod() {
                self.leave_compiled(registers, stack, memory);
            } else {
                self.leave_stub(registers, stack, memory);
            }
        }
        if self.caller.ip == 0 || self.caller.sp <= registers.sp() {
            return Err(UnwindEnd::BadFrame);
        }
        registers.ip = self.caller.ip;
        registers.known = 0;
        registers.set(Registers::SP, self.caller.sp);
        registers.set(Registers::BP, self.caller.bp);
        (registers.after_call, registers.by_frame_pointer) = (1, 0);
        Ok(())
    }

    #[inline(always)]
    fn find_blob(&mut self, address: u64, memory: &mut impl Memory) -> bool {
        let holds = |heap: &&super::CodeHeap| address.wrapping_sub(heap.start) < heap.bytes;
        let Some(&heap) = self.vm.heaps.iter().find(holds) else { return false };
        // Kept in `self`, of which the verifier tracks nothing.
        (self.blob, self.hash) = (heap.start, heap.segment_map);
        self.position = (address - heap.start) >> (self.vm.layout.segment_bits % 32);
        for _ in 0..MAX_HOPS {
            self.one[0] = 0;
            if !memory.read(&mut self.one, 1, self.hash.wrapping_add(self.position)) {
                return false;
            }
            match self.one[0] {
                0 => break,
                FREE_SEGMENT => return false,
                hop => self.position = self.position.wrapping_sub(hop),
            }
        }
        let block = self.blob.wrapping_add(self.position << (self.vm.layout.segment_bits % 32));
        self.one[0] == 0
            && self.read_blob(block.wrapping_add(self.vm.layout.block_size.into()), memory)
            && self.is_in_blob(address)
    }

    #[inline(always)]
    pub(super) fn read_blob(&mut self, blob: u64, memory: &mut impl Memory) -> bool {
        self.blob = blob;
        memory.read(&mut self.words, self.vm.layout.nmethod_size.into(), blob)
    }

    #[inline(always)]
    pub(super) fn is_in_blob(&self, address: u64) -> bool {
        address.wrapping_sub(self.blob) < self.int(self.vm.layout.blob_size)
    }

    #[inline(always)]
    pub(super) fn is_nmethod(&self) -> bool {
        self.field(self.vm.layout.blob_header_size) as u16 == self.vm.layout.nmethod_size
    }

    /// In bytes, with the return address. 0 if the blob does not say.
    #[inline(always)]
    pub(super) fn frame_size(&self) -> u64 {
        (self.field(self.vm.layout.blob_frame_size) as i32).max(0) as u64 * WORD
    }

    /// An address in the blob, from a field that holds it or else an offset from the blob.
    #[inline(always)]
    pub(super) fn place(&self, offset: u16) -> u64 {
        match self.vm.layout.has_offsets {
            0 => self.field(offset),
            _ => self.blob.wrapping_add(self.int(offset)),
        }
    }

    /// Moves to the caller of a frame that ends at `end`, with `rbp` saved under the return address.
    #[inline(always)]
    pub(super) fn leave_frame(&mut self, end: u64, stack: &mut impl Memory) {
        if stack.read(&mut self.stack_words, 2 * WORD, end.wrapping_sub(2 * WORD)) {
            self.caller = Caller { ip: self.stack_words[1], sp: end, bp: self.stack_words[0] };
        }
    }

    /// The same where `rbp` still is the caller's.
    #[inline(always)]
    pub(super) fn leave_bare_frame(&mut self, end: u64, stack: &mut impl Memory) {
        (self.caller.ip, self.caller.sp) = (self.word(stack, end.wrapping_sub(WORD), 0), end);
    }

    /// Fills `self.bytes`, with zeros if it cannot.
    #[inline(always)]
    pub(super) fn read_code_around(&mut self, address: u64, memory: &mut impl Memory) {
        if !memory.read(&mut self.bytes, 32, address.wrapping_sub(16)) {
            self.bytes = [0; 4];
        }
    }

    /// 0 if it cannot be read.
    #[inline(always)]
    pub(super) fn word(&mut self, memory: &mut impl Memory, base: u64, offset: u16) -> u64 {
        self.one[0] = 0;
        memory.read(&mut self.one, WORD, base.wrapping_add(offset.into()));
        self.one[0]
    }

    /// A field of what was read last, in the low bits.
    #[inline(always)]
    pub(super) fn field(&self, offset: u16) -> u64 {
        self.words[usize::from(offset / 8) % WORDS] >> (offset % 8 * 8)
    }

    #[inline(always)]
    pub(super) fn int(&self, offset: u16) -> u64 {
        self.field(offset) & u64::from(u32::MAX)
    }
}

//! One frame. Once it is built, `rbp` leads to it, and its layout is that of `frame-constants.h`.

use bytemuck::{Pod, Zeroable};

use super::edge::{Edge, calls_near, is_return_address};
use super::search::WINDOW_WORDS;
use super::{Layout, is_object};
use crate::request::CodeRequest;
use crate::script::{CodeId, Memory, ScriptFrame, starts};
use crate::store::mix;
use crate::unwind::{Registers, Rule};

const WORDS: usize = Layout::BYTES as usize / 8;
/// The words under `rbp`, from the lowest. The first two are only in the interpreter's frames.
const BYTECODE_OFFSET: usize = 0;
const BYTECODE: usize = 1;
const FUNCTION: usize = 3;
/// A frame that runs no function has a small number here, for its type.
const CONTEXT: usize = 4;
const SLOTS: usize = 5;
/// `rdi`, `r9` and `r12`.
const CALLED_FUNCTION: usize = 5;
const RUNNING_OFFSET: usize = 9;
const RUNNING_BYTECODE: usize = 12;
/// An offset counts from the array's header, which is no smaller.
const FIRST_OFFSET: u64 = 48;
/// For a handler that has other uses for those registers.
const UNKNOWN_OFFSET: u64 = 1;
const POP_BP: u8 = 0x5d;

/// All that a walk keeps, so that BPF can hold it in a map.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Walk {
    pub layout: Layout,
    /// Keeps the IDs of different processes' code apart.
    salt: u64,
    /// The `ScriptFrame` of the frame that was looked at last, or 0 if that runs no script.
    pub frame: u64,
    /// Its code. Whoever walks fills in the rest.
    pub code: CodeRequest,
    /// How to leave it.
    pub rule: Rule,
    /// Its `Code`, if it is compiled.
    pub code_object: u64,
    pub(super) address: u64,
    pub(super) is_in_call: u64,
    pub(super) candidate: u64,
    pub(super) search_steps: u64,
    pub(super) window_start: u64,
    function: u64,
    /// The interpreter's offset and bytecode by the top frame's registers, and for how many frames
    /// they hold: a handler may have built one of its own.
    running: [u64; 2],
    pub(super) frames_to_running: u64,
    /// The map of a `SharedFunctionInfo`, and the last script with its ID, once they are known.
    shared_map: u64,
    script: [u64; 2],
    slots: [u64; SLOTS],
    /// Eight bytes before an address, and eight from it on.
    bytes: [u64; 2],
    one: [u64; 1],
    /// The object that was read last.
    pub(super) words: [u64; WORDS],
    pub(super) window: [u64; WINDOW_WORDS],
}

impl Walk {
    /// Call it first, for each stack.
    #[inline(always)]
    pub fn begin(&mut self, layout: Layout, salt: u64) {
        (self.layout, self.salt) = (layout, salt);
        (self.search_steps, self.shared_map, self.script) = (0, 0, [0; 2]);
        self.frames_to_running = 0;
    }

    /// Sets `self.frame` and `self.rule`. True if the frame's compiled code is to be searched for.
    #[inline(always)]
    pub fn look_at<const IS_COPY: bool>(
        &mut self,
        registers: &Registers,
        is_builtin: bool,
        stack: &mut impl Memory,
        memory: &mut impl Memory,
    ) -> bool {
        let bp = registers.general[Registers::BP as usize];
        if !stack.read(&mut self.slots, 8 * SLOTS as u64, bp.wrapping_sub(8 * SLOTS as u64)) {
            self.slots[CONTEXT] = 0;
        }
        self.rule = Rule::of_kind(Rule::FRAME_POINTER);
        self.frames_to_running >>= 1;
        (self.address, self.is_in_call) = (registers.lookup_address(), registers.after_call.into());
        let pinned = ScriptFrame::among_addresses(self.slots[CONTEXT]).filter(|_| IS_COPY);
        let has_function = pinned.is_some() || is_object(self.slots[CONTEXT]);
        self.function = self.slots[FUNCTION] * u64::from(has_function);
        // Where there is no whole frame, a word that we take for a function may be anything.
        let is_whole = registers.after_call != 0 || self.look_at_edge(registers, stack, memory);
        (self.frame, self.code.start) = (0, 0);
        if is_object(self.function) && (is_whole || !is_builtin) {
            match pinned.filter(|_| is_whole) {
                Some(pinned) => self.identify_pinned(pinned.code(), memory),
                None => self.identify_closure(memory),
            }
            let id = self.code.id;
            if id != CodeId::NONE && (is_whole || id != CodeId::UNREADABLE) {
                self.frame = ScriptFrame::of_javascript(id, u64::MAX).0;
            }
        }
        if is_builtin && is_whole {
            self.look_at_builtin(registers, stack, memory);
            return false;
        }
        if is_builtin && self.rule.kind != Rule::FRAME_POINTER {
            self.frame = ScriptFrame::FRAMELESS.0;
        }
        let has_code = is_whole && self.frame != 0 && self.code.id != CodeId::UNREADABLE;
        self.frames_to_running *= u64::from(is_builtin || has_code);
        // Until its code is found, any inlined function may have made the call.
        if has_code && registers.after_call != 0 {
            self.frame = ScriptFrame::of_javascript(CodeId::UNREADABLE, u64::MAX).0;
        }
        has_code
    }

    /// False if the running code is building its frame, or has given it up.
    #[inline(always)]
    fn look_at_edge(
        &mut self,
        registers: &Registers,
        stack: &mut impl Memory,
        memory: &mut impl Memory,
    ) -> bool {
        self.running = [RUNNING_OFFSET, RUNNING_BYTECODE].map(|it| registers.general[it]);
        self.frames_to_running = 2;
        self.read_code_around(registers.ip, memory);
        let Some(edge) = Edge::at(registers.ip, self.bytes) else {
            let built = registers.general[Registers::BP as usize].wrapping_sub(registers.sp());
            if built < 16 && !starts(self.bytes[1], [POP_BP]) {
                self.function = registers.general[CALLED_FUNCTION];
            }
            return built >= 16;
        };
        self.rule = edge.rule();
        self.function = match edge {
            Edge::Entered | Edge::PushedBp => registers.general[CALLED_FUNCTION],
            // The frame is still there, under the stack pointer.
            Edge::Left => self.word(stack, registers.sp().wrapping_sub(24)),
            Edge::Dropping(_) | Edge::Dropped => 0,
        };
        false
    }

    /// The interpreter is made of builtins. Others build a frame only on their slow paths.
    #[inline(always)]
    fn look_at_builtin(
        &mut self,
        registers: &Registers,
        stack: &mut impl Memory,
        memory: &mut impl Memory,
    ) {
        if registers.after_call == 0 {
            let top = self.word(stack, registers.sp());
            self.read_code_around(top, memory);
            // In a frame of the builtin's own, the top word may be left from an earlier call.
            if is_return_address(top, self.bytes)
                && (self.frame != 0 || calls_near(top, self.bytes[0], registers.ip))
            {
                (self.frame, self.rule) = (ScriptFrame::FRAMELESS.0, Rule::frameless(8));
                return;
            }
        }
        self.find_offset();
    }

    /// In the bytecode, if the interpreter runs the frame.
    #[inline(always)]
    pub(super) fn find_offset(&mut self) {
        if self.frame != 0 && self.slots[BYTECODE_OFFSET] as u32 == 0 {
            // The frame's copy is written only before a call.
            let [running, bytecode] = self.running;
            let is_valid = bytecode == self.slots[BYTECODE] && running >= FIRST_OFFSET;
            let offset = match (self.frames_to_running, is_valid) {
                (0, _) => self.slots[BYTECODE_OFFSET] >> 32,
                (_, true) => running.min(ScriptFrame::NO_POSITION - 1),
                _ => UNKNOWN_OFFSET,
            };
            self.frame = ScriptFrame::of_javascript(self.code.id, offset).0;
            self.frames_to_running = 0;
        } else if self.function != 0 {
            self.frames_to_running = 0;
        }
    }

    /// What a copy of the stack is to hold in place of a frame's function and context. By the time
    /// that it is unwound, a young closure has moved, and another function may have this one's place.
    #[inline(always)]
    pub fn pin(&mut self, bp: u64, memory: &mut impl Memory) -> Option<[u64; 2]> {
        memory.read(&mut self.bytes, 16, bp.wrapping_sub(16)).then_some(())?;
        self.function = self.bytes[0];
        (is_object(self.function) && is_object(self.bytes[1])).then_some(())?;
        self.identify_closure(memory);
        let frame = ScriptFrame::of_javascript(self.code.id, u64::MAX);
        (self.code.id != CodeId::UNREADABLE).then_some([self.code.address, frame.0])
    }

    /// Whether the last frame of a copy was pinned.
    pub fn is_pinned(&self) -> bool {
        ScriptFrame::among_addresses(self.slots[CONTEXT]).is_some()
            && self.code.address == self.slots[FUNCTION]
    }

    #[inline(always)]
    fn identify_pinned(&mut self, id: CodeId, memory: &mut impl Memory) {
        self.code.address = self.function;
        if self.identify(memory) != id {
            self.code.id = if id == CodeId::NONE { id } else { CodeId::UNREADABLE };
        }
    }

    #[inline(always)]
    fn identify_closure(&mut self, memory: &mut impl Memory) {
        self.code.address = self.member(memory, self.function, self.layout.function_shared);
        self.identify(memory);
    }

    /// Sets and returns the ID of the function in `self.code.address`: `NONE` for a builtin, and
    /// `UNREADABLE` if there is no function.
    #[inline(always)]
    pub fn identify(&mut self, memory: &mut impl Memory) -> CodeId {
        self.code.id = CodeId::UNREADABLE;
        let shared = self.code.address.wrapping_sub(1);
        if !memory.read(&mut self.words, Layout::BYTES.into(), shared) {
            return self.code.id;
        }
        // An object that has just moved keeps its fields, and has its new address for a map.
        if !is_object(self.words[0]) {
            self.words[0] = self.word(memory, self.words[0]);
        }
        if self.words[0] != self.shared_map || self.shared_map == 0 {
            let kind = self.member(memory, self.words[0], Layout::MAP_TYPE) as u16;
            if kind != self.layout.shared_type {
                return self.code.id;
            }
            self.shared_map = self.words[0];
        }
        if self.script[0] != self.field(self.layout.shared_script) {
            self.script[0] = self.field(self.layout.shared_script);
            self.script[1] = self.member(memory, self.script[0], self.layout.script_id);
        }
        // A function in the place of another is of another script, or has another number in it.
        let number = self.field(self.layout.shared_number) as u32;
        let hash = mix(mix(mix(self.salt, self.code.address), self.script[1]), number.into());
        self.code.id = if number == u32::MAX { CodeId::NONE } else { CodeId::hashed(hash) };
        self.code.id
    }

    /// The `BytecodeArray` of the frame, if the interpreter or baseline code runs it.
    pub fn bytecode(&self) -> u64 {
        self.slots[BYTECODE]
    }

    /// Makes `address` the one whose code is searched for.
    pub fn aim_at(&mut self, address: u64) {
        self.address = address;
    }

    #[inline(always)]
    fn read_code_around(&mut self, address: u64, memory: &mut impl Memory) {
        if !memory.read(&mut self.bytes, 16, address.wrapping_sub(8)) {
            self.bytes = [0; 2];
        }
    }

    #[inline(always)]
    fn member(&mut self, memory: &mut impl Memory, object: u64, offset: u16) -> u64 {
        self.word(memory, object.wrapping_sub(1).wrapping_add(offset.into()))
    }

    /// 0 if it cannot be read.
    #[inline(always)]
    pub fn word(&mut self, memory: &mut impl Memory, address: u64) -> u64 {
        self.one[0] = 0;
        memory.read(&mut self.one, 8, address);
        self.one[0]
    }

    /// A field of what was read last, in the low bits.
    #[inline(always)]
    pub(super) fn field(&self, offset: u16) -> u64 {
        self.words[usize::from(offset / 8) % WORDS] >> (offset % 8 * 8)
    }
}

//! Finds a thread's state, and steps from frame to frame.

use bytemuck::{Pod, Zeroable};

use super::{Interpreter, Layout};
use crate::IS_ARM64;
use crate::request::PAGE;
use crate::script::{CodeId, Memory, ScriptFrame};
use crate::store::mix;
use crate::unwind::UnwindEnd;

/// Each looks at one interpreter or one thread.
pub const MAX_SEARCH_STEPS: u32 = 4096;
/// No C library's `struct pthread` is larger, and no thread's stack is this small.
const MAX_THREAD_BYTES: u64 = 4096;
const WORDS: usize = Layout::MAX_BYTES as usize / 8;
const WINDOW_WORDS: usize = 128;
const KNOWN_ID_BITS: u32 = 9;
/// A frame with this `owner` or a higher one only marks a call of the interpreter's loop.
const OWNED_BY_C: u8 = 3;
/// The low bits of a `_PyStackRef`.
const TAG_BITS: u64 = 7;

/// All that a walk keeps, so that BPF can hold it in a map.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Walk {
    pub interpreter: Interpreter,
    /// Keeps the IDs of different processes' code apart.
    pub salt: u64,
    pub thread_pointer: u64,
    /// The `PyThreadState` that is being looked at.
    pub thread: u64,
    next_interpreter: u64,
    pub interpreters_seen: u64,
    frame: u64,
    /// 1 if the last frame ended a run.
    ended_run: u64,
    /// That of the last frame that had any.
    pub code_id: CodeId,
    pub(super) code: u64,
    position: u64,
    copy_index: u64,
    /// The last file name that was hashed, and its hash.
    last_file: [u64; 2],
    hash: u64,
    words: [u64; WORDS],
    /// A part of the frames' memory, read in one go.
    window_start: u64,
    window_end: u64,
    /// Where in it the present frame is.
    in_window: u64,
    /// As long as this is the same, no code object was replaced.
    era: u64,
    walks: u64,
    /// The number of frames so far, and the last whose number was a power of two.
    depth: u64,
    passed: u64,
    pub(super) pair: [u64; 2],
    tail: [u64; 8],
    window: [u64; WINDOW_WORDS],
    /// The address of a code object mixed with an era, and its ID.
    known_ids: [[u64; 2]; 1 << KNOWN_ID_BITS],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Search {
    GoesOn,
    Found,
    Failed,
}

impl Walk {
    /// Returns the newest interpreter. Call it first.
    #[inline(always)]
    pub fn begin(&mut self, memory: &mut impl Memory) -> u64 {
        let Interpreter { runtime, layout } = &self.interpreter;
        self.next_interpreter = self.word(memory, *runtime, layout.runtime_interpreters);
        (self.thread, self.interpreters_seen, self.ended_run, self.last_file) = (0, 0, 0, [0; 2]);
        self.next_interpreter
    }

    /// One step of the search for the thread's state.
    #[inline(always)]
    pub fn search(&mut self, memory: &mut impl Memory) -> Search {
        if self.thread != 0 {
            if self.enter_thread(memory) {
                return Search::Found;
            }
            self.thread = self.word(memory, self.thread, self.layout().thread_next);
        } else if self.next_interpreter != 0 {
            let interpreter = self.next_interpreter;
            self.thread = self.word(memory, interpreter, self.layout().interpreter_threads);
            self.next_interpreter = self.word(memory, interpreter, self.layout().interpreter_next);
            self.interpreters_seen += 1;
        } else {
            return Search::Failed;
        }
        Search::GoesOn
    }

    /// The `pthread_self()` of the thread that `self.thread` belongs to.
    #[inline(always)]
    pub fn owner(&mut self, memory: &mut impl Memory) -> u64 {
        self.word(memory, self.thread, self.layout().thread_id)
    }

    #[inline(always)]
    fn is_own_state(&mut self, memory: &mut impl Memory) -> bool {
        match (IS_ARM64, self.thread_pointer) {
            (false, pointer) => self.owner(memory) == pointer,
            // Only the first thread's can be unknown, and its state is the last in the list.
            (true, 0) => self.word(memory, self.thread, self.layout().thread_next) == 0,
            (true, pointer) => pointer.wrapping_sub(self.owner(memory)) <= MAX_THREAD_BYTES,
        }
    }

    /// Goes to the innermost frame of `self.thread`. False if that is another thread's state or has
    /// no frames, as holds for one that was freed.
    #[inline(always)]
    pub fn enter_thread(&mut self, memory: &mut impl Memory) -> bool {
        if !self.is_own_state(memory) {
            return false;
        }
        self.frame = self.word(memory, self.thread, self.layout().thread_frame);
        if matches!(self.layout().minor, 11 | 12) {
            self.frame = self.word(memory, self.frame, self.layout().cframe_frame);
        }
        if self.has_base_frame() {
            return self.word(memory, self.frame, self.layout().frame_previous) != 0;
        }
        self.frame != 0
    }

    /// Call it before the first step. IDs are remembered at most while `period` is the same.
    #[inline(always)]
    pub fn begin_frames(&mut self, memory: &mut impl Memory, period: u64) {
        (self.window_start, self.window_end) = (0, 0);
        (self.depth, self.passed) = (0, 0);
        self.walks += 1;
        self.era = self.walks;
        if self.layout().interpreter_generation != 0 {
            self.era = self.word(memory, self.thread, self.layout().thread_interpreter);
            let generation = self.word(memory, self.era, self.layout().interpreter_generation);
            self.era = mix(self.era, generation);
        }
        self.era = mix(mix(self.salt, period), self.era);
    }

    /// From 3.11 on, a caller's frame usually lies just before.
    #[inline(always)]
    fn read_frame(&mut self, memory: &mut impl Memory) -> bool {
        let end = self.frame.wrapping_add(self.layout().frame_bytes.into());
        if self.frame < self.window_start || end > self.window_end {
            self.window_start = match self.layout().minor {
                ..=10 => self.frame,
                // The page before may not be there.
                _ => (self.frame & !(PAGE as u64 - 1))
                    .max(end.wrapping_sub(size_of_val(&self.window) as u64)),
            };
            self.window_end = end;
            if !memory.read(
                &mut self.window,
                end.wrapping_sub(self.window_start),
                self.window_start,
            ) {
                return false;
            }
        }
        self.in_window = self.frame.wrapping_sub(self.window_start);
        true
    }

    /// The next frame outward, or why there is none.
    #[inline(always)]
    pub fn step(&mut self, memory: &mut impl Memory) -> Result<ScriptFrame, UnwindEnd> {
        if self.frame == 0 {
            // A frame that is just being linked in may lead anywhere.
            return Err(if self.ended_run != 0 { UnwindEnd::Whole } else { UnwindEnd::BadFrame });
        }
        // One that is not linked in yet may lead back to itself.
        if self.frame == self.passed {
            return Err(UnwindEnd::BadFrame);
        }
        self.depth += 1;
        if self.depth & (self.depth - 1) == 0 {
            self.passed = self.frame;
        }
        if !self.read_frame(memory) {
            return Err(UnwindEnd::Unreadable);
        }
        self.frame = self.frame_field(self.layout().frame_previous);
        let role = self.frame_field(self.layout().frame_role) as u8;
        if self.layout().minor >= 12 && role >= OWNED_BY_C {
            if self.frame == 0 && self.ended_run != 0 && self.has_base_frame() {
                return Err(UnwindEnd::Whole);
            }
            self.ended_run = 1;
            return Ok(ScriptFrame::END_OF_RUN);
        }
        self.ended_run = match self.layout().minor {
            ..=10 => 1,
            11 => u64::from(role & 1),
            _ => 0,
        };
        self.code = self.frame_field(self.layout().frame_code) & !TAG_BITS;
        self.position = self.frame_field(self.layout().frame_instruction);
        self.copy_index = self.frame_field(self.layout().frame_copy_index) & u64::from(u32::MAX);
        if self.code == 0 {
            return Err(UnwindEnd::BadFrame);
        }
        self.find_position(memory);
        let [tag, id] = *self.known_id();
        self.code_id = CodeId(id);
        if tag != mix(self.era, self.code) {
            self.code_id = self.identify_code(memory);
            if self.code_id != CodeId::UNREADABLE {
                *self.known_id() = [mix(self.era, self.code), self.code_id.0];
            }
        }
        Ok(ScriptFrame::new(self.code_id, self.position, self.ended_run))
    }

    /// Makes it one more than the instruction's index, which is -1 before the first.
    #[inline(always)]
    fn find_position(&mut self, memory: &mut impl Memory) {
        if self.layout().minor <= 10 {
            self.position = (self.position as u32).wrapping_add(1).into();
            return;
        }
        let mut bytecode = self.code.wrapping_add(self.layout().code_size.into());
        if self.layout().frame_copy_index != 0 && self.copy_index != 0 {
            let copies = self.word(memory, self.code, self.layout().code_copies);
            bytecode = self.word(memory, copies.wrapping_add(8 * self.copy_index), 8);
        }
        self.position = self.position.wrapping_sub(bytecode).wrapping_add(2) / 2;
    }

    #[inline(always)]
    fn known_id(&mut self) -> &mut [u64; 2] {
        &mut self.known_ids[(mix(0, self.code) >> (u64::BITS - KNOWN_ID_BITS)) as usize]
    }

    #[inline(always)]
    pub(super) fn read_code(&mut self, memory: &mut impl Memory) -> bool {
        let Layout { code_start, code_bytes, .. } = *self.layout();
        memory.read(&mut self.words, code_bytes.into(), self.code.wrapping_add(code_start.into()))
    }

    #[inline(always)]
    fn identify_code(&mut self, memory: &mut impl Memory) -> CodeId {
        if !self.read_code(memory) {
            return CodeId::UNREADABLE;
        }
        self.hash = mix(mix(self.salt, self.code), self.code_field(self.layout().code_first_line));
        self.hash = mix(self.hash, self.code_field(self.layout().code_lines));
        if self.layout().code_version != 0 {
            self.hash = mix(self.hash, self.code_field(self.layout().code_version));
        } else {
            // New code tends to get the very addresses of the code before it, for its names too.
            let file = self.code_field(self.layout().code_file);
            if self.last_file[0] != file {
                self.last_file = [file, self.hash_text(memory, file)];
            }
            let name = self.hash_text(memory, self.code_field(self.layout().code_name));
            self.hash = mix(mix(self.hash, self.last_file[1]), name);
            self.hash_start_of_lines(memory);
        }
        CodeId::hashed(self.hash)
    }

    /// A `bytes` has its length, its hash, and then 16 bytes even if it is shorter.
    #[inline(always)]
    fn hash_start_of_lines(&mut self, memory: &mut impl Memory) {
        let table = self.code_field(self.layout().code_lines);
        let length = table.wrapping_add(self.layout().bytes_length.into());
        memory.read(&mut self.tail, 32, length);
        self.hash = mix(mix(mix(self.hash, self.tail[0]), self.tail[2]), self.tail[3]);
    }

    /// Python's own hash if it has computed one, and else ours, of the string's end.
    #[inline(always)]
    fn hash_text(&mut self, memory: &mut impl Memory, text: u64) -> u64 {
        let length_and_hash = text.wrapping_add(self.layout().text_length.into());
        if !memory.read(&mut self.pair, 16, length_and_hash) {
            return text;
        }
        let [length, hash] = self.pair;
        if hash != u64::MAX {
            return hash;
        }
        let bytes = length.min(size_of_val(&self.tail) as u64);
        let end = text.wrapping_add(self.layout().text_ascii_data.into()).wrapping_add(length);
        self.tail = [0; 8];
        memory.read(&mut self.tail, bytes, end.wrapping_sub(bytes));
        self.tail.iter().copied().fold(mix(text, length), mix)
    }

    /// From 3.15 on, every thread has one frame under all others, even while it runs no code.
    #[inline(always)]
    fn has_base_frame(&self) -> bool {
        self.layout().minor >= 15
    }

    #[inline(always)]
    pub(super) fn layout(&self) -> &Layout {
        &self.interpreter.layout
    }

    /// 0 if it cannot be read.
    #[inline(always)]
    pub(super) fn word(&mut self, memory: &mut impl Memory, base: u64, offset: u16) -> u64 {
        self.pair[0] = 0;
        memory.read(&mut self.pair, 8, base.wrapping_add(offset.into()));
        self.pair[0]
    }

    /// The field is in the low bits.
    #[inline(always)]
    fn frame_field(&self, offset: u16) -> u64 {
        let word = self.in_window.wrapping_add(offset.into()) / 8;
        self.window[word as usize % WINDOW_WORDS] >> (offset % 8 * 8)
    }

    #[inline(always)]
    pub(super) fn code_field(&self, offset: u16) -> u64 {
        let offset = offset.wrapping_sub(self.layout().code_start);
        self.words[usize::from(offset / 8) % WORDS] >> (offset % 8 * 8)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Frames of two words, at multiples of 16: the previous one, and some code.
    struct Ring(u64);

    impl Memory for Ring {
        fn read<const N: usize>(&mut self, into: &mut [u64; N], _: u64, address: u64) -> bool {
            into[..2].copy_from_slice(&[address % (16 * self.0) + 16, 8]);
            true
        }
    }

    #[test]
    fn frames_that_lead_round_in_a_circle_are_refused() {
        for length in [1, 2, 7, 100] {
            let mut walk = Walk::zeroed();
            let layout = Layout { minor: 10, frame_code: 8, frame_bytes: 16, ..Layout::default() };
            (walk.interpreter.layout, walk.frame) = (layout, 16);
            walk.begin_frames(&mut Ring(length), 0);
            let end = (0..4 * length).find_map(|_| walk.step(&mut Ring(length)).err());
            assert!(end == Some(UnwindEnd::BadFrame), "{length}");
        }
    }
}

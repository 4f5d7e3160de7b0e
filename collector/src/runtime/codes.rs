//! The script code that stacks refer to, as far as it was used lately.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use aya::Ebpf;
use collector_common::script::{CodeId, KNOWN_CODE_BUCKETS, KnownCode};
use lru::LruCache;

use super::{hotspot, python, v8};
use crate::model::Symbol;
use crate::sys::bpf_map::BpfMap;
use crate::sys::shared_words::SharedWords;

/// Some 60,000 functions.
const MAX_BYTES: usize = 32 << 20;
/// Code that has had no sample for so long is most likely that of a process that has ended.
const IDLE: Duration = Duration::from_secs(60);

pub(crate) enum Code {
    Python(python::Code),
    Method(Arc<hotspot::Method>),
    CompiledMethod(hotspot::Compiled),
    Function(Arc<v8::Function>),
    /// A position in it is that in some other code.
    SomewhereIn(Arc<v8::Function>),
    CompiledFunction(v8::Compiled),
    /// No frame names one.
    Source(Arc<v8::Source>),
}

pub(crate) struct Codes {
    /// Each with the start of the recording in which it was last used.
    by_id: LruCache<CodeId, (Code, Instant)>,
    recording_began: Instant,
    bytes: usize,
    /// The program's table of what it has sent.
    known: SharedWords,
}

impl Code {
    fn size(&self) -> usize {
        match self {
            Self::Python(code) => code.size(),
            Self::Method(method) => method.size(),
            Self::CompiledMethod(compiled) => compiled.size(),
            Self::Function(function) | Self::SomewhereIn(function) => function.size(),
            Self::CompiledFunction(compiled) => compiled.size(),
            Self::Source(source) => source.size(),
        }
    }

    /// The addresses of compiled code.
    pub fn addresses(&self) -> Option<&Range<u64>> {
        match self {
            Self::CompiledMethod(compiled) => Some(&compiled.code),
            Self::CompiledFunction(compiled) => Some(&compiled.code),
            _ => None,
        }
    }

    /// What a frame in the native stack runs, innermost first. `None` is what was not read.
    pub fn symbols_at(&self, position: Option<u32>, is_call: bool) -> Vec<Option<Symbol>> {
        match self {
            Self::Method(method) => vec![Some(method.symbol_at(position))],
            Self::CompiledMethod(compiled) => compiled.symbols_at(position, is_call),
            Self::Function(function) => vec![Some(function.symbol_at(position))],
            Self::SomewhereIn(function) => vec![Some(function.symbol(None))],
            Self::CompiledFunction(compiled) => compiled.symbols_at(position, is_call),
            Self::Python(_) | Self::Source(_) => vec![None],
        }
    }
}

impl Codes {
    pub(super) fn take(object: &mut Ebpf) -> Result<Self> {
        let map = BpfMap::<u32, KnownCode>::take(object, "KNOWN_CODE")?;
        let known = SharedWords::map(&map, KNOWN_CODE_BUCKETS as usize * size_of::<KnownCode>())
            .context("cannot map the table of script code")?;
        Ok(Self::new(known))
    }

    fn new(known: SharedWords) -> Self {
        Self { by_id: LruCache::unbounded(), recording_began: Instant::now(), bytes: 0, known }
    }

    pub fn get(&mut self, id: CodeId) -> Option<&Code> {
        let (code, used) = self.by_id.get_mut(&id)?;
        *used = self.recording_began;
        Some(code)
    }

    /// Takes the bytes of a `CodeRecord`.
    pub fn add(&mut self, record: &[u8]) {
        if let Some((id, code)) = python::Code::parse(record) {
            self.put(id, Code::Python(code));
        }
    }

    pub(super) fn put(&mut self, id: CodeId, code: Code) {
        self.bytes += code.size();
        self.bytes -=
            self.by_id.put(id, (code, self.recording_began)).map_or(0, |(old, _)| old.size());
        while self.bytes > MAX_BYTES
            && let Some((id, (oldest, _))) = self.by_id.pop_lru()
        {
            self.bytes -= oldest.size();
            self.ask_again(id);
        }
    }

    /// Called between two recordings. Idle code goes one recording after the program was told to
    /// send it again, when no sample from before that is left.
    pub fn forget_idle(&mut self, now: Instant) {
        let last_began = std::mem::replace(&mut self.recording_began, now);
        while let Some((&id, (oldest, used))) = self.by_id.peek_lru()
            && *used + IDLE < last_began
        {
            self.bytes -= oldest.size();
            self.by_id.pop_lru();
            // The program may have been writing the bucket when it was told.
            self.ask_again(id);
        }
        let idle = self.by_id.iter().rev();
        let idle = idle.take_while(|(_, (_, used))| *used + IDLE < self.recording_began);
        idle.for_each(|(id, _)| self.ask_again(*id));
    }

    /// The program will tell of this code at its next sample.
    pub fn ask_again(&self, id: CodeId) {
        for slot in self.known.words().as_chunks::<2>().0[id.bucket() as usize].iter() {
            let _ = slot.compare_exchange(id.0, 0, Relaxed, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use collector_common::python::CodeHeader;

    use super::*;

    #[test]
    fn idle_code_goes_a_recording_after_the_program_has_forgotten_it() {
        let (file, bytes) =
            (tempfile::tempfile().unwrap(), KNOWN_CODE_BUCKETS as usize * size_of::<KnownCode>());
        file.set_len(bytes as u64).unwrap();
        let mut codes = Codes::new(SharedWords::map(&file, bytes).unwrap());
        let ids @ [busy, late, _] =
            [1, 2, 3].map(|number| CodeId::hashed(collector_common::store::mix(1, number)));
        let slot = |id: CodeId| id.bucket() as usize * 2;
        for id in ids {
            let mut header = CodeHeader::zeroed();
            (header.id, header.name.width, header.name.bytes) = (id, 1, 1);
            codes.add(bytemuck::bytes_of(&header));
            codes.known.words()[slot(id)].store(id.0, Relaxed);
        }
        let state = |codes: &Codes| {
            ids.map(|id| {
                (codes.by_id.contains(&id), codes.known.words()[slot(id)].load(Relaxed) == id.0)
            })
        };
        let start = codes.recording_began;
        codes.forget_idle(start + IDLE / 2);
        codes.get(busy);
        codes.forget_idle(start + IDLE / 4 * 5);
        assert_eq!(state(&codes), [(true, true), (true, false), (true, false)]);
        // Its sample was taken just before the program forgot.
        codes.get(late);
        codes.get(busy);
        codes.forget_idle(start + IDLE / 2 * 3);
        assert_eq!(state(&codes), [(true, true), (true, false), (false, false)]);
    }
}

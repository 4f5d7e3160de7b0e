//! V8's objects: their types, fields, arrays and strings.

use std::ops::Range;

use collector_common::v8::{Layout, is_object};

use super::Build;
use super::fields::Fields;
use crate::process::LiveMemory;

/// The largest real tables have some 500 KiB.
const MAX_ARRAY_BYTES: u32 = 2 << 20;
const MAX_NAME: u32 = 1024;
/// Of a string that has been joined from others.
const MAX_PIECES: usize = 1 << 14;
/// Bounds the time and memory of one request. A character takes 1, and what else is read more.
const ALLOWANCE: usize = 64 << 20;
const OF_TABLE_BYTE: usize = 16;
const OF_PIECE: usize = 1024;
const CHUNK: u32 = 1 << 16;
const ARRAY_LENGTH: u16 = 8;
const ARRAY_DATA: u16 = 16;
const STRING_LENGTH: u16 = 12;
/// Its characters, or the first and second of what leads to them.
const STRING_DATA: [u16; 2] = [16, 24];
/// The instance type of a string is under this, and says how it is stored.
const FIRST_NON_STRING: u16 = 128;
const REPRESENTATION: u16 = 7;
const SEQUENTIAL: u16 = 0;
const JOINED: u16 = 1;
const EXTERNAL: u16 = 2;
const SLICED: u16 = 3;
const THIN: u16 = 5;
const ONE_BYTE: u16 = 8;
/// Only a C++ method knows where its characters are.
const UNCACHED: u16 = 16;
/// Set in a weak pointer.
const WEAK: u64 = 2;

pub(super) struct Heap<'a> {
    pub build: &'a Build,
    pub memory: &'a mut LiveMemory,
    spent: usize,
}

impl<'a> Heap<'a> {
    pub fn new(build: &'a Build, memory: &'a mut LiveMemory) -> Self {
        Self { build, memory, spent: 0 }
    }

    /// `None` once the allowance is used up.
    pub fn spend(&mut self, amount: usize) -> Option<()> {
        self.spent = self.spent.saturating_add(amount);
        self.check_allowance()
    }

    /// `None` if a read may have failed for want of it.
    pub fn check_allowance(&self) -> Option<()> {
        (self.spent <= ALLOWANCE).then_some(())
    }

    pub fn fields(&self) -> &'a Fields {
        &self.build.fields
    }

    pub fn field<T: bytemuck::Pod>(&mut self, object: u64, offset: u16) -> Option<T> {
        self.memory.value(address(object, offset.into())?)
    }

    /// A small integer has the upper half of its word.
    pub fn int(&mut self, object: u64, offset: u16) -> Option<i32> {
        small(self.field(object, offset)?)
    }

    /// An object that has just moved keeps its fields, and has its new address for a map.
    pub fn after_move(&mut self, object: u64) -> Option<u64> {
        let map = self.field(object, 0)?;
        Some(if is_object(map) { object } else { map.wrapping_add(1) })
    }

    pub fn kind(&mut self, object: u64) -> Option<u16> {
        let map = self.after_move(object).and_then(|it| self.field(it, 0))?;
        self.field(map, Layout::MAP_TYPE)
    }

    pub fn element(&mut self, array: u64, index: u32) -> Option<u64> {
        (index < self.length(array)?).then_some(())?;
        let offset = u64::from(ARRAY_DATA) + 8 * u64::from(index);
        let word: u64 = self.memory.value(address(array, offset)?)?;
        Some(word & !WEAK)
    }

    pub fn bytes(&mut self, array: u64) -> Option<Vec<u8>> {
        self.bytes_from(array, ARRAY_DATA)
    }

    /// Of an array with a longer header.
    pub fn bytes_from(&mut self, array: u64, start: u16) -> Option<Vec<u8>> {
        let length = self.length(array).filter(|it| *it <= MAX_ARRAY_BYTES)?;
        self.spend(length as usize * OF_TABLE_BYTE)?;
        self.memory.bytes(address(array, start.into())?, length as usize)
    }

    fn length(&mut self, array: u64) -> Option<u32> {
        self.int(array, ARRAY_LENGTH)?.try_into().ok()
    }

    /// 0 for what is no string, and `None` for what cannot be read.
    pub fn string_length(&mut self, string: u64) -> Option<u32> {
        let is_string = is_object(string) && self.kind(string)? < FIRST_NON_STRING;
        if is_string { self.field(string, STRING_LENGTH) } else { Some(0) }
    }

    /// The end of a string.
    pub fn name(&mut self, string: u64) -> Option<String> {
        let (length, mut units) = (self.string_length(string)?, Vec::new());
        self.read_string(string, length.saturating_sub(MAX_NAME)..length, |it| units.push(it))?;
        Some(String::from_utf16_lossy(&units))
    }

    /// Gives a part of it to `take`, in UTF-16.
    pub fn read_string(
        &mut self,
        string: u64,
        part: Range<u32>,
        mut take: impl FnMut(u16),
    ) -> Option<()> {
        self.spend(part.len())?;
        let mut pieces = Vec::from_iter((!part.is_empty()).then_some((string, part)));
        for _ in 0..MAX_PIECES {
            let Some((string, part)) = pieces.pop() else { return Some(()) };
            self.spend(OF_PIECE)?;
            let kind = self.kind(string).filter(|kind| *kind < FIRST_NON_STRING)?;
            let [first, second] = STRING_DATA.map(|offset| self.field::<u64>(string, offset));
            match kind & REPRESENTATION {
                SEQUENTIAL => {
                    let start = address(string, STRING_DATA[0].into())?;
                    self.read_characters((start, kind), part, &mut take)?;
                }
                EXTERNAL if kind & UNCACHED == 0 => {
                    self.read_characters((second?, kind), part, &mut take)?;
                }
                JOINED => {
                    let split = self.string_length(first?)?;
                    let rest = part.start.saturating_sub(split)..part.end.saturating_sub(split);
                    let halves = [(second?, rest), (first?, part.start..part.end.min(split))];
                    pieces.extend(halves.into_iter().filter(|(_, part)| !part.is_empty()));
                }
                SLICED => {
                    let skipped = u32::try_from(small(second?)?).ok()?;
                    let part = part.start.checked_add(skipped)?..part.end.checked_add(skipped)?;
                    pieces.push((first?, part));
                }
                THIN => pieces.push((first?, part)),
                _ => return None,
            }
        }
        None
    }

    fn read_characters(
        &mut self,
        (start, kind): (u64, u16),
        part: Range<u32>,
        take: &mut impl FnMut(u16),
    ) -> Option<()> {
        let width = if kind & ONE_BYTE == 0 { 2 } else { 1 };
        for first in part.clone().step_by(CHUNK as usize) {
            let from = start.checked_add(u64::from(first) * u64::from(width))?;
            let bytes =
                self.memory.bytes(from, ((part.end - first).min(CHUNK) * width) as usize)?;
            match width {
                1 => bytes.iter().for_each(|byte| take((*byte).into())),
                _ => bytes.as_chunks().0.iter().for_each(|pair| take(u16::from_le_bytes(*pair))),
            }
        }
        Some(())
    }
}

fn address(object: u64, offset: u64) -> Option<u64> {
    is_object(object).then(|| object - 1 + offset)
}

pub(super) fn small(word: u64) -> Option<i32> {
    (word as u32 == 0).then_some((word >> 32) as i32)
}

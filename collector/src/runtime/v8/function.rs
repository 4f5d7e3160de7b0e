//! A function's name, file and lines.

use std::sync::Arc;

use super::heap::{Heap, small};
use super::{Source, positions};
use crate::model::{ANONYMOUS, Line, Symbol};

const SHARED_DATA: u16 = 8;
/// In the flags of a `ScopeInfo`: the optional parts that it has.
const HAS_CLASS_VARIABLE: u32 = 1 << 10;
const HAS_NAME: u32 = 3 << 12;
const HAS_INFERRED_NAME: u32 = 1 << 14;
/// The names of this many variables, or more, are in a table of their own.
const MANY_VARIABLES: u16 = 75;
/// With only so many words before its variables, a `ScopeInfo` has its position after its names.
const SHORT_HEADER: u16 = 3;

pub(crate) struct Function {
    name: Arc<str>,
    file: Option<Arc<str>>,
    pub(super) first_line: Option<u32>,
    /// The offset in the bytecode at which each line starts, in order.
    lines: Box<[(u32, u32)]>,
    /// What the interpreter adds to such an offset.
    bias: u32,
}

impl Function {
    pub(super) fn read(shared: u64, source: &Source, heap: &mut Heap) -> Option<Self> {
        let fields = heap.fields();
        let name = heap.field(shared, fields.shared_name)?;
        let is_top_level = heap.field::<u32>(shared, heap.build.layout.shared_number)? == 0;
        let (name, start) = if is_top_level {
            (String::new(), Some(0))
        } else if heap.kind(name)? == fields.types.scope {
            read_scope(name, heap)?
        } else {
            (heap.name(name)?, None)
        };
        let table = bytecode_of(shared, heap)
            .and_then(|bytecode| heap.field(bytecode, fields.bytecode_positions))
            .and_then(|table| heap.bytes(table));
        let mut lines: Vec<_> = positions::decode(&table.unwrap_or_default(), fields.major)
            .filter_map(|(start, position)| Some((start, source.line_at(position.offset()?)?)))
            .collect();
        heap.check_allowance()?;
        lines.dedup_by_key(|(_, line)| *line);
        let first_line = start.and_then(|start| source.line_at(start));
        let name = match first_line {
            _ if !name.is_empty() => name,
            Some(line) => format!("{ANONYMOUS}:{line}"),
            None => ANONYMOUS.into(),
        };
        Some(Self {
            name: name.into(),
            file: source.name.clone(),
            first_line,
            lines: lines.into(),
            bias: u32::from(fields.bytecode_start).saturating_sub(1),
        })
    }

    #[cfg(test)]
    pub(super) fn named(name: &str) -> Self {
        Self { name: name.into(), file: None, first_line: None, lines: Box::default(), bias: 0 }
    }

    /// Roughly the bytes of memory that it holds.
    pub fn size(&self) -> usize {
        const OVERHEAD: usize = 200;
        let file = self.file.as_ref().map_or(0, |it| it.len());
        OVERHEAD + self.name.len() + file + size_of_val(&*self.lines)
    }

    /// `position` is as the interpreter has it. Without one, the function is being entered or left.
    pub fn symbol_at(&self, position: Option<u32>) -> Symbol {
        self.symbol(position.map_or(self.first_line, |it| self.line_at(it.checked_sub(self.bias)?)))
    }

    pub(super) fn line_at(&self, offset: u32) -> Option<u32> {
        positions::find(&self.lines, offset)
    }

    pub fn symbol(&self, line: Option<u32>) -> Symbol {
        let (function, file) = (Arc::clone(&self.name), self.file.clone());
        let outer = Line { function, file, line, ..Line::default() };
        Symbol { module: outer.file.clone(), outer, ..Symbol::default() }
    }
}

pub(super) fn bytecode_of(shared: u64, heap: &mut Heap) -> Option<u64> {
    let data = heap.field(shared, SHARED_DATA)?;
    bytecode_in(data, heap)
}

/// Of a `BytecodeArray`, or of baseline code or an `InterpreterData`, which lead to one.
pub(super) fn bytecode_in(mut data: u64, heap: &mut Heap) -> Option<u64> {
    let fields = heap.fields();
    for (kind, offset) in
        [(fields.types.code, fields.code_data), (fields.types.interpreter_data, 8)]
    {
        if heap.kind(data)? == kind {
            data = heap.field(data, offset)?;
        }
    }
    (heap.kind(data)? == fields.types.bytecode).then_some(data)
}

/// The function's name, or else the one that V8 has inferred, and its offset in the source.
fn read_scope(scope: u64, heap: &mut Heap) -> Option<(String, Option<u32>)> {
    let header = heap.fields().scope_variables;
    let word = |heap: &mut Heap, index: u32| {
        heap.field::<u64>(scope.wrapping_add(8 * u64::from(index)), 8)
    };
    let flags = (word(heap, 0)? >> if header == SHORT_HEADER { 32 } else { 0 }) as u32;
    let variables = u16::try_from(small(word(heap, 2)?)?).ok()?;
    let names = if variables < MANY_VARIABLES { variables } else { 1 };
    let mut next = [header, names, variables].map(u32::from).iter().sum();
    next += u32::from(flags & HAS_CLASS_VARIABLE != 0);
    let mut name = String::new();
    for (flag, words) in [(HAS_NAME, 2), (HAS_INFERRED_NAME, 1)] {
        if flags & flag != 0 {
            let string = word(heap, next)?;
            if name.is_empty() {
                name = heap.name(string)?;
            }
            next += words;
        }
    }
    let start = word(heap, if header == SHORT_HEADER { next } else { SHORT_HEADER.into() })?;
    Some((name, small(start).and_then(|it| it.try_into().ok())))
}

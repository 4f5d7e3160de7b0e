//! A compiled function, and what is inlined where in it.

use std::ops::Range;
use std::sync::Arc;

use super::function::{bytecode_in, bytecode_of};
use super::heap::{Heap, small};
use super::positions::{self, Position};
use super::{Function, Source, maglev};
use crate::model::Symbol;

/// The compilers inline some tens of calls.
const MAX_INLININGS: usize = 1024;
/// In a `DeoptimizationData`, from the index of the inlined calls on.
const EXITS_START: u32 = 1;
const EAGER_EXITS: u32 = 2;
const FIRST_EXIT: u32 = 4;
/// Of each exit: its number of entries, that which says where its call returns, and its bytes.
const EXIT_ENTRIES: u32 = 3;
const EXIT_RETURN: u32 = 2;
const EXIT_BYTES: u32 = 4;
/// Most functions are smaller, and are shared with others who count them.
const USUAL_FUNCTION_BYTES: usize = 512;

/// Reads the function of a `SharedFunctionInfo`.
pub(super) trait Functions:
    FnMut(u64, &mut Heap) -> Option<(Arc<Function>, Arc<Source>)>
{
}
impl<F: FnMut(u64, &mut Heap) -> Option<(Arc<Function>, Arc<Source>)>> Functions for F {}

pub(crate) struct Compiled {
    pub code: Range<u64>,
    outermost: Arc<Function>,
    /// Each holds from its offset on. `None` where it is not known.
    places: Vec<(u32, Option<Place>)>,
    /// Those of calls that `places` lack or may have wrong, by the offset that each returns to.
    calls: Vec<(u32, Place)>,
    inlinings: Vec<Inlining>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Place {
    line: Option<u32>,
    inlining: Option<u16>,
}

struct Inlining {
    function: Option<Arc<Function>>,
    call: Place,
}

impl Compiled {
    pub(super) fn read(
        (code, shared): (u64, u64),
        heap: &mut Heap,
        mut functions: impl Functions,
    ) -> Option<Self> {
        let (fields, layout) = (heap.fields(), heap.build.layout);
        let start: u64 = heap.field(code, layout.code_start)?;
        let end = start.checked_add(heap.field::<u32>(code, layout.code_size)?.into())?;
        let table = heap.field(code, fields.code_positions).and_then(|it| heap.bytes(it))?;
        let (outermost, source) = functions(shared, heap)?;
        let mut compiled = Self::empty(start..end, outermost);
        match bytecode_in(code, heap) {
            Some(bytecode) => compiled.read_baseline(bytecode, &table, heap)?,
            None => compiled.read_optimized((code, &table), source, heap, functions)?,
        }
        compiled.places.dedup_by_key(|(_, place)| *place);
        compiled.places.shrink_to_fit();
        compiled.calls.sort_unstable_by_key(|(offset, _)| *offset);
        Some(compiled)
    }

    fn empty(code: Range<u64>, outermost: Arc<Function>) -> Self {
        let (places, calls, inlinings) = Default::default();
        Self { code, outermost, places, calls, inlinings }
    }

    fn read_baseline(&mut self, bytecode: u64, table: &[u8], heap: &mut Heap) -> Option<()> {
        let bytecode = heap.bytes_from(bytecode, heap.fields().bytecode_start)?;
        let place = |offset| Place { line: self.outermost.line_at(offset), inlining: None };
        let starts = positions::of_baseline(table, &bytecode, &heap.build.bytecode_sizes);
        self.places = starts.into_iter().map(|(start, it)| (start, Some(place(it)))).collect();
        Some(())
    }

    fn read_optimized(
        &mut self,
        (code, table): (u64, &[u8]),
        source: Arc<Source>,
        heap: &mut Heap,
        mut functions: impl Functions,
    ) -> Option<()> {
        let fields = heap.fields();
        let data = heap.field(code, fields.code_data)?;
        let literals = heap.element(data, fields.indices.literals.into())?;
        let inlinings = heap.element(data, fields.indices.inlinings.into())?;
        let mut sources = Vec::new();
        let place = |position: Position, sources: &[Option<Arc<Source>>]| {
            let source = match position.inlining() {
                Some(number) => sources.get(usize::from(number)).and_then(Option::as_ref),
                None => Some(&source),
            };
            let line = source.zip(position.offset()).and_then(|(it, offset)| it.line_at(offset));
            Place { line, inlining: position.inlining() }
        };
        for entry in heap.bytes(inlinings)?.as_chunks::<16>().0.iter().take(MAX_INLININGS) {
            let [position, literal]: [u64; 2] = bytemuck::pod_read_unaligned(entry);
            let inlined = match literal as u32 {
                u32::MAX => Some((Arc::clone(&self.outermost), Arc::clone(&source))),
                index => heap.element(literals, index).and_then(|it| functions(it, heap)),
            };
            heap.check_allowance()?;
            let (function, source) = inlined.unzip();
            self.inlinings.push(Inlining { function, call: place(Position(position), &sources) });
            sources.push(source);
        }
        let decoded = positions::decode(table, fields.major);
        self.places = decoded.map(|(start, it)| (start, Some(place(it, &sources)))).collect();
        let layout = heap.build.layout;
        if heap.field::<u16>(code, layout.code_flags)? & 15 != layout.baseline_kind + 1 {
            self.read_exits(data, heap);
        } else if let Some(calls) = maglev::calls(&self.code, heap) {
            // In Node 22, a call from an inlined builtin has no position.
            let known = calls.into_iter().filter(|(_, position)| position.offset().is_some());
            self.calls = known.map(|(end, it)| (end, place(it, &sources))).collect();
        }
        Some(())
    }

    /// A call that is under way when its code is given up returns to an exit at the code's end.
    fn read_exits(&mut self, data: u64, heap: &mut Heap) -> Option<()> {
        let first = u32::from(heap.fields().indices.inlinings);
        let mut entry = |index| u32::try_from(small(heap.element(data, first + index)?)?).ok();
        let (start, eager) = (entry(EXITS_START)?, entry(EAGER_EXITS)?);
        self.places.retain(|(offset, _)| *offset < start);
        self.places.push((start, None));
        for number in eager..u16::MAX.into() {
            let end = entry(FIRST_EXIT + number * EXIT_ENTRIES + EXIT_RETURN)?;
            let place = positions::find(&self.places, end.saturating_sub(1)).flatten();
            self.calls.extend(place.map(|place| (start + number * EXIT_BYTES, place)));
        }
        Some(())
    }

    /// Roughly the bytes of memory that it holds.
    pub fn size(&self) -> usize {
        const OVERHEAD: usize = 200;
        let inlined = self.inlinings.iter().filter_map(|it| it.function.as_ref());
        let functions = inlined.chain([&self.outermost]).map(|it| it.size());
        let unusual: usize = functions.map(|it| it.saturating_sub(USUAL_FUNCTION_BYTES)).sum();
        let tables = size_of_val(&*self.places) + size_of_val(&*self.calls);
        OVERHEAD + tables + size_of_val(&*self.inlinings) + unusual
    }

    /// The position of a call is that of its last byte.
    fn place_at(&self, position: u32, is_call: bool) -> Option<Place> {
        match self.calls.binary_search_by_key(&(position + 1), |(end, _)| *end) {
            Ok(index) if is_call => Some(self.calls[index].1),
            _ => positions::find(&self.places, position).flatten(),
        }
    }

    /// Innermost first. `None` stands for functions that are not known.
    pub fn symbols_at(&self, position: Option<u32>, is_call: bool) -> Vec<Option<Symbol>> {
        let Some(mut place) = position.and_then(|it| self.place_at(it, is_call)) else {
            let may_be_inlined = is_call && !self.inlinings.is_empty();
            let line = self.outermost.first_line.filter(|_| !is_call && !self.places.is_empty());
            let unknown = may_be_inlined.then_some(None);
            return unknown.into_iter().chain([Some(self.outermost.symbol(line))]).collect();
        };
        let mut symbols = Vec::new();
        // A call is numbered after the one that it is in, so this ends.
        let mut outer = &self.inlinings[..];
        while let Some(number) = place.inlining.map(usize::from) {
            let Some(inlining) = outer.get(number) else {
                symbols.push(None);
                place.line = None;
                break;
            };
            symbols.push(inlining.function.as_ref().map(|it| it.symbol(place.line)));
            (place, outer) = (inlining.call, &outer[..number]);
        }
        symbols.push(Some(self.outermost.symbol(place.line)));
        symbols
    }
}

/// Whether the `Code` was compiled from this function.
pub(super) fn belongs_to(code: u64, shared: u64, heap: &mut Heap) -> Option<bool> {
    let (ours, its) = match bytecode_in(code, heap) {
        Some(bytecode) => (bytecode_of(shared, heap)?, bytecode),
        None => (shared, owner(code, heap)?),
    };
    Some(heap.after_move(ours)? == heap.after_move(its)?)
}

/// The `SharedFunctionInfo` of optimized code.
pub(super) fn owner(code: u64, heap: &mut Heap) -> Option<u64> {
    let fields = heap.fields();
    let data = heap.field(code, fields.code_data)?;
    let shared = heap.element(data, fields.indices.shared.into())?;
    let is_wrapped = heap.kind(shared)? != heap.build.layout.shared_type;
    if is_wrapped { heap.field(shared, 8) } else { Some(shared) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(calls: &[(&str, Option<u16>)], place: Option<u16>, position: u32) -> String {
        let at = |inlining| Place { line: None, inlining };
        let inlining = |(name, caller): &(&str, _)| Inlining {
            function: Some(Arc::new(Function::named(name))),
            call: at(*caller),
        };
        let compiled = Compiled {
            places: [(10, Some(at(place))), (90, None)].into(),
            inlinings: calls.iter().map(inlining).collect(),
            ..Compiled::empty(0..100, Arc::new(Function::named("outer")))
        };
        let name = |it: Option<Symbol>| it.map_or("?".into(), |it| it.outer.function.to_string());
        Vec::from_iter(compiled.symbols_at(Some(position), true).into_iter().map(name)).join(" ")
    }

    #[test]
    fn inlined_calls_lead_to_the_compiled_function() {
        assert_eq!(names(&[("a", None), ("b", None), ("c", Some(0))], Some(2), 50), "c a outer");
    }

    #[test]
    fn a_call_from_an_unknown_place_shows_no_caller() {
        assert_eq!(names(&[("a", None)], Some(0), 95), "? outer");
        assert_eq!(names(&[], None, 95), "outer");
    }

    #[test]
    fn a_damaged_table_ends() {
        assert_eq!(names(&[("a", Some(1)), ("b", Some(0))], Some(1), 50), "b a ? outer");
        assert_eq!(names(&[], Some(7), 50), "? outer");
    }
}

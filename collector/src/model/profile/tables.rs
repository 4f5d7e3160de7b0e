//! What entries refer to, each distinct value once.

use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::ops::Index;
use std::sync::Arc;

use crate::IndexSet;
use crate::model::{Language, Line, ModuleKind, RawAddress, Stack, Symbol, Task};

/// An index into a [`Table`] of `T`.
pub struct Id<T>(u32, PhantomData<fn() -> T>);

#[derive(Clone, Debug)]
pub struct Table<T>(IndexSet<T>);

/// Frames, innermost first.
pub type Chain = Box<[Id<Frame>]>;

#[derive(Clone, Debug, Default)]
pub struct Tables {
    pub tasks: Table<Task>,
    pub mappings: Table<Mapping>,
    pub symbols: Table<Symbol>,
    pub frames: Table<Frame>,
    pub chains: Table<Chain>,
}

/// Where a module lay, with enough about it to find its file again.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    pub path: Arc<str>,
    /// In hexadecimal.
    pub build_id: Option<Arc<str>>,
    pub kind: ModuleKind,
    /// For the kernel: a symbol and its address in that boot, which undoes KASLR.
    pub reference: Option<(Arc<str>, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FrameKind {
    /// Machine code in user space.
    Native,
    /// Kernel, hypervisor or guest-kernel code.
    Kernel,
    /// A function of an interpreted language, or a gap among those. It has no address, and is run
    /// by the next native frame outward, its host.
    Script(Language),
    /// It stands for callers that are not known: `[skid]` or `[unknown callers]`.
    Gap,
}

impl FrameKind {
    pub(crate) fn is_script(self) -> bool {
        matches!(self, Self::Script(_))
    }

    /// For a frame from a file, where only its name and its address 0 mark a gap.
    pub(crate) fn of_stored(is_kernel: bool, address: u64, function: &str) -> Self {
        match (address, function) {
            _ if is_kernel => Self::Kernel,
            (0, Frame::SKID | Frame::UNKNOWN_CALLERS) => Self::Gap,
            _ => Self::Native,
        }
    }
}

/// A physical frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub kind: FrameKind,
    pub address: RawAddress,
    pub mapping: Option<Id<Mapping>>,
    pub symbol: Id<Symbol>,
    /// The chain lacked it, and the code shows that it was there.
    pub inferred: bool,
}

impl Frame {
    /// The name of the frame that stands for callers that cannot be established.
    pub const SKID: &str = "[skid]";
    /// The name of the frame that stands for callers that a walk of the stack missed.
    pub(crate) const UNKNOWN_CALLERS: &str = "[unknown callers]";
    /// What marks an inferred frame where a format has only names.
    pub(crate) const INFERRED: &str = "[inferred]";

    /// A frame of which only the name is known.
    pub fn named(symbol: Id<Symbol>) -> Self {
        let address = RawAddress::Instruction(0);
        Self { kind: FrameKind::Native, address, mapping: None, symbol, inferred: false }
    }

    pub(crate) fn gap(symbol: Id<Symbol>) -> Self {
        Self { kind: FrameKind::Gap, ..Self::named(symbol) }
    }

    /// An address inside the call or the interrupted instruction.
    pub fn lookup(&self) -> u64 {
        self.address.lookup()
    }
}

pub(in crate::model) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl Mapping {
    pub fn build_id_bytes(&self) -> Option<Vec<u8>> {
        let byte = |digits: &[u8]| u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
        self.build_id.as_deref()?.as_bytes().chunks(2).map(byte).collect()
    }

    /// A file that is not named as libraries are.
    pub fn is_program(&self) -> bool {
        self.kind == ModuleKind::File && !self.file_name().contains(".so")
    }

    pub fn file_name(&self) -> &str {
        file_name(&self.path)
    }

    pub fn file_offset(&self, address: u64) -> u64 {
        address.wrapping_sub(self.start).wrapping_add(self.offset)
    }
}

impl Tables {
    /// Leaf first.
    pub fn frames_of(&self, stack: Stack) -> impl DoubleEndedIterator<Item = Id<Frame>> + Clone {
        std::iter::once(stack.leaf).chain(self.chains[stack.callers].iter().copied())
    }

    /// The frame of the sample IP. Script frames that it runs come before it.
    pub(crate) fn sampled_frame(&self, stack: Stack) -> Id<Frame> {
        self.frames_of(stack).find(|id| !self.frames[*id].kind.is_script()).unwrap_or(stack.leaf)
    }

    /// `None` for no frames.
    pub fn intern_stack(&mut self, leaf_first: &[Id<Frame>]) -> Option<Stack> {
        let (&leaf, callers) = leaf_first.split_first()?;
        Some(Stack { leaf, callers: self.chains.intern(callers.into()) })
    }

    pub fn intern_name(&mut self, function: &str, unknown: Option<&str>) -> Id<Symbol> {
        let outer = Line { function: function.into(), ..Line::default() };
        self.symbols.intern(Symbol { outer, unknown: unknown.map(Arc::from), ..Symbol::default() })
    }

    /// The path of the frame's module, or a name in brackets.
    pub fn module(&self, frame: &Frame) -> Option<&Arc<str>> {
        let mapped = frame.mapping.map(|mapping| &self.mappings[mapping].path);
        self.symbols[frame.symbol].module.as_ref().or(mapped)
    }

    pub(super) fn approximate_size(&self) -> usize {
        // Strings are often shared, so this errs on the high side.
        let line = |line: &Line| line.function.len() + line.file.as_deref().map_or(0, str::len);
        let symbol = |symbol: &Symbol| {
            line(&symbol.outer)
                + size_of_val(&*symbol.inlined)
                + symbol.inlined.iter().map(line).sum::<usize>()
        };
        self.tasks.size(|task| task.comm.len())
            + self.mappings.size(|mapping| mapping.path.len())
            + self.symbols.size(symbol)
            + self.frames.0.capacity() * slot_size::<Frame>()
            + self.chains.size(|chain| size_of_val(&**chain))
    }
}

/// An element of an indexed hash table, with its hash and its index.
pub(super) const fn slot_size<T>() -> usize {
    size_of::<T>() + 18
}

impl<T: Hash + Eq> Table<T> {
    pub fn intern(&mut self, value: T) -> Id<T> {
        Id(self.0.insert_full(value).0 as u32, PhantomData)
    }

    pub(crate) fn find(&self, value: &T) -> Option<Id<T>> {
        self.0.get_index_of(value).map(|index| Id(index as u32, PhantomData))
    }
}

impl<T> Table<T> {
    pub fn iter(&self) -> impl Iterator<Item = (Id<T>, &T)> {
        (0..).map(|index| Id(index, PhantomData)).zip(&self.0)
    }

    pub(crate) fn get(&self, index: usize) -> Option<&T> {
        self.0.get_index(index)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    fn size(&self, on_heap: impl Fn(&T) -> usize) -> usize {
        const ALLOCATION: usize = 24;
        let heap: usize = self.0.iter().map(|value| on_heap(value) + ALLOCATION).sum();
        self.0.capacity() * slot_size::<T>() + heap
    }
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(IndexSet::default())
    }
}

impl<T> Index<Id<T>> for Table<T> {
    type Output = T;

    fn index(&self, id: Id<T>) -> &T {
        &self.0[id.index()]
    }
}

impl<T> Id<T> {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

// Derived, these would ask the same of `T`.
impl<T> Copy for Id<T> {}

impl<T> Clone for Id<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Eq for Id<T> {}

impl<T> PartialEq for Id<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Hash for Id<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl<T> std::fmt::Debug for Id<T> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "#{}", self.0)
    }
}

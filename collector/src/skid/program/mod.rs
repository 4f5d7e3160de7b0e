//! What the machine code of a recording's modules says: functions, calls, flow graphs and frame
//! sizes. Each function is decoded when it is first needed.

mod calls;
mod entry;
mod flow;
mod frames;
mod frequency;
mod image;
mod linker;
mod reach;
mod scan;
mod unsampled;

use std::ops::Range;
use std::rc::Rc;

pub use calls::{CallSite, CallSiteId, CallTarget, Callee};
pub use entry::{ChainEntry, CodeBefore, FramePointer};
pub use flow::{FlowGraph, Point};

use self::calls::{Pointer, PointerId};
use self::image::Image;
use self::linker::Linker;
use self::reach::{IncomingCalls, ReachableTargets};
use self::unsampled::{MAX_SEARCHED_BYTES, UnsampledCallers};
use crate::HashMap;
use crate::arch::{self, Control, FrameState, Instruction, InstructionSet};
use crate::elf::Row;
use crate::model::{Address, MappingId};
use crate::process::Recording;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FunctionId(u32);

impl FunctionId {
    pub fn index(self) -> u32 {
        self.0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ImageId(u32);

/// A position in a module's code, which is the same in every process that maps it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub function: FunctionId,
    /// In the module's file. For a return address, the last byte of the call.
    pub offset: u64,
}

/// A function, a `.cold` part, a PLT stub, or one address of which nothing is known.
struct Function {
    image: Option<ImageId>,
    /// Empty when unknown.
    bounds: Range<u64>,
    /// The function that it is a `.cold` part of, or else itself.
    owner: FunctionId,
    cold_parts: Vec<FunctionId>,
    is_stub: bool,
    is_thunk: bool,
    is_scanned: bool,
    has_code: bool,
    is_seen_calling: bool,
    /// The number of its return instructions.
    returns: u32,
    /// Its calls and tail calls, those of its `.cold` parts included.
    sites: Vec<CallSiteId>,
    /// The tail calls among them.
    jumps: Vec<CallSiteId>,

    /// The direct calls and jumps to it that have been read so far.
    users: Vec<CallSiteId>,
    /// The pointers that are known to lead to it.
    pointers: Vec<PointerId>,
    /// Samples by the offset of their instruction.
    hits: Vec<(u64, f32)>,
    rows: Option<Box<[Row]>>,
    flow: Option<Rc<FlowGraph>>,
    incoming_calls: Option<Rc<IncomingCalls>>,
}

/// All that has been read and learned about the code so far.
pub struct Program<'a> {
    recording: &'a Recording,
    images: Vec<Image>,
    image_of_module: HashMap<u32, ImageId>,
    functions: Vec<Function>,
    /// By the offset of a function's start, and of each branch target.
    entries: HashMap<(Option<ImageId>, u64), FunctionId>,
    /// The part that holds each offset that has been asked about.
    places: HashMap<(Option<ImageId>, u64), FunctionId>,
    /// By the file offset of an address, and whether it is a return address.
    chain_entries: HashMap<(ImageId, u64, bool), ChainEntry>,
    sites: Vec<CallSite>,
    /// By the image and offset of the last byte of the call.
    calls: HashMap<(ImageId, u64), CallSiteId>,
    pointers: Vec<Pointer>,
    reachable: HashMap<Callee, Rc<ReachableTargets>>,
    /// The chains have been learned from, so block frequencies are meaningful.
    has_learned: bool,
    linker: Linker,
    keeps_frame_pointers: HashMap<ImageId, bool>,
    /// Instructions that may still be decoded.
    budget: usize,
    unsampled_callers: HashMap<FunctionId, UnsampledCallers>,
    /// Bytes that may still be searched for calls.
    search_budget: usize,
}

/// These bound the work that huge or hostile binaries can cause.
const MAX_DECODED: usize = 12 << 20;
const MAX_SITES: usize = 1 << 20;
const MAX_FUNCTION: u64 = 1 << 20;
/// A function of at most this many bytes is decoded even if it has no samples.
const MAX_SHORT_FUNCTION: u64 = 64;

impl<'a> Program<'a> {
    pub fn new(recording: &'a Recording) -> Self {
        Self {
            recording,
            images: Vec::new(),
            image_of_module: HashMap::default(),
            functions: Vec::new(),
            entries: HashMap::default(),
            places: HashMap::default(),
            chain_entries: HashMap::default(),
            sites: Vec::new(),
            calls: HashMap::default(),
            pointers: Vec::new(),
            reachable: HashMap::default(),
            has_learned: false,
            linker: Linker::default(),
            keeps_frame_pointers: HashMap::default(),
            budget: MAX_DECODED,
            unsampled_callers: HashMap::default(),
            search_budget: MAX_SEARCHED_BYTES,
        }
    }

    /// The function and file offset of an address. This decodes the function, to find out whether
    /// it is another's `.cold` part.
    pub fn place(&mut self, address: Address) -> Place {
        let image = address.mapping.map(|mapping| self.image_of(mapping));
        let mapping = address.mapping.map(|mapping| self.recording.mapping(mapping));
        let offset = mapping.map_or(address.lookup(), |it| it.file_offset(address.lookup()));
        let part = self.places.get(&(image, offset)).copied().unwrap_or_else(|| {
            let part = self.part_at(image, offset);
            self.scan(part);
            self.places.insert((image, offset), part);
            part
        });
        Place { function: self.function(part).owner, offset }
    }

    pub fn recording(&self) -> &'a Recording {
        self.recording
    }

    /// `None` if we cannot read the code of the recording's architecture.
    pub fn instruction_set(&self) -> Option<&'static dyn InstructionSet> {
        arch::of(self.recording.architecture)
    }

    pub fn image_of(&mut self, mapping: MappingId) -> ImageId {
        let module = &self.recording.mapping(mapping).module;
        *self.image_of_module.entry(module.id()).or_insert_with(|| {
            self.images.push(Image::new(module, self.recording.architecture));
            ImageId(self.images.len() as u32 - 1)
        })
    }

    pub fn image_holding(&self, function: FunctionId) -> Option<ImageId> {
        self.function(function).image
    }

    pub fn has_bounds(&self, function: FunctionId) -> bool {
        !self.function(function).bounds.is_empty()
    }

    pub fn start_of(&self, function: FunctionId) -> u64 {
        self.function(function).bounds.start
    }

    pub fn has_samples(&self, function: FunctionId) -> bool {
        !self.function(function).hits.is_empty()
    }

    /// Whether it has samples, or is so short that decoding it is cheap.
    pub fn is_worth_reading(&self, function: FunctionId) -> bool {
        self.has_samples(function) || (1..=MAX_SHORT_FUNCTION).contains(&self.size_of(function))
    }

    fn size_of(&self, function: FunctionId) -> u64 {
        let bounds = &self.function(function).bounds;
        bounds.end - bounds.start
    }

    pub fn has_code(&self, function: FunctionId) -> bool {
        self.function(function).has_code
    }

    /// Whether the two count as one function for a verdict. All PLT stubs of a module do.
    pub fn are_one(&self, first: FunctionId, second: FunctionId) -> bool {
        let (one, other) = (self.function(first), self.function(second));
        first == second || (one.is_stub && other.is_stub && one.image == other.image)
    }

    pub fn instruction_at(&mut self, address: Address) -> Option<Instruction> {
        let mapping = address.mapping?;
        let image = self.image_of(mapping);
        let offset = self.recording.mapping(mapping).file_offset(address.value());
        self.image(image).instruction_at(offset)
    }

    fn function(&self, id: FunctionId) -> &Function {
        &self.functions[id.0 as usize]
    }

    fn function_mut(&mut self, id: FunctionId) -> &mut Function {
        &mut self.functions[id.0 as usize]
    }

    fn image(&self, id: ImageId) -> &Image {
        &self.images[id.0 as usize]
    }

    /// The function or `.cold` part that holds `offset`. This does not decode it.
    fn part_at(&mut self, image: Option<ImageId>, offset: u64) -> FunctionId {
        if let Some(known) = self.entries.get(&(image, offset)) {
            return *known;
        }
        let source = image.map(|image| &self.images[image.0 as usize]);
        let stub = source.and_then(|source| source.stub_at(offset));
        let bounds = stub.clone().or_else(|| source?.function_at(offset)).unwrap_or(offset..offset);
        *self.entries.entry((image, bounds.start)).or_insert_with(|| {
            let id = FunctionId(self.functions.len() as u32);
            self.functions.push(Function {
                image,
                is_stub: stub.is_some(),
                is_thunk: source.is_some_and(|source| source.is_thunk(&bounds)),
                bounds,
                owner: id,
                cold_parts: Vec::new(),
                is_scanned: false,
                has_code: false,
                is_seen_calling: false,
                returns: 0,
                sites: Vec::new(),
                jumps: Vec::new(),

                users: Vec::new(),
                pointers: Vec::new(),
                hits: Vec::new(),
                rows: None,
                flow: None,
                incoming_calls: None,
            });
            id
        })
    }

    /// Like [`Self::part_at`], but cached by `offset`, since many branches have the same target.
    fn target_at(&mut self, image: ImageId, offset: u64) -> FunctionId {
        let part = self.part_at(Some(image), offset);
        self.entries.insert((Some(image), offset), part);
        part
    }

    /// Empty if the code is not available, or if a bound has been reached.
    fn decode(&mut self, part: FunctionId) -> Vec<Instruction> {
        let Function { image, bounds, is_stub, .. } = self.function(part);
        let size = bounds.end - bounds.start;
        let may_read = size <= MAX_FUNCTION && self.budget > 0 && self.sites.len() < MAX_SITES;
        let Some(image) = image.filter(|_| may_read) else {
            return Vec::new();
        };
        let mut code = self.image(image).decode(bounds.clone());
        // What follows a stub's first jump runs only once, for lazy binding.
        let jump = code.iter().position(|one| matches!(one.control, Control::Jump(_)));
        code.truncate(jump.filter(|_| *is_stub).map_or(usize::MAX, |jump| jump + 1));
        self.budget = self.budget.saturating_sub(code.len());
        code
    }
}

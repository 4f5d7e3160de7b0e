//! A function's blocks, and for each the chance of having come from each of the others.

use std::rc::Rc;

use super::frames::Tracker;
use super::{FrameState, FunctionId, Program, SiteId, heat};
use crate::HashMap;
use crate::binary::x86::{Control, Destination, Instruction, WORD};

/// An instruction, by its block and the number of instructions before it there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Point {
    pub block: u32,
    pub step: u32,
}

/// A run of instructions that ends at a call or a jump. The entry, the exit, each tail call and
/// the choice of a switch are blocks with no instructions.
#[derive(Clone, Default)]
pub struct Block {
    first: u32,
    pub length: u32,
    /// The call that runs after its instructions.
    pub site: Option<SiteId>,
    /// How often it runs, in samples for each instruction.
    pub heat: f32,
    first_source: u32,
}

pub struct Flow {
    pub blocks: Vec<Block>,
    /// The offsets of its instructions, in order, each with the frame before it runs.
    instructions: Vec<(u64, u32, FrameState)>,
    sources: Vec<(u32, f32)>,
    tail_blocks: HashMap<SiteId, u32>,
}

impl Flow {
    pub const ENTRY: u32 = 0;
    pub const EXIT: u32 = 1;
    const SWITCH: u32 = 2;

    fn index_at(&self, offset: u64) -> Option<usize> {
        self.instructions.partition_point(|(start, ..)| *start <= offset).checked_sub(1)
    }

    /// The instruction that holds `offset`.
    pub fn point_at(&self, offset: u64) -> Option<Point> {
        let index = self.index_at(offset)?;
        let block = self.instructions[index].1;
        Some(Point { block, step: index as u32 - self.blocks[block as usize].first })
    }

    pub(super) fn frame_at(&self, offset: u64) -> Option<FrameState> {
        Some(self.instructions[self.index_at(offset)?].2)
    }

    pub fn block_of(&self, id: SiteId, site: &super::Site) -> Option<u32> {
        if site.is_tail {
            self.tail_blocks.get(&id).copied()
        } else {
            Some(self.point_at(site.place.offset)?.block)
        }
    }

    /// The blocks that run just before `block`, with the chance of each.
    pub fn sources(&self, block: u32) -> &[(u32, f32)] {
        let next = self.blocks.get(block as usize + 1);
        let end = next.map_or(self.sources.len(), |next| next.first_source as usize);
        &self.sources[self.blocks[block as usize].first_source as usize..end]
    }
}

struct Builder {
    code: Vec<Instruction>,
    flow: Flow,
    /// From and to, sorted once they are all there.
    edges: Vec<(u32, u32)>,
}

impl Builder {
    fn new(code: Vec<Instruction>, entry: u64) -> Self {
        let mut starts_block = vec![false; code.len() + 1];
        let index_of = |offset| code.binary_search_by_key(&offset, |found| found.address).ok();
        starts_block[0] = true;
        starts_block[index_of(entry).unwrap_or(0)] = true;
        for (index, instruction) in code.iter().enumerate() {
            let next = code.get(index + 1);
            let is_gap = next.is_some_and(|next| next.address != instruction.end());
            let leaves_padding =
                instruction.is_padding && next.is_some_and(|next| !next.is_padding);
            starts_block[index + 1] |=
                instruction.control != Control::Next || is_gap || leaves_padding;
            if let Control::Jump(Destination::Direct(target)) | Control::Branch(target) =
                instruction.control
                && let Some(target) = index_of(target)
            {
                starts_block[target] = true;
            }
        }
        let mut blocks = vec![Block::default(); Flow::SWITCH as usize + 1];
        let mut instructions = Vec::with_capacity(code.len());
        for (index, instruction) in code.iter().enumerate() {
            if starts_block[index] {
                blocks.push(Block { first: index as u32, ..Block::default() });
            }
            let last = blocks.len() - 1;
            blocks[last].length += 1;
            instructions.push((instruction.address, last as u32, FrameState::default()));
        }
        let flow =
            Flow { blocks, instructions, sources: Vec::new(), tail_blocks: HashMap::default() };
        Self { code, flow, edges: Vec::new() }
    }

    fn block_at(&self, offset: u64) -> Option<u32> {
        let (start, block, _) = self.flow.instructions[self.flow.index_at(offset)?];
        (start == offset).then_some(block)
    }

    fn code_of(&self, block: u32) -> &[Instruction] {
        let block = &self.flow.blocks[block as usize];
        &self.code[block.first as usize..][..block.length as usize]
    }

    /// `sites` are by the offset of their last byte.
    fn connect(&mut self, entry: u64, sites: &HashMap<u64, SiteId>) {
        self.edges.extend(self.block_at(entry).map(|first| (Flow::ENTRY, first)));
        let real = Flow::SWITCH + 1..self.flow.blocks.len() as u32;
        for block in real.clone() {
            let Some(&last) = self.code_of(block).last() else { continue };
            let site = sites.get(&last.end().wrapping_sub(1)).copied();
            let next = self.block_at(last.end());
            let destinations = match last.control {
                Control::Next => [next, None],
                Control::Call(_) => {
                    self.flow.blocks[block as usize].site = site;
                    [next, None]
                }
                Control::Branch(target) => {
                    [next, self.block_at(target).or_else(|| self.tail(site))]
                }
                Control::Jump(Destination::Direct(target)) => {
                    [self.block_at(target).or_else(|| self.tail(site)), None]
                }
                Control::Jump(Destination::Slot(_)) => [self.tail(site), None],
                Control::Jump(Destination::Computed) => [self.tail(site), Some(Flow::SWITCH)],
                Control::Return => [Some(Flow::EXIT), None],
                Control::Stop => [None, None],
            };
            self.edges.extend(destinations.into_iter().flatten().map(|to| (block, to)));
        }
        self.connect_cases(real);
        self.edges.sort_unstable();
        self.edges.dedup();
    }

    fn tail(&mut self, site: Option<SiteId>) -> Option<u32> {
        let block = self.flow.blocks.len() as u32;
        self.flow.tail_blocks.insert(site?, block);
        self.flow.blocks.push(Block { site, ..Block::default() });
        self.edges.push((block, Flow::EXIT));
        Some(block)
    }

    /// Jump tables are not read: a block that nothing names is taken for a case of a switch.
    fn connect_cases(&mut self, real: std::ops::Range<u32>) {
        let mut is_named = vec![false; self.flow.blocks.len()];
        self.edges.iter().for_each(|&(_, to)| is_named[to as usize] = true);
        let is_filler: Vec<bool> = (0..self.flow.blocks.len() as u32)
            .map(|block| {
                let code = self.code_of(block);
                !is_named[block as usize]
                    && !code.is_empty()
                    && code.iter().all(|one| one.is_padding)
            })
            .collect();
        self.edges.retain(|&(from, _)| !is_filler[from as usize]);
        is_named.fill(false);
        self.edges.iter().for_each(|&(_, to)| is_named[to as usize] = true);
        let before = self.edges.len();
        if is_named[Flow::SWITCH as usize] {
            let cases =
                real.filter(|&block| !is_named[block as usize] && !is_filler[block as usize]);
            self.edges.extend(cases.map(|case| (Flow::SWITCH, case)));
        }
        if self.edges.len() == before {
            self.edges.retain(|&(_, to)| to != Flow::SWITCH);
        }
    }

    fn track_frames(&mut self) {
        let mut on_entry: Vec<Option<Tracker>> = vec![None; self.flow.blocks.len()];
        // A call may not return, and a computed jump may be a tail call: what follows one is
        // visited last, so that a surer path there comes first.
        let mut pending = std::collections::VecDeque::from([(Flow::ENTRY, Tracker::ENTRY)]);
        while let Some((block, arriving)) = pending.pop_front() {
            let mut tracker = match &mut on_entry[block as usize] {
                Some(known) => match known.meet(arriving) {
                    true => continue,
                    false => *known,
                },
                unseen => *unseen.insert(arriving),
            };
            let Block { first, length, site, .. } = self.flow.blocks[block as usize];
            for index in first as usize..(first + length) as usize {
                self.flow.instructions[index].2 = tracker.state();
                tracker = tracker.after(self.code[index].stack);
            }
            let from = self.edges.partition_point(|&(from, _)| from < block);
            for &(_, to) in self.edges[from..].iter().take_while(|(from, _)| *from == block) {
                if site.is_some() || (to == Flow::SWITCH && tracker.state().size == Some(WORD)) {
                    pending.push_back((to, tracker));
                } else {
                    pending.push_front((to, tracker));
                }
            }
        }
    }

    fn finish(mut self, evidence: &[heat::Evidence]) -> Flow {
        let (heat, traffic) = heat::spread(evidence, &self.edges);
        let mut arrivals: Vec<_> =
            self.edges.iter().zip(traffic).map(|(&(from, to), runs)| (to, from, runs)).collect();
        arrivals.sort_unstable_by_key(|&(to, from, _)| (to, from));
        let mut rest = &arrivals[..];
        for (index, block) in self.flow.blocks.iter_mut().enumerate() {
            let count = rest.iter().take_while(|(to, ..)| *to == index as u32).count();
            let here;
            (here, rest) = rest.split_at(count);
            let total = here.iter().map(|(.., runs)| runs).sum::<f32>().max(f32::MIN_POSITIVE);
            block.heat = heat[index];
            block.first_source = self.flow.sources.len() as u32;
            self.flow.sources.extend(here.iter().map(|&(_, from, runs)| (from, runs / total)));
        }
        self.flow
    }
}

impl Program<'_> {
    /// Notes samples at an instruction, which tell hot paths from cold ones.
    pub fn add_hits(&mut self, place: super::Place, samples: f32) {
        self.function_mut(place.function).hits.push((place.offset, samples));
    }

    /// About how often a call is made, in samples for each instruction. 0 where there is no code.
    pub fn heat_of(&mut self, id: SiteId) -> f32 {
        let site = self.site(id);
        let heat = |flow: Rc<Flow>| Some(flow.blocks[flow.block_of(id, &site)? as usize].heat);
        self.flow(site.place.function).and_then(heat).unwrap_or(0.0)
    }

    /// About how often a call is made in one run of its function.
    pub fn runs_per_call(&mut self, id: SiteId) -> f32 {
        let Some(flow) = self.flow(self.site(id).place.function) else { return 1.0 };
        self.heat_of(id) / flow.blocks[Flow::ENTRY as usize].heat
    }

    /// `None` where there is no code to read.
    pub fn flow(&mut self, id: FunctionId) -> Option<Rc<Flow>> {
        self.scan(id);
        if self.function(id).flow.is_none() && self.has_code(id) {
            let flow = self.build_flow(id);
            self.function_mut(id).has_code = flow.is_some();
            self.function_mut(id).flow = flow.map(Rc::new);
        }
        self.function(id).flow.clone()
    }

    fn build_flow(&mut self, id: FunctionId) -> Option<Flow> {
        let mut code = self.decode(id);
        let entry = code.first()?.address;
        for part in self.function(id).cold_parts.clone() {
            code.extend(self.decode(part));
        }
        code.sort_by_key(|instruction| instruction.address);
        let mut sites = self.sites_in(id);
        sites.retain(|&site| !self.site(site).is_tail || self.can_leave(site));
        let mut builder = Builder::new(code, entry);
        builder.connect(entry, &sites.iter().map(|&id| (self.site(id).place.offset, id)).collect());
        builder.track_frames();

        let observe = |block: &Block| {
            let call = block.site.map(|site| self.site(site)).filter(|site| !site.is_tail);
            heat::Evidence::new(block.length, call.map(|site| site.samples))
        };
        let mut evidence: Vec<_> = builder.flow.blocks.iter().map(observe).collect();
        for &(offset, samples) in &self.function(id).hits {
            if let Some(point) = builder.flow.point_at(offset) {
                evidence[point.block as usize].samples += samples;
            }
        }
        Some(builder.finish(&evidence))
    }
}

//! Step 1: finds which events are precise, and estimates the mean length of their skid.

use super::program::{Point, Program};
use super::tuning::{
    LONGEST_SKID, MINIMAL_SKID, OUT_OF_REACH_BASE, OUT_OF_REACH_GROWTH, OUTLIER_SKID, PRIOR_ENDS,
    PRIOR_STEPS, SHORT_SKID, SHORTEST_SKID, SKID_WINDOW, TIGHT_LOOP_ALLOWANCE, TIGHT_LOOP_SHARE,
    UNBOUNDED_SKID, UNCERTAIN_SKID, WINDOW_AHEAD_PER_BEHIND,
};
use crate::arch::{Control, LONGEST_INSTRUCTION};
use crate::model::{Address, Architecture, ChainMethod, Sample};
use crate::process::Recording;
use crate::{HashMap, IndexMap};

/// For each event, whether its sample IPs were recorded earlier than its chains.
pub fn precise_events(recording: &Recording) -> Vec<bool> {
    let mut precise = vec![false; recording.events.len()];
    for sample in recording.samples.keys() {
        let index = usize::from(sample.event);
        let Some(event) = recording.events.get(index).filter(|event| !event.is_clock()) else {
            continue;
        };
        // PowerPC latches the sample IP whether or not it is asked to.
        let may_be = event.precise_level > 0 || recording.architecture == Architecture::PowerPc;
        let differs =
            |top: Address| top.kernel == sample.ip.kernel && top.value() != sample.ip.value();
        precise[index] |= sample.exact || (may_be && sample.top.is_some_and(differs));
    }
    precise
}

/// Whether the chain's top frame is the interrupt's own, and not a copy of the sample IP.
pub fn shows_interrupt(sample: &Sample) -> bool {
    match sample.method {
        ChainMethod::FramePointers | ChainMethod::LinkRegister | ChainMethod::Whole => true,
        ChainMethod::MixedMoments | ChainMethod::RecordRegisters => {
            sample.top.is_some_and(|top| top.kernel)
        }
        ChainMethod::IpOnTop => false,
    }
}

/// The mean skid of a precise event, in instructions. `None` if it is too long to estimate.
pub fn mean_skid(recording: &Recording, event: u16) -> Option<f32> {
    let program = &mut Program::new(recording);
    let skid = Skid::estimate(recording, event, program).refine(recording, event, program);
    (!skid.is_unbounded()).then_some(1.0 + skid.0)
}

/// Where the interrupts of one basic block's samples came, relative to their sample IPs.
#[derive(Default)]
struct InterruptCounts {
    /// The number of instructions after a sample IP at which the interrupt could have come.
    steps: f64,
    /// How often it came at one of them.
    after: f64,
    /// How many of those are expected by accident, going by how often it came before the sample IP.
    before: f64,
}

impl InterruptCounts {
    /// `distance` is in instructions from the sample IP to the interrupt, and 0 in another block.
    fn add(&mut self, distance: i64, ahead: u32, behind: u32, samples: f64) {
        let is_after = (1..=i64::from(ahead)).contains(&distance);
        self.steps += samples * if is_after { distance as f64 } else { ahead.into() };
        if is_after {
            self.after += samples;
        } else if (1..=i64::from(behind)).contains(&-distance) {
            self.before += samples * f64::from(ahead) / f64::from(behind);
        }
    }
}

/// The mean number of instructions between record and interrupt, beyond the first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Skid(f32);

impl Skid {
    /// For the rare late interrupt of an event whose skid is mostly one instruction.
    pub const OUTLIER: Self = Self(OUTLIER_SKID);

    /// A first estimate, which needs no flow graphs.
    ///
    /// The model is that the interrupt has the same chance of coming after each instruction. That
    /// chance is then the share of samples whose interrupt is one instruction after the sample IP.
    /// In a loop that also happens by accident, but as often as one instruction before it, so those
    /// are subtracted.
    pub fn estimate(recording: &Recording, event: u16, program: &mut Program) -> Self {
        let mut lengths = HashMap::<Address, Option<u64>>::default();
        let mut length_unless_branch = |address| {
            *lengths.entry(address).or_insert_with(|| {
                let instruction = program.instruction_at(address)?;
                (instruction.control == Control::Next).then_some(instruction.length.into())
            })
        };
        let (mut all, mut after, mut before) = (0.0_f64, 0.0_f64, 0.0_f64);
        for (sample, weight) in &recording.samples {
            let is_usable =
                |top: &Address| sample.event == event && top.value() != sample.ip.value();
            let Some(top) = sample.top.filter(is_usable) else { continue };
            let Some(length) = length_unless_branch(sample.ip) else { continue };
            let (samples, back) =
                (weight.samples as f64, sample.ip.value().wrapping_sub(top.value()));
            all += samples;
            if top.value().wrapping_sub(sample.ip.value()) == length {
                after += samples;
            } else if back <= LONGEST_INSTRUCTION as u64 && length_unless_branch(top) == Some(back)
            {
                before += samples;
            }
        }
        Self::from_share(after - before - before.sqrt(), all)
    }

    /// A better estimate for longer skids, which seldom end at the very next instruction. It counts
    /// the interrupts further on in the sample IP's basic block, whose instructions all run equally
    /// often.
    pub fn refine(self, recording: &Recording, event: u16, program: &mut Program) -> Self {
        if self.is_minimal() {
            return self;
        }
        let (mut blocks, mut all_blocks) =
            (IndexMap::<_, InterruptCounts>::default(), InterruptCounts::default());
        for (sample, weight) in &recording.samples {
            let is_usable = |top: &Address| sample.event == event && *top != sample.ip;
            let Some(top) = sample.top.filter(is_usable) else { continue };
            let (ip, top) = (program.place(sample.ip), program.place(top));
            let Some(flow) = program.flow(ip.function) else { continue };
            let Some(from) = flow.point_at(ip.offset) else { continue };
            let in_block = |to: &Point| top.function == ip.function && to.block == from.block;
            let to = flow.point_at(top.offset).filter(in_block);
            let distance = to.map_or(0, |to| i64::from(to.step) - i64::from(from.step));
            let ahead = (flow.blocks[from.block as usize].length - 1 - from.step).min(SKID_WINDOW);
            let (behind, samples) = (from.step.min(SKID_WINDOW), weight.samples as f64);
            all_blocks.add(distance, ahead, 0, samples);
            // A short window behind cannot measure the accidents in a long window ahead.
            let window = blocks.entry((ip.function, from.block)).or_default();
            window.add(distance, ahead.min(WINDOW_AHEAD_PER_BEHIND * behind), behind, samples);
        }
        let (mut steps, mut ends, mut variance) = (0.0, 0.0, 0.0);
        for window in blocks.values() {
            // Tight loops have many accidents, so they get less weight.
            let accidents = window.after.min(window.before);
            let weight =
                1.0 / (1.0 + accidents / (TIGHT_LOOP_SHARE * window.steps + TIGHT_LOOP_ALLOWANCE));
            steps += weight * window.steps;
            ends += weight * (window.after - window.before);
            variance += weight * weight * (window.after + window.before);
        }
        // Err on the long side: too short an estimate makes wrong repairs, while too long a one
        // only tears more samples.
        let caution = f64::from(Self::from_share(ends, steps).0 / UNCERTAIN_SKID).powi(2);
        let skid = Self::from_share(ends - caution * variance.sqrt(), steps);
        // Accidents only shorten an estimate, so one that includes them is a lower limit.
        Self(skid.0.max(Self::from_share(all_blocks.after, all_blocks.steps).0))
    }

    /// The mean, if `ends` skids ended within `steps` instructions.
    fn from_share(ends: f64, steps: f64) -> Self {
        let share = (ends + PRIOR_ENDS).max(0.0) / (steps + PRIOR_STEPS);
        Self(((1.0 / share - 1.0) as f32).clamp(SHORTEST_SKID, LONGEST_SKID))
    }

    /// The chance that one more instruction runs before the interrupt.
    pub fn survival(self) -> f32 {
        self.0 / (self.0 + 1.0)
    }

    /// The chance that a piece of code runs to its end before the interrupt, if its length is
    /// unknown but about `instructions`.
    pub fn survival_of_about(self, instructions: f32) -> f32 {
        self.survival().powi(2) / (1.0 + instructions / self.0)
    }

    /// The share of samples whose record lies further back than the code can be followed.
    pub fn out_of_reach(self) -> f32 {
        OUT_OF_REACH_BASE + OUT_OF_REACH_GROWTH * (self.0 / UNBOUNDED_SKID).min(1.0).powi(4)
    }

    /// Whether the skid is mostly one instruction.
    pub fn is_minimal(self) -> bool {
        self.0 < MINIMAL_SKID
    }

    /// Whether it is too short to leave a function, run another and come back.
    pub fn is_short(self) -> bool {
        self.0 < SHORT_SKID
    }

    /// Whether it is so long that the chain says little about the record.
    pub fn is_unbounded(self) -> bool {
        self.0 >= UNBOUNDED_SKID
    }
}

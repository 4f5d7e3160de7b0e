//! What the samples show about their event: whether it is precise, and how long its skid is.

use super::program::Program;
use crate::HashMap;
use crate::binary::x86::{Control, MAX_INSTRUCTION};
use crate::sample::{Address, Architecture, ChainMethod, Recording, Sample};

/// For each event, whether its sample IPs are from another moment than its chains.
pub fn precise_events(recording: &Recording) -> Vec<bool> {
    let mut precise = vec![false; recording.events.len()];
    for sample in recording.samples.keys() {
        let index = usize::from(sample.event);
        let Some(event) = recording.events.get(index).filter(|event| !event.is_clock) else {
            continue;
        };
        // PowerPC latches the sample IP whether or not it is asked to.
        let may_be = event.precise_level > 0 || recording.architecture == Architecture::PowerPc;
        let differs = |top: Address| top.kernel == sample.ip.kernel && top.value != sample.ip.value;
        precise[index] |= sample.exact || (may_be && sample.top.is_some_and(differs));
    }
    precise
}

/// Whether the chain's top frame is the interrupt's own, and not a copy of the sample IP.
pub fn shows_interrupt(sample: &Sample) -> bool {
    match sample.method {
        ChainMethod::FramePointers | ChainMethod::Whole => true,
        ChainMethod::MixedMoments | ChainMethod::RecordRegisters => {
            sample.top.is_some_and(|top| top.kernel)
        }
        ChainMethod::IpOnTop => false,
    }
}

/// In instructions, for a precise event. `None` if it is too long to tell.
pub fn mean_skid(recording: &Recording, event: u16) -> Option<f32> {
    let skid = Skid::estimate(recording, event, &mut Program::new(recording));
    (!skid.is_unbounded()).then_some(1.0 + skid.0)
}

/// The mean number of instructions between record and interrupt, beyond the first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Skid(f32);

impl Skid {
    const SHORTEST: f32 = 0.25;
    /// From here on the chain says little about the record.
    const LONGEST: f32 = 400.0;
    /// For the odd late interrupt of an event whose skid is mostly one instruction.
    pub const STRAGGLER: Self = Self(12.0);

    /// If each instruction has the same chance of being the last, the share of samples that are
    /// one instruction late is that chance. Loops bring the two addresses together by accident, but
    /// do so in either order, so the samples that seem one instruction early are taken off.
    pub fn estimate(recording: &Recording, event: u16, program: &mut Program) -> Self {
        let mut lengths = HashMap::<Address, Option<u64>>::default();
        let mut plain_length = |address| {
            *lengths.entry(address).or_insert_with(|| {
                let instruction = program.instruction_at(address)?;
                (instruction.control == Control::Next).then_some(instruction.length.into())
            })
        };
        let (mut all, mut late, mut early) = (0.0_f64, 0.0_f64, 0.0_f64);
        for (sample, weight) in &recording.samples {
            let is_usable = |top: &Address| sample.event == event && top.value != sample.ip.value;
            let Some(top) = sample.top.filter(is_usable) else { continue };
            let Some(length) = plain_length(sample.ip) else { continue };
            let (samples, back) = (weight.samples as f64, sample.ip.value.wrapping_sub(top.value));
            all += samples;
            if top.value.wrapping_sub(sample.ip.value) == length {
                late += samples;
            } else if back <= MAX_INSTRUCTION as u64 && plain_length(top) == Some(back) {
                early += samples;
            }
        }
        // With few samples this tends to a skid of ten.
        let share = (late - early - early.sqrt() + 0.3).max(0.0) / (all + 3.0);
        Self(((1.0 / share - 1.0) as f32).clamp(Self::SHORTEST, Self::LONGEST))
    }

    /// The chance that one more instruction runs before the interrupt.
    pub fn survival(self) -> f32 {
        self.0 / (self.0 + 1.0)
    }

    /// The same for code whose length is unknown, and about `instructions`.
    pub fn survival_of_about(self, instructions: f32) -> f32 {
        self.survival().powi(2) / (1.0 + instructions / self.0)
    }

    /// The share of samples whose record lies further back than the code can be followed.
    pub fn out_of_reach(self) -> f32 {
        0.01 + (self.0 / Self::LONGEST).powi(2)
    }

    /// Mostly one instruction.
    pub fn is_minimal(self) -> bool {
        self.0 < 4.0
    }

    /// Too short to leave a function, run another and come back.
    pub fn is_short(self) -> bool {
        self.0 < 30.0
    }

    pub fn is_unbounded(self) -> bool {
        self.0 >= Self::LONGEST
    }
}

//! Gives each sample its verdict, from the strongest evidence that it has.

mod ballot;
mod repair;
mod setup;

use std::sync::Arc;

use super::candidates::Explorer;
use super::precision::{precise_events, shows_interrupt};
use super::program::Program;
use super::restore::{Gap, Restorer, best_reading};
use super::stack::{Digest, Frame, Late};
use super::survey::{Layout, Stacks};
use super::{Judgement, StackFrame, Unchecked, Verdict};
use crate::HashMap;
use crate::sample::{Address, ChainId, Recording, Sample};

/// All that a sample's callers depend on, once the skipped ones are restored.
type CallersKey = (ChainId, Option<(Gap, u32)>);

pub struct Judge<'a> {
    recording: &'a Recording,
    is_precise: Vec<bool>,
    /// Some sample has the record's stack pointer, so the heights of stacks matter.
    measures: bool,
    program: Program<'a>,
    restorer: Restorer,
    layout: Layout,
    stacks: Stacks,
    /// For each precise event: for its usual skid, and then for stragglers if that is minimal.
    explorers: Vec<Vec<Explorer>>,
    /// The share of its event's samples that each sample IP has.
    ip_shares: HashMap<(u16, Address), f32>,
    digests: HashMap<CallersKey, Digest>,
    restored: HashMap<CallersKey, Option<Arc<[StackFrame]>>>,
}

impl<'a> Judge<'a> {
    pub fn new(recording: &'a Recording) -> Self {
        let mut judge = Self {
            recording,
            is_precise: precise_events(recording),
            measures: false,
            program: Program::new(recording),
            restorer: Restorer::default(),
            layout: Layout::default(),
            stacks: Stacks::default(),
            explorers: Vec::new(),
            ip_shares: HashMap::default(),
            digests: HashMap::default(),
            restored: HashMap::default(),
        };
        judge.estimate_skids();
        judge.read_chains();
        judge.count_stacks();
        judge
    }

    pub fn judge(&mut self, sample: &Sample) -> Judgement {
        let verdict = match self.interrupted_at(sample) {
            Ok(top) => match self.is_inside(sample.ip, top) {
                Some(true) => match self.repair_depth(sample, top) {
                    Some(judgement) => return judgement,
                    None => Verdict::Consistent,
                },
                Some(false) => return self.repair(sample),
                None => Verdict::Unchecked(Unchecked::UnknownBounds),
            },
            Err(reason) => Verdict::Unchecked(reason),
        };
        Judgement { verdict, skid: None, evidence: None, callers: self.restored_callers(sample) }
    }

    /// The top frame to compare the sample IP with, or why there is none.
    fn interrupted_at(&self, sample: &Sample) -> Result<Address, Unchecked> {
        if self.is_precise.get(usize::from(sample.event)) != Some(&true) {
            return Err(Unchecked::NotPrecise);
        }
        let top = sample.top.ok_or(Unchecked::NoChain)?;
        if shows_interrupt(sample) { Ok(top) } else { Err(Unchecked::SkidHidden) }
    }

    /// `None` if neither the addresses nor the bounds of a function tell.
    fn is_inside(&mut self, ip: Address, top: Address) -> Option<bool> {
        if ip.kernel != top.kernel {
            return Some(false);
        }
        let (ip, top) = (self.program.place(ip).function, self.program.place(top).function);
        let images = (self.program.image_holding(ip), self.program.image_holding(top));
        if self.program.has_bounds(ip) || self.program.has_bounds(top) {
            Some(self.program.are_one(ip, top))
        } else if let (Some(one), Some(other)) = images {
            (one != other).then_some(false)
        } else {
            None
        }
    }

    fn callers_key(&mut self, sample: &Sample) -> CallersKey {
        let gap = self.restorer.gap(sample, &mut self.program);
        (sample.callers, gap.map(|gap| (gap, self.recording.task(sample.task).pid)))
    }

    fn restored_callers(&mut self, sample: &Sample) -> Option<Arc<[StackFrame]>> {
        let key = self.callers_key(sample);
        let (gap, _) = key.1?;
        if let Some(known) = self.restored.get(&key) {
            return known.clone();
        }
        let captured =
            self.recording.chain(sample.callers).iter().copied().map(StackFrame::Captured);
        let callers = self.best_missing(sample, gap).map(|missing| {
            let (inner, outer) = (captured.clone().take(gap.position), captured.skip(gap.position));
            inner.chain(missing.iter().map(Frame::shown)).chain(outer).collect()
        });
        self.restored.entry(key).or_insert(callers).clone()
    }

    fn best_missing(&mut self, sample: &Sample, gap: Gap) -> Option<Vec<Frame>> {
        let readings = self.restorer.fill(gap, &mut self.program);
        let calls = &best_reading(&readings)?.calls;
        let chain = self.recording.chain(sample.callers);
        let near = chain.iter().skip(gap.position.saturating_sub(1)).take(2).chain(&sample.top);
        let near: Vec<_> =
            near.map(|address| Frame::captured(*address, &mut self.program)).collect();
        calls.iter().map(|call| self.layout.frame(*call, &near, sample, &self.program)).collect()
    }

    fn captured(&mut self, sample: &Sample) -> Vec<Frame> {
        let addresses = sample.top.iter().chain(self.recording.chain(sample.callers));
        addresses.map(|address| Frame::captured(*address, &mut self.program)).collect()
    }

    /// The interrupt's chain as it would be shown.
    fn best_late(&mut self, sample: &Sample) -> Vec<Frame> {
        let mut frames = self.captured(sample);
        if let (_, Some((gap, _))) = self.callers_key(sample) {
            let at = gap.position + 1;
            frames.splice(at..at, self.best_missing(sample, gap).unwrap_or_default());
        }
        frames
    }

    /// Each reading of the interrupt's chain, the likeliest first. There is at least one.
    fn lates(&mut self, sample: &Sample) -> Vec<Late> {
        let captured = self.captured(sample);
        let mut lates = Vec::new();
        if let (_, Some((gap, _))) = self.callers_key(sample) {
            let (inner, outer) = captured.split_at(gap.position + 1);
            for reading in self.restorer.fill(gap, &mut self.program).iter() {
                let locate = |call: &_| self.layout.frame(*call, &captured, sample, &self.program);
                if let Some(missing) = reading.calls.iter().map(locate).collect::<Option<Vec<_>>>()
                {
                    lates.push(Late {
                        frames: [inner, &missing, outer].concat(),
                        chance: reading.chance,
                    });
                }
            }
        }
        if lates.is_empty() {
            lates.push(Late { frames: captured, chance: 1.0 });
        }
        lates
    }
}

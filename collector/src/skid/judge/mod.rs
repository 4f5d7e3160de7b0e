//! Runs the steps, and gives each sample its verdict.
//!
//! `prepare` makes the passes over the whole recording. A sample then goes to `inside` or
//! `outside`, by whether its IP is in the top frame's function. Both get the checked chain from
//! `interrupt_stack`, and the possible stacks at the record from `candidates` and `seen_stacks`.

mod candidates;
mod inside;
mod interrupt_stack;
mod outside;
mod prepare;
mod seen_stacks;

use std::rc::Rc;

use self::interrupt_stack::{CallersKey, ShownCallers};
use self::seen_stacks::SeenStacks;
use super::program::{FunctionId, Program};
use super::stack::StackSummary;
use super::stack_pointer::StackPointerCorrector;
use super::step1_measure_skid::{precise_events, shows_interrupt};
use super::step2_check_chains::{ChainChecker, CheckedChain};
use super::step3_learn_calls::ModuleMappings;
use super::step4_restore_callers::CallerRestorer;
use super::step5_count_stacks::StackCounts;
use super::step7_find_candidates::CandidateFinder;
use crate::HashMap;
use crate::model::{Address, Judgement, Sample, Unchecked, Verdict};
use crate::process::Recording;

/// The state of all the steps, for one recording.
pub struct Judge<'a> {
    recording: &'a Recording,
    is_precise: Vec<bool>,
    /// Some sample has the record's stack pointer, so the heights of stacks matter.
    needs_heights: bool,
    program: Program<'a>,
    checker: ChainChecker,
    /// For each sample, what the first pass found if that was worth keeping.
    checked: Vec<Option<Rc<CheckedChain>>>,
    /// That of the sample which is being judged.
    present: Option<(&'a Sample, Rc<CheckedChain>)>,
    restorer: CallerRestorer,
    sp_corrector: StackPointerCorrector,
    module_mappings: ModuleMappings,
    stacks: StackCounts,
    /// By event: one for its usual skid, and a second for outliers if that is minimal. Empty for an
    /// event that is not precise.
    finders: Vec<Vec<CandidateFinder>>,
    /// The share of its event's samples that each sample IP has.
    ip_shares: HashMap<(u16, Address), f32>,
    summaries: HashMap<CallersKey, StackSummary>,
    shown: HashMap<CallersKey, ShownCallers>,
    /// By process and function.
    seen: HashMap<(u32, FunctionId), Rc<SeenStacks>>,
}

impl<'a> Judge<'a> {
    pub fn new(recording: &'a Recording) -> Self {
        let mut judge = Self {
            recording,
            is_precise: precise_events(recording),
            needs_heights: false,
            program: Program::new(recording),
            checker: ChainChecker::default(),
            checked: Vec::new(),
            present: None,
            restorer: CallerRestorer::default(),
            sp_corrector: StackPointerCorrector::default(),
            module_mappings: ModuleMappings::default(),
            stacks: StackCounts::default(),
            finders: Vec::new(),
            ip_shares: HashMap::default(),
            summaries: HashMap::default(),
            shown: HashMap::default(),
            seen: HashMap::default(),
        };
        judge.estimate_skids();
        judge.learn_from_chains();
        judge.refine_skids();
        judge.count_stacks();
        judge
    }

    pub fn judge_all(mut self) -> Vec<Judgement> {
        let samples = self.recording.samples.keys().zip(std::mem::take(&mut self.checked));
        let judge = |(sample, checked): (&'a Sample, Option<_>)| {
            self.present = checked.map(|checked| (sample, checked));
            self.judge(sample)
        };
        samples.map(judge).collect()
    }

    fn judge(&mut self, sample: &Sample) -> Judgement {
        let verdict = match self.interrupted_at(sample) {
            Ok(top) => match self.is_inside(sample.ip, top) {
                Some(true) => return self.judge_inside(sample, top),
                Some(false) => return self.repair(sample),
                None => Verdict::Unchecked(Unchecked::UnknownBounds),
            },
            Err(reason) => Verdict::Unchecked(reason),
        };
        self.without_repair(sample, verdict)
    }

    /// A judgement that shows the sample IP over the checked chain, with skipped callers restored.
    fn without_repair(&mut self, sample: &Sample, verdict: Verdict) -> Judgement {
        Judgement { verdict, skid: None, evidence: None, callers: self.shown(sample).callers }
    }

    /// The top frame to compare the sample IP with, or why there is none.
    fn interrupted_at(&self, sample: &Sample) -> Result<Address, Unchecked> {
        if self.is_precise.get(usize::from(sample.event)) != Some(&true) {
            return Err(Unchecked::NotPrecise);
        }
        let top = sample.top.ok_or(Unchecked::NoChain)?;
        if shows_interrupt(sample) { Ok(top) } else { Err(Unchecked::SkidHidden) }
    }

    /// Whether both addresses are in one function. `None` if neither their modules nor the bounds
    /// of a function tell.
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
}

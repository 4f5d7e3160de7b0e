//! Finds the callers that a walk by frame pointers skipped.
//!
//! Where the top frame is not set up, the walk starts from the nearest one that is, so the chain's
//! first return address is that frame's own. The call before it tells which function that is.

use std::rc::Rc;

use collector_common::unwind::Rule;

use super::program::{FunctionId, Place, Program, SiteId};
use crate::sample::{Address, ChainMethod, Recording, Sample};
use crate::{HashMap, IndexMap};

/// Library code without frame pointers can put this many frames in the gap, the first included.
const MAX_MISSING: usize = 3;
const MAX_SITES_TRIED: usize = 4096;
/// Of a function that is called from everywhere, only the likeliest callers are read.
const MAX_GUESSED_OWNERS: usize = 24;
const MAX_READINGS: usize = 6;
/// Set against guesses, for the chance that the chain is not what it seems.
const DOUBT: f32 = 1e-4;
/// The chance that the likeliest functions need to be shown. Where there is a gap, the chain
/// is wrong without them too.
const WORTH_SHOWING: f32 = 0.34;
/// With no return address to go by, the share of a function's calls that one caller must make.
const SOLE_CALLER: f32 = 0.75;

/// Calls that may be missing under the top frame, innermost first.
#[derive(Clone, Debug)]
pub struct Missing {
    pub calls: Vec<Place>,
    pub chance: f32,
}

impl Missing {
    fn is_like(&self, other: &Self) -> bool {
        let function = |call: &Place| call.function;
        self.calls.iter().map(function).eq(other.calls.iter().map(function))
    }
}

/// Where a chain lacks a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Gap {
    /// The index in the sample's callers at which the missing frames belong.
    pub position: usize,
    top: FunctionId,
    /// `None` if the top frame put the frame pointer to other use, so that the walk broke.
    next: Option<SiteId>,
}

#[derive(Default)]
pub struct Restorer {
    has_rows: HashMap<Address, bool>,
    answers: HashMap<(FunctionId, Option<SiteId>), Rc<[Missing]>>,
    calls: Calls,
}

/// The calls of each function that are made with its frame set up, or without.
#[derive(Default)]
struct Calls(HashMap<(FunctionId, bool), Rc<[SiteId]>>);

impl Restorer {
    /// The user top frame and the index of its caller, if that was sought by frame pointer.
    pub fn walked_part(
        &mut self,
        sample: &Sample,
        recording: &Recording,
    ) -> Option<(Address, usize)> {
        let (top, position) = match sample.top? {
            top if !top.kernel => (top, 0),
            _ => recording
                .chain(sample.callers)
                .iter()
                .copied()
                .zip(1..)
                .find(|(at, _)| !at.kernel)?,
        };
        let mapping = recording.mapping(top.mapping?);
        let has_rows = || {
            let binary = mapping.module.binary()?;
            let address = binary.address_of(mapping.file_offset(top.value))?;
            let is_walked =
                || matches!(binary.rule_at(address).kind, Rule::GAP | Rule::FRAME_POINTER);
            Some(binary.unwind_entry_at(address).is_some() || !is_walked())
        };
        let was_walked = match sample.method {
            ChainMethod::FramePointers => true,
            ChainMethod::IpOnTop | ChainMethod::MixedMoments => false,
            _ if sample.evidence.as_ref().is_some_and(|known| known.call_stack.is_some()) => false,
            _ => !*self.has_rows.entry(top).or_insert_with(|| has_rows().unwrap_or(true)),
        };
        was_walked.then_some((top, position))
    }

    /// `None` unless there is something to fill it with.
    pub fn gap(&mut self, sample: &Sample, program: &mut Program) -> Option<Gap> {
        let recording = program.recording();
        let (top, position) = self.walked_part(sample, recording)?;
        let top = program.place(top);
        if program.is_linked(top) != Some(false) {
            return None;
        }
        let next = match recording.chain(sample.callers).get(position) {
            Some(next) if !next.is_return => return None,
            Some(next) if next.mapping.is_some() => {
                let place = program.place(*next);
                program.has_code(place.function).then_some(())?;
                program.call_at(place)
            }
            _ => None,
        };
        let gap = Gap { position, top: top.function, next };
        (!self.fill(gap, program).is_empty()).then_some(gap)
    }

    /// What may fill the gap, likeliest first. The chances add up to at most 1.
    pub fn fill(&mut self, gap: Gap, program: &mut Program) -> Rc<[Missing]> {
        let search = || match gap.next {
            Some(next) => find_between(gap.top, next, &mut self.calls, program).into(),
            None => find_sole_caller(gap.top, program).into(),
        };
        Rc::clone(self.answers.entry((gap.top, gap.next)).or_insert_with(search))
    }
}

fn support(reading: &Missing, readings: &[Missing]) -> f32 {
    readings.iter().filter(|other| other.is_like(reading)).map(|other| other.chance).sum()
}

/// The likeliest reading of the likeliest functions.
pub fn best_reading(readings: &[Missing]) -> Option<&Missing> {
    let supported = readings.iter().rev().map(|reading| (reading, support(reading, readings)));
    let (best, support) = supported.max_by(|one, other| one.1.total_cmp(&other.1))?;
    (support >= WORTH_SHOWING).then_some(best)
}

/// Scales the chances, and adds those of the unlikeliest readings to others of the same functions.
fn shortlist(mut found: Vec<Missing>, doubt: f32) -> Vec<Missing> {
    let total = found.iter().map(|missing| missing.chance).sum::<f32>() + doubt;
    found.retain(|missing| missing.chance > total * DOUBT);
    found.iter_mut().for_each(|missing| missing.chance /= total);
    found.sort_by(|one, other| other.chance.total_cmp(&one.chance));
    for rest in found.split_off(found.len().min(MAX_READINGS)) {
        if let Some(alike) = found.iter_mut().find(|kept| kept.is_like(&rest)) {
            alike.chance += rest.chance;
        }
    }
    found
}

/// Only a caller that other chains show to keep frame pointers is taken: in code built without
/// them every chain is broken, and most callers are unknown.
fn find_sole_caller(top: FunctionId, program: &mut Program) -> Vec<Missing> {
    let calls = program.calls_of(top);
    let mut is_walked = |site: &SiteId| {
        let place = program.site(*site).place;
        program.is_seen_calling(place.function) && program.is_linked(place) == Some(true)
    };
    let walked: Vec<bool> = calls.iter().map(&mut is_walked).collect();
    if !walked.contains(&true) {
        return Vec::new();
    }
    let (mut found, mut others) = (Vec::new(), 0.0);
    for (site, is_walked) in calls.into_iter().zip(walked) {
        let chance =
            program.heat_of(site) * program.landing(site, top).map_or(0.0, |way| way.chance);
        match is_walked {
            true => found.push(Missing { calls: vec![program.site(site).place], chance }),
            false => others += chance,
        }
    }
    let readings = shortlist(found, others);
    let is_sole = |reading: &&Missing| support(reading, &readings) >= SOLE_CALLER;
    readings.iter().filter(is_sole).cloned().collect()
}

fn find_between(
    top: FunctionId,
    next: SiteId,
    calls: &mut Calls,
    program: &mut Program,
) -> Vec<Missing> {
    // Whose frame `next` may have made, and the most calls that it is credited with in one run.
    let mut owners = IndexMap::<FunctionId, (f32, f32)>::default();
    let landings = program.landings(program.site(next).callee);
    owners.extend(landings.known.iter().map(|way| (way.function, (way.chance, f32::MAX))));
    let known = owners.len();
    if landings.open > 0.0 {
        for site in program.calls_of(top) {
            let caller = program.site(site).place.function;
            owners.entry(caller).or_insert_with(|| (program.chance_unseen(next, caller), 1.0));
        }
    }
    let mut guessed: Vec<_> = owners.drain(known..).collect();
    guessed.sort_by(|(_, (one, _)), (_, (other, _))| other.total_cmp(one));
    let unread = guessed.split_off(guessed.len().min(MAX_GUESSED_OWNERS));
    let unread: f32 = unread.iter().map(|(_, (chance, _))| chance).sum();
    owners.extend(guessed);

    let mut found = Vec::new();
    let mut paths = Vec::new();
    for (owner, (chance, most_runs)) in owners {
        for &site in calls.of(owner, true, program).iter() {
            let calls = vec![program.site(site).place];
            let path =
                Missing { calls, chance: chance * program.runs_per_call(site).min(most_runs) };
            if program.landing(site, top).is_none() {
                let chance = path.chance * program.chance_unseen(site, top);
                found.extend((chance > 0.0).then(|| Missing { chance, ..path.clone() }));
            }
            paths.push((site, path));
        }
    }
    let guesses = found.len();
    for missing in 1..=MAX_MISSING {
        for (site, path) in &paths {
            if let Some(landing) = program.landing(*site, top) {
                found.push(Missing { chance: path.chance * landing.chance, ..path.clone() });
            }
        }
        if found.len() > guesses {
            return shortlist(found, unread);
        }
        if missing < MAX_MISSING {
            paths = extend_without_frames(&paths, missing + 1 == MAX_MISSING, top, calls, program);
        }
    }
    shortlist(found, DOUBT + unread)
}

/// Goes one call deeper, through functions that leave the frame pointer alone. Of the last step,
/// only the calls that lead to `top` are of use.
fn extend_without_frames(
    paths: &[(SiteId, Missing)],
    is_last: bool,
    top: FunctionId,
    calls: &mut Calls,
    program: &mut Program,
) -> Vec<(SiteId, Missing)> {
    let (mut longer, mut tried) = (Vec::new(), 0);
    for (site, path) in paths {
        let landings = program.landings(program.site(*site).callee);
        for landing in &landings.known {
            if tried >= MAX_SITES_TRIED {
                return longer;
            }
            for &site in calls.of(landing.function, false, program).iter() {
                tried += 1;
                if is_last && program.landing(site, top).is_none() {
                    continue;
                }
                let calls = [&[program.site(site).place], &path.calls[..]].concat();
                let chance = path.chance * landing.chance * program.runs_per_call(site);
                longer.push((site, Missing { calls, chance }));
            }
        }
    }
    longer
}

impl Calls {
    fn of(&mut self, function: FunctionId, in_frame: bool, program: &mut Program) -> Rc<[SiteId]> {
        let list = || {
            program.scan(function);
            let mut calls = program.sites_in(function);
            calls.truncate(MAX_SITES_TRIED);
            calls.retain(|&id| {
                let site = program.site(id);
                !site.is_tail && program.is_linked(site.place) == Some(in_frame)
            });
            calls.into()
        };
        Rc::clone(self.0.entry((function, in_frame)).or_insert_with(list))
    }
}

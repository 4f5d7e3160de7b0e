//! Finds the callers that a walk by frame pointers skipped.
//!
//! Where the top frame is not set up, the walk starts from the nearest one that is, so the chain's
//! first return address is that frame's own. The call before it tells which function that is.

use std::rc::Rc;

use super::program::{FunctionId, Place, Program, SiteId};
use crate::sample::{Address, ChainMethod, Recording, Sample};
use crate::{HashMap, IndexMap};

/// Library code without frame pointers can put this many more frames in the gap.
const MAX_FRAMELESS_CALLERS: usize = 3;
const MAX_SITES_TRIED: usize = 4096;
const MAX_READINGS: usize = 6;
/// Set against guesses, for the chance that the chain is not what it seems.
const DOUBT: f32 = 1e-4;

/// Calls that may be missing under the top frame, innermost first.
#[derive(Clone, Debug)]
pub struct Missing {
    pub calls: Vec<Place>,
    pub chance: f32,
}

/// Where a chain lacks a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Gap {
    /// The index in the sample's callers at which the missing frames belong.
    pub position: usize,
    top: FunctionId,
    next: SiteId,
}

#[derive(Default)]
pub struct Restorer {
    has_rows: HashMap<Address, bool>,
    answers: HashMap<(FunctionId, SiteId), Rc<[Missing]>>,
}

impl Restorer {
    /// The user top frame and the index of its caller, if frame pointers led from one to the other.
    pub fn walked_part(
        &mut self,
        sample: &Sample,
        recording: &Recording,
    ) -> Option<(Address, usize)> {
        let (top, callers) = (sample.top?, recording.chain(sample.callers));
        let (top, position) = match top.kernel {
            false => (top, 0),
            true => callers.iter().zip(1..).find(|(at, _)| !at.kernel).map(|(at, n)| (*at, n))?,
        };
        callers.get(position).filter(|next| next.is_return)?.mapping?;
        let mapping = recording.mapping(top.mapping?);
        let has_rows = || {
            let binary = mapping.module.binary()?;
            let address = binary.address_of(mapping.file_offset(top.value))?;
            Some(binary.unwind_entry_at(address).is_some())
        };
        let was_walked = match sample.method {
            ChainMethod::FramePointers => true,
            ChainMethod::IpOnTop | ChainMethod::MixedMoments => false,
            _ if sample.evidence.as_ref().is_some_and(|known| known.call_stack.is_some()) => false,
            _ => !*self.has_rows.entry(top).or_insert_with(|| has_rows().unwrap_or(true)),
        };
        was_walked.then_some((top, position))
    }

    pub fn gap(
        &mut self,
        sample: &Sample,
        recording: &Recording,
        program: &mut Program,
    ) -> Option<Gap> {
        let (top, position) = self.walked_part(sample, recording)?;
        let top = program.place(top);
        if program.is_linked(top) != Some(false) {
            return None;
        }
        let next = program.place(recording.chain(sample.callers)[position]);
        Some(Gap { position, top: top.function, next: program.call_at(next)? })
    }

    /// What may fill the gap, likeliest first. The chances add up to at most 1.
    pub fn fill(&mut self, gap: Gap, program: &mut Program) -> Rc<[Missing]> {
        let search = || find_missing(gap.top, gap.next, program).into();
        Rc::clone(self.answers.entry((gap.top, gap.next)).or_insert_with(search))
    }
}

/// The reading to show: the likeliest, if those of the same functions outweigh all else.
pub fn best_reading(readings: &[Missing]) -> Option<&Missing> {
    let support = |one: &Missing| -> f32 {
        let functions = |missing: &'_ Missing| -> Vec<_> {
            missing.calls.iter().map(|call| call.function).collect()
        };
        let alike = readings.iter().filter(|other| functions(other) == functions(one));
        alike.map(|other| other.chance).sum()
    };
    readings.iter().find(|reading| support(reading) > 0.5)
}

fn find_missing(top: FunctionId, next: SiteId, program: &mut Program) -> Vec<Missing> {
    let mut owners = IndexMap::<FunctionId, f32>::default();
    let landings = program.landings(program.site(next).callee);
    owners.extend(landings.known.iter().map(|landing| (landing.function, landing.chance)));
    if landings.open > 0.0 {
        for caller in program.direct_callers(top) {
            owners.entry(caller).or_insert_with(|| program.chance_unseen(next, caller));
        }
    }
    let mut found = Vec::new();
    let mut paths = Vec::new();
    for (owner, chance) in owners {
        for (site, runs) in calls_in(owner, true, program) {
            let calls = vec![program.site(site).place];
            let guess = program.chance_unseen(site, top);
            if guess > 0.0 && program.landing(site, top).is_none() {
                found.push(Missing { calls: calls.clone(), chance: chance * runs * guess });
            }
            paths.push((site, Missing { calls, chance: chance * runs }));
        }
    }
    let guesses = found.len();
    for _ in 0..MAX_FRAMELESS_CALLERS {
        for (site, path) in &paths {
            if let Some(landing) = program.landing(*site, top) {
                found.push(Missing { chance: path.chance * landing.chance, ..path.clone() });
            }
        }
        if found.len() > guesses {
            break;
        }
        paths = extend_without_frames(&paths, program);
    }
    let doubt = if found.len() > guesses { 0.0 } else { DOUBT };
    let total =
        (found.iter().map(|missing| missing.chance).sum::<f32>() + doubt).max(f32::MIN_POSITIVE);
    found.sort_by(|one, other| other.chance.total_cmp(&one.chance));
    // Further calls from the same functions add to the likeliest of them.
    let mut kept: Vec<Missing> = Vec::new();
    for missing in found {
        let chance = missing.chance / total;
        let is_alike = |other: &&mut Missing| {
            other
                .calls
                .iter()
                .map(|call| call.function)
                .eq(missing.calls.iter().map(|call| call.function))
        };
        let is_full = kept.len() >= MAX_READINGS;
        match kept.iter_mut().find(is_alike) {
            Some(alike) if is_full => alike.chance += chance,
            None if is_full => {}
            _ => kept.push(Missing { chance, ..missing }),
        }
    }
    kept
}

/// Goes one call deeper, through functions that leave the frame pointer alone.
fn extend_without_frames(
    paths: &[(SiteId, Missing)],
    program: &mut Program,
) -> Vec<(SiteId, Missing)> {
    let mut longer = Vec::new();
    for (site, path) in paths {
        let landings = program.landings(program.site(*site).callee);
        for landing in &landings.known {
            if longer.len() >= MAX_SITES_TRIED {
                return longer;
            }
            for (site, runs) in calls_in(landing.function, false, program) {
                let calls = [&[program.site(site).place], &path.calls[..]].concat();
                longer.push((site, Missing { calls, chance: path.chance * landing.chance * runs }));
            }
        }
    }
    longer
}

/// The calls made with the frame set up, or those without, and how often each runs in one call.
fn calls_in(function: FunctionId, in_frame: bool, program: &mut Program) -> Vec<(SiteId, f32)> {
    program.scan(function);
    let mut calls = Vec::new();
    for id in program.sites_in(function).into_iter().take(MAX_SITES_TRIED) {
        let site = program.site(id);
        if !site.is_tail && program.is_linked(site.place) == Some(in_frame) {
            calls.push((id, program.runs_per_call(id)));
        }
    }
    calls
}

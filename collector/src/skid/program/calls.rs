//! Who calls whom: from the code where it says so, and from the chains where it does not.

use std::rc::Rc;

use super::{FunctionId, ImageId, Place, Program};

/// How many tail calls in a row are followed, and through how many functions in all.
const MAX_TAIL_DEPTH: u32 = 5;
const MAX_LANDINGS: usize = 256;
/// Sets a pointer's chance of an unseen target against the targets that it was seen to have.
const UNSEEN_TARGETS: f32 = 0.5;
/// The chance that a pointer's unseen target is a given function: one that seems to be called
/// through pointers, and one that is known only to be called directly.
const LIKELY_TARGET: f32 = 0.03;
const UNLIKELY_TARGET: f32 = 0.0005;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SiteId(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PointerId(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Callee {
    Function(FunctionId),
    Pointer(PointerId),
}

/// A call or a tail call.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    /// The instruction's last byte.
    pub place: Place,
    pub callee: Callee,
    /// The retpoline thunk on the way to the callee.
    pub thunk: Option<FunctionId>,
    pub is_tail: bool,
    /// How many samples were taken under it.
    pub samples: f32,
}

/// A register, a slot or an imported name that calls go through.
#[derive(Default)]
pub struct Pointer {
    users: Vec<SiteId>,
    /// What the dynamic linker may choose. Only one is in any process, so each is certain.
    linked: Vec<FunctionId>,
    /// What the chains show, with their samples.
    seen: Vec<(FunctionId, f32)>,
}

impl Pointer {
    /// Samples count time, not calls, so their root is taken for the share of calls.
    fn total(&self) -> f32 {
        self.seen.iter().map(|(_, samples)| samples.sqrt() + UNSEEN_TARGETS).sum::<f32>()
    }

    fn targets(&self) -> impl Iterator<Item = Landing> {
        let total = self.total();
        let linked = self.linked.iter().map(|&function| Landing::certain(function));
        linked.chain(self.seen.iter().map(move |&(function, samples)| Landing {
            function,
            chance: samples.sqrt() / total,
            is_learned: true,
        }))
    }

    fn chance_of_unseen(&self) -> f32 {
        match (self.linked.len(), self.seen.len()) {
            (0, 0) => 1.0,
            (0, seen) => seen as f32 * UNSEEN_TARGETS / self.total(),
            _ => 0.0,
        }
    }
}

/// A function that runs in the frame that a call makes.
#[derive(Clone, Copy, Debug)]
pub struct Landing {
    pub function: FunctionId,
    pub chance: f32,
    /// Only the profile shows it, not the code.
    pub is_learned: bool,
}

impl Landing {
    fn certain(function: FunctionId) -> Self {
        Self { function, chance: 1.0, is_learned: false }
    }
}

/// Where a call leads, through stubs and tail calls.
#[derive(Default)]
pub struct Landings {
    pub known: Vec<Landing>,
    /// The chance that it leads somewhere else.
    pub open: f32,
    pointers: Vec<PointerId>,
}

impl Program<'_> {
    pub fn site(&self, id: SiteId) -> Site {
        self.sites[id.0 as usize]
    }

    pub(super) fn site_mut(&mut self, id: SiteId) -> &mut Site {
        &mut self.sites[id.0 as usize]
    }

    pub fn sites_in(&self, function: FunctionId) -> Vec<SiteId> {
        self.function(function).sites.clone()
    }

    /// The call that a return address follows.
    pub fn call_at(&self, place: Place) -> Option<SiteId> {
        self.calls.get(&(self.function(place.function).image?, place.offset)).copied()
    }

    pub(super) fn new_pointer(&mut self) -> Callee {
        self.pointers.push(Pointer::default());
        Callee::Pointer(PointerId(self.pointers.len() as u32 - 1))
    }

    pub(super) fn add_site(&mut self, image: ImageId, site: Site) -> SiteId {
        let id = SiteId(self.sites.len() as u32);
        self.sites.push(site);
        self.function_mut(site.place.function).sites.push(id);
        match site.callee {
            Callee::Function(callee) => self.function_mut(callee).users.push(id),
            Callee::Pointer(pointer) => self.pointers[pointer.0 as usize].users.push(id),
        }
        if let Some(thunk) = site.thunk {
            self.function_mut(thunk).users.push(id);
        }
        if site.is_tail {
            self.function_mut(site.place.function).jumps.push(id);
        } else {
            self.calls.insert((image, site.place.offset), id);
        }
        id
    }

    pub(super) fn bind_by_linker(&mut self, pointer: PointerId, function: FunctionId) {
        if !self.function(function).pointers.contains(&pointer) {
            self.function_mut(function).pointers.push(pointer);
            self.pointers[pointer.0 as usize].linked.push(function);
        }
    }

    /// Takes in what chains show: for each return address, a function above it and its samples.
    pub fn learn(&mut self, edges: &[(Place, FunctionId, f32)]) {
        self.link();
        self.landings.clear();
        let mut bindings = Vec::new();
        for &(caller, callee, samples) in edges {
            let Some(id) = self.call_at(caller).or_else(|| self.assume_call(caller)) else {
                continue;
            };
            self.site_mut(id).samples += samples;
            let site = self.site(id);
            let landings = self.landings(site.callee);
            let in_code = |landing: &Landing| landing.function == callee && !landing.is_learned;
            if site.thunk != Some(callee) && !landings.known.iter().any(in_code) {
                // The nearest pointer is the likeliest way there.
                bindings.extend(landings.pointers.first().map(|first| (*first, callee, samples)));
            }
        }
        for (id, callee, samples) in bindings {
            let seen = &mut self.pointers[id.0 as usize].seen;
            match seen.iter().position(|(function, _)| *function == callee) {
                Some(known) => seen[known].1 += samples,
                None if seen.len() < MAX_LANDINGS => {
                    seen.push((callee, samples));
                    self.function_mut(callee).pointers.push(id);
                }
                None => {}
            }
        }
        self.landings.clear();
    }

    /// Where there is no code to read, a return address stands for a call through a pointer.
    fn assume_call(&mut self, place: Place) -> Option<SiteId> {
        let image =
            self.function(place.function).image.filter(|_| !self.has_code(place.function))?;
        let callee = self.new_pointer();
        Some(
            self.add_site(image, Site { place, callee, thunk: None, is_tail: false, samples: 0.0 }),
        )
    }

    /// The functions that `callee` stands for, before any tail call, and the chance of another.
    pub fn targets(&self, callee: Callee) -> (Vec<Landing>, f32) {
        match callee {
            Callee::Function(function) => (vec![Landing::certain(function)], 0.0),
            Callee::Pointer(id) => {
                let pointer = &self.pointers[id.0 as usize];
                (pointer.targets().collect(), pointer.chance_of_unseen())
            }
        }
    }

    pub fn landings(&mut self, callee: Callee) -> Rc<Landings> {
        if let Some(known) = self.landings.get(&callee) {
            return Rc::clone(known);
        }
        let mut landings = Landings::default();
        let mut pending = vec![(callee, 1.0, false, 0)];
        let mut next = 0;
        while let Some(&(callee, chance, is_learned, depth)) = pending.get(next) {
            next += 1;
            let (targets, open) = self.targets(callee);
            landings.open += chance * open;
            if let Callee::Pointer(id) = callee
                && self.pointers[id.0 as usize].linked.is_empty()
            {
                landings.pointers.push(id);
            }
            for target in targets {
                let is_known = landings.known.iter().any(|old| old.function == target.function);
                if is_known || landings.known.len() >= MAX_LANDINGS {
                    continue;
                }
                let (chance, is_learned) =
                    (chance * target.chance, is_learned || target.is_learned);
                landings.known.push(Landing { chance, is_learned, ..target });
                if depth < MAX_TAIL_DEPTH {
                    let tails = self.tail_callees(target.function);
                    let exits = tails.len() as f32 + self.function(target.function).returns as f32;
                    pending.extend(
                        tails.iter().map(|&to| (to, chance / exits, is_learned, depth + 1)),
                    );
                }
            }
        }
        landings.open = landings.open.min(1.0);
        Rc::clone(self.landings.entry(callee).or_insert(Rc::new(landings)))
    }

    fn tail_callees(&mut self, function: FunctionId) -> Vec<Callee> {
        self.scan(function);
        let mut callees = Vec::new();
        for id in self.sites_in(function) {
            let site = self.site(id);
            if site.is_tail
                && callees.len() < MAX_LANDINGS
                && !callees.contains(&site.callee)
                && self.can_leave(id)
            {
                callees.push(site.callee);
            }
        }
        callees
    }

    /// False for a computed jump from inside a frame, which is a switch.
    pub fn can_leave(&mut self, id: SiteId) -> bool {
        let site = self.site(id);
        matches!(site.callee, Callee::Function(_))
            || self.function(site.place.function).is_stub
            || self.function(site.place.function).is_thunk
            || self.frame_by_rule(site.place).is_none_or(|frame| frame.is_empty())
    }

    /// Whether `from` is known to reach `to` by tail calls alone.
    pub fn tail_calls(&mut self, from: FunctionId, to: FunctionId) -> bool {
        self.landings(Callee::Function(from)).known.iter().any(|known| known.function == to)
    }

    pub fn calls_itself(&mut self, function: FunctionId) -> bool {
        if self.function(function).calls_itself.is_none() {
            let found = self.direct_callers(function).contains(&function);
            self.function_mut(function).calls_itself = Some(found);
        }
        self.function(function).calls_itself == Some(true)
    }

    /// A function's tail calls through pointers, each with its chance of an unseen target.
    pub fn open_tail_calls(&mut self, function: FunctionId) -> Vec<(SiteId, f32)> {
        let mut jumps = self.function(function).jumps.clone();
        jumps.retain(|&id| self.can_leave(id));
        let open = |id| match self.site(id).callee {
            Callee::Pointer(pointer) => {
                Some((id, self.pointers[pointer.0 as usize].chance_of_unseen()))
            }
            Callee::Function(_) => None,
        };
        jumps.into_iter().filter_map(open).collect()
    }

    /// The known way from a call into `function`.
    pub fn landing(&mut self, site: SiteId, function: FunctionId) -> Option<Landing> {
        let site = self.site(site);
        if site.thunk == Some(function) {
            return Some(Landing::certain(function));
        }
        self.landings(site.callee).known.iter().find(|known| known.function == function).copied()
    }

    /// The chance that a call leads into `function` by a way that nothing has shown.
    pub fn chance_unseen(&mut self, site: SiteId, function: FunctionId) -> f32 {
        self.landings(self.site(site).callee).open * self.chance_as_target(function)
    }

    pub fn chance_as_target(&self, function: FunctionId) -> f32 {
        let function = self.function(function);
        let is_seen = |id: &PointerId| self.pointers[id.0 as usize].linked.is_empty();
        let has_no_caller = function.users.is_empty()
            && function.pointers.iter().all(|id| self.pointers[id.0 as usize].users.is_empty());
        if !function.is_stub && (has_no_caller || function.pointers.iter().any(is_seen)) {
            LIKELY_TARGET
        } else {
            UNLIKELY_TARGET
        }
    }

    /// The functions that are known to call `function`, perhaps by way of stubs and tail calls.
    pub fn direct_callers(&self, function: FunctionId) -> Vec<FunctionId> {
        let (mut callers, mut entered) = (Vec::new(), vec![function]);
        let mut next = 0;
        while let Some(&callee) = entered.get(next).filter(|_| next < MAX_LANDINGS) {
            next += 1;
            for (id, _) in self.callers(callee) {
                let Site { place, is_tail, .. } = self.site(id);
                if !is_tail {
                    callers.push(place.function);
                } else if !entered.contains(&place.function) {
                    entered.push(place.function);
                }
            }
        }
        callers
    }

    /// The calls and tail calls that are known to go straight to `function`.
    pub fn callers(&self, function: FunctionId) -> Vec<(SiteId, Landing)> {
        let callee = self.function(function);
        let mut callers: Vec<_> =
            callee.users.iter().map(|&site| (site, Landing::certain(function))).collect();
        for pointer in callee.pointers.iter().map(|id| &self.pointers[id.0 as usize]) {
            if let Some(landing) = pointer.targets().find(|target| target.function == function) {
                callers.extend(pointer.users.iter().map(|&site| (site, landing)));
            }
        }
        callers
    }
}

//! Turns the keys of one drain into samples, with each address in the mapping of its time.

use std::sync::{Arc, LazyLock};

use collector_common::IS_ARM64;
use collector_common::counts::{AccessKey, Count, CountKey, ProcessKey};
use collector_common::script::ScriptFrame;
use collector_common::store::{FIRST_MARKER, INTERRUPTED, StackId};
use collector_common::unwind::UnwindEnd;
use collector_common::waits::IN_KERNEL;

use super::copies::Copies;
use super::follower::Follower;
use super::halves::Stacks;
use super::hosted_frames::{HostedResolver, Moments};
use super::kernel_frames::KernelFrames;
use super::limit::{Admission, StackLimit};
use super::scripts::{NoRoom, ScriptResolver};
use super::setup::MAX_CHAIN;
use crate::files::Module;
use crate::model::{
    Address, ChainId, ChainMethod, DataAccess, DataWeight, Evidence, Id, MappingId, MemoryClass,
    ModuleKind, NO_PID, RawAddress, Sample, ScriptStack, Task, TaskId, Weight,
};
use crate::process::container::Containers;
use crate::process::{AddressSpace, Mapping, Recording, Tracker};
use crate::source::events::{BranchKind, EventPlan};
use crate::unwind::bpf_rows::REGION_BITS;
use crate::unwind::bpf_tables::Tables;
use crate::{HashMap, HashSet};

const KERNEL_START: u64 = 1 << 63;
/// Below this share of the rows' table, it is not worth noting which regions are in use.
const CROWDED: f64 = 0.25;

/// The user code and the kernel of any virtual machine, named as in perf's recordings.
static GUESTS: LazyLock<[Mapping; 2]> = LazyLock::new(|| {
    [("[guest]", ModuleKind::Anonymous), ("[guest.kernel]", ModuleKind::Kernel)].map(
        |(name, kind)| {
            let module = Module::new(name.into(), kind, None, None);
            Mapping { start: 0, end: u64::MAX, offset: 0, executable: true, module }
        },
    )
});

/// What decides a chain: the process, its two stacks, whether the top frame is the kernel's, and a
/// caller that the kernel's stack lacks.
type ChainKey = (ProcessKey, StackId, StackId, bool, Option<u64>);

/// A chain and the end of its user part. `None` for a new one that there is no room for.
type Callers = Option<(ChainId, Option<UnwindEnd>)>;

pub struct Resolver<'a> {
    pub(super) recording: &'a mut Recording,
    /// Takes the kernel's monotonic time to the timeline's clock.
    pub(super) clock_offset: u64,
    pub(super) copies: &'a Copies,
    tracker: &'a Tracker,
    containers: &'a mut Containers,
    plans: &'a [EventPlan],
    /// The trigger's own stacks, then those that were unwound from copies.
    stacks: [&'a Stacks; 4],
    tables: &'a mut Tables,
    /// The regions of code that the tables have heard of in this drain, by module.
    used: Option<HashSet<(u32, u64)>>,
    kernel: MappingId,
    last_mapping: Option<(&'a Mapping, MappingId)>,
    chains: HashMap<ChainKey, Callers>,
    scripts: ScriptResolver,
    hosted: HostedResolver,
    kernel_frames: KernelFrames,
    tasks: HashMap<(ProcessKey, Option<u32>, [u8; 16], u64), TaskId>,
}

/// A process at a moment.
#[derive(Clone, Copy)]
struct Moment<'a> {
    space: Option<&'a AddressSpace>,
    time: u64,
}

fn weight(count: &Count) -> Weight {
    Weight { samples: count.samples, period: count.period, latency: count.latency }
}

impl<'a> Resolver<'a> {
    pub fn new(
        (recording, clock_offset): (&'a mut Recording, u64),
        Follower { tracker, containers, tables, copies, .. }: &'a mut Follower,
        plans: &'a [EventPlan],
        own_stacks: [&'a Stacks; 2],
    ) -> Self {
        let stacks = [own_stacks[0], own_stacks[1], &copies.unwound[0], &copies.unwound[1]];
        let module = tracker.modules.kernel();
        let kernel = Mapping {
            start: KERNEL_START,
            end: u64::MAX,
            offset: KERNEL_START,
            executable: true,
            module,
        };
        Self {
            kernel: recording.intern_mapping(&kernel),
            recording,
            clock_offset,
            copies,
            tracker,
            containers,
            plans,
            stacks,
            used: (tables.rows.fill() > CROWDED).then(HashSet::default),
            tables,
            last_mapping: None,
            chains: HashMap::default(),
            scripts: ScriptResolver::default(),
            hosted: HostedResolver::default(),
            kernel_frames: KernelFrames::default(),
            tasks: HashMap::default(),
        }
    }

    pub(super) fn add_sample(&mut self, key: &CountKey, count: &Count, limit: &mut StackLimit) {
        if let Some(sample) = self.sample(key, count, limit) {
            let item = self.recording.add(sample, weight(count)) as u32;
            // The samples of one key lie within one tick, and all take the time of the first.
            let time = count.first_time.wrapping_add(self.clock_offset);
            self.recording.timeline.add(item, time..time, weight(count));
        }
    }

    /// `None` if the recording has no room. A wait's key must have the number of its event.
    pub(super) fn sample(
        &mut self,
        key: &CountKey,
        count: &Count,
        limit: &mut StackLimit,
    ) -> Option<Sample> {
        let admission = limit.admission(self.recording);
        if admission == Admission::None {
            limit.dropped[usize::from(key.event)] += count.samples;
            return None;
        }
        let has_room = admission == Admission::Whole;
        let moment = self.moment(key.process, count);
        let plan = self.plans.get(usize::from(key.event));
        let callers = self.callers(key, moment, has_room);
        let script = callers.and_then(|it| self.script(key, moment, it, has_room).ok());
        let callers = callers.filter(|_| script.is_some());
        // A wait's first frame is the tracing's own, and of no use without the rest.
        let first = self.stack(key.kernel_stack).0.first().filter(|_| callers.is_some());
        let top = first.copied().unwrap_or(0);
        let key = &if key.top == IN_KERNEL { CountKey { ip: top, top, ..*key } } else { *key };
        let (callers, unwind) = callers.unwrap_or_else(|| {
            limit.coarsened[usize::from(key.event)] += count.samples;
            (self.recording.intern_chain(&[]), Some(UnwindEnd::TooDeep))
        });
        let lacks_user_part = key.flags & CountKey::NO_USER_REGISTERS != 0;
        let memory =
            MemoryClass { data_source: key.data_source, latency_bucket: key.latency_bucket as u8 };
        Some(Sample {
            event: key.event,
            task: self.task(key.process, Some(key.thread), key.comm, key.cgroup),
            ip: if key.flags & CountKey::GUEST == 0 {
                self.locate(RawAddress::Instruction(key.ip), moment)
            } else {
                self.locate_in_guest(key.ip)
            },
            exact: key.flags & CountKey::EXACT != 0 && self.is_precise(key),
            top: (key.top != 0).then(|| self.locate(RawAddress::Instruction(key.top), moment)),
            callers,
            method: if key.flags & CountKey::UNWOUND != 0 {
                ChainMethod::Whole
            } else {
                ChainMethod::FramePointers
            },
            unwind: if lacks_user_part { Some(UnwindEnd::Unreadable) } else { unwind },
            evidence: plan
                .filter(|_| has_room)
                .and_then(|it| self.evidence(key, it.branches, moment)),
            memory: plan.is_some_and(|it| it.data_address || it.data_source).then_some(memory),
            wait: None,
            script: script.flatten(),
        })
    }

    fn script(
        &mut self,
        key: &CountKey,
        moment: Moment<'a>,
        (callers, unwind): (ChainId, Option<UnwindEnd>),
        has_room: bool,
    ) -> Result<Option<Id<ScriptStack>>, NoRoom> {
        let stack = self.stack(key.script_stack);
        if key.flags & CountKey::UNWOUND == 0 {
            return Ok(None);
        }
        let is_user = key.top != IN_KERNEL && (1..KERNEL_START).contains(&key.top);
        if stack.0.is_empty() {
            let moments = Moments {
                interrupt: (key.top, self.stack(key.user_stack).0),
                record: (key.ip, self.stack(key.record_stack).0),
                has_user_leaf: is_user,
            };
            let context = (&mut self.recording.scripts, &mut self.tables.runtimes.codes);
            return self.hosted.resolve(moments, context, has_room);
        }
        let top = is_user.then(|| self.locate(RawAddress::Instruction(key.top), moment));
        let context = (&mut *self.recording, &mut self.tables.runtimes);
        self.scripts.resolve((key.script_stack, stack), (top, callers, unwind), context, has_room)
    }

    pub(super) fn remembers(&self, process: ProcessKey, time: u64) -> bool {
        self.tracker.remembers(process, time)
    }

    fn is_precise(&self, key: &CountKey) -> bool {
        self.plans.get(usize::from(key.event)).is_some_and(|plan| plan.event.precise_level > 0)
    }

    /// Returns the samples for whose address there was no room.
    pub fn add_access(&mut self, key: &AccessKey, count: &Count) -> u64 {
        let moment = self.moment(key.process, count);
        let access = DataAccess {
            event: key.event as u16,
            task: self.task(key.process, None, key.comm, key.cgroup),
            ip: self.locate(RawAddress::Instruction(key.ip), moment),
            line: key.line,
            data_source: key.data_source,
        };
        let address = self.locate(RawAddress::Data(count.address), moment);
        self.recording.add_access(access, DataWeight { address, weight: weight(count) })
    }

    fn moment(&self, process: ProcessKey, count: &Count) -> Moment<'a> {
        Moment { space: self.tracker.space(process.pid, count.first_time), time: count.first_time }
    }

    fn task(
        &mut self,
        process: ProcessKey,
        tid: Option<u32>,
        comm: [u8; 16],
        cgroup: u64,
    ) -> TaskId {
        *self.tasks.entry((process, tid, comm, cgroup)).or_insert_with(|| {
            self.tables.note_sample(process.pid);
            let name = comm.split(|byte| *byte == 0).next().unwrap_or_default();
            let comm: Arc<str> = if process.pid == 0 {
                "swapper".into()
            } else {
                String::from_utf8_lossy(name).into()
            };
            let container = self.containers.of(process, cgroup);
            let tid = tid.filter(|_| process.pid != NO_PID);
            self.recording.intern_task(Task { pid: process.pid, tid, comm, container })
        })
    }

    fn locate(&mut self, raw: RawAddress, moment: Moment<'a>) -> Address {
        let mut address = Address { raw, mapping: None, kernel: raw.value() >= KERNEL_START };
        if address.kernel {
            let program = self.tracker.kernel_programs.find(address.lookup(), moment.time);
            address.mapping =
                Some(program.map_or(self.kernel, |program| self.recording.intern_mapping(program)));
        } else if let Some(mapping) =
            moment.space.and_then(|space| space.find(address.lookup(), moment.time))
        {
            mapping.module.open();
            let known = self.last_mapping.filter(|(last, _)| std::ptr::eq(*last, mapping));
            self.last_mapping =
                known.or_else(|| Some((mapping, self.recording.intern_mapping(mapping))));
            address.mapping = self.last_mapping.map(|(_, id)| id);
            let region = mapping.file_offset(address.lookup()) >> REGION_BITS;
            if self.used.as_mut().is_some_and(|used| used.insert((mapping.module.id(), region))) {
                self.tables.rows.note_use(&mapping.module, region);
            }
        }
        address
    }

    fn locate_in_guest(&mut self, value: u64) -> Address {
        let kernel = value >= KERNEL_START;
        let mapping = self.recording.intern_mapping(&GUESTS[usize::from(kernel)]);
        Address { raw: RawAddress::Instruction(value), mapping: Some(mapping), kernel }
    }

    pub(super) fn stack(&self, id: StackId) -> (&'a [u64], UnwindEnd) {
        let absent =
            (&[][..], if id == StackId::NONE { UnwindEnd::Unknown } else { UnwindEnd::NoTable });
        self.stacks.iter().find_map(|stacks| stacks.get(id)).unwrap_or(absent)
    }

    fn callers(&mut self, key: &CountKey, moment: Moment<'a>, has_room: bool) -> Callers {
        let top_is_kernel = key.top >= KERNEL_START;
        let module = &self.recording.mapping(self.kernel).module;
        let walked = if IS_ARM64 { self.stack(key.kernel_stack).0 } else { &[] };
        let skipped = self.kernel_frames.skipped_caller(module, key, walked);
        let chain_key = (key.process, key.kernel_stack, key.user_stack, top_is_kernel, skipped);
        let reusable = moment.space.is_none_or(AddressSpace::is_settled) && key.top != 0;
        if let Some(known) = self.chains.get(&chain_key).filter(|_| reusable) {
            return *known;
        }
        let kernel = self
            .stack(key.kernel_stack)
            .0
            .iter()
            .skip(usize::from(key.top == IN_KERNEL))
            .filter(|frame| (KERNEL_START..FIRST_MARKER).contains(frame));
        let (mut chain, mut callee) = (Vec::new(), key.top);
        for &frame in skipped.iter().chain(kernel) {
            let module = &self.recording.mapping(self.kernel).module;
            let is_return = !self.kernel_frames.is_exception_entry(module, callee);
            chain.push(self.locate(RawAddress::of_code(frame, is_return), moment));
            callee = frame;
        }
        let kernel_length = chain.len();
        let end = if key.flags & CountKey::UNWOUND != 0 {
            self.push_unwound(key.user_stack, moment, &mut chain)
        } else {
            self.push_walked(key, moment, &mut chain)
        };
        let has_user_part = chain.len() > kernel_length || key.top != 0 && !top_is_kernel;
        let id = match has_room {
            true => Some(self.recording.intern_chain(&chain)),
            false => self.recording.chains.find(&chain),
        };
        let result = id.map(|id| (id, has_user_part.then_some(end)));
        if reusable {
            self.chains.insert(chain_key, result);
        }
        result
    }

    fn push_unwound(
        &mut self,
        id: StackId,
        moment: Moment<'a>,
        chain: &mut Vec<Address>,
    ) -> UnwindEnd {
        let (frames, end) = self.stack(id);
        let raw = |frame: &u64| RawAddress::of_code(frame & !INTERRUPTED, frame & INTERRUPTED == 0);
        let addresses = frames.iter().filter(|it| ScriptFrame::among_addresses(**it).is_none());
        chain.extend(addresses.map(|frame| self.locate(raw(frame), moment)));
        end
    }

    /// The kernel follows whatever the frame pointer holds, so the chain ends at the first entry that is not code.
    fn push_walked(
        &mut self,
        key: &CountKey,
        moment: Moment<'a>,
        chain: &mut Vec<Address>,
    ) -> UnwindEnd {
        let frames = self.stack(key.user_stack).0;
        let is_saved_chain = self.is_precise(key);
        let walked = 1 + frames.len() + if is_saved_chain { chain.len() } else { 0 };
        let code_is_known = moment.space.is_some_and(|space| space.mappings().next().is_some());
        let mut is_return = key.top < KERNEL_START;
        for &frame in frames.iter().filter(|frame| (1..FIRST_MARKER).contains(frame)) {
            let address = self.locate(RawAddress::of_code(frame, is_return), moment);
            let is_code =
                address.mapping.map_or(!code_is_known, |id| self.recording.mapping(id).executable);
            if is_return && (address.kernel || !is_code) {
                return UnwindEnd::Unknown;
            }
            chain.push(address);
            is_return = true;
        }
        if walked >= MAX_CHAIN { UnwindEnd::TooDeep } else { UnwindEnd::Unknown }
    }

    fn evidence(
        &mut self,
        key: &CountKey,
        kind: Option<BranchKind>,
        moment: Moment<'a>,
    ) -> Option<Box<Evidence>> {
        let mut evidence = Evidence::default();
        if key.flags & CountKey::HAS_SP_DIFFERENCE != 0 && key.top < KERNEL_START {
            evidence.sp_difference = Some(key.sp_difference.into());
        }
        let mut chain = Vec::new();
        if key.record_stack != StackId::NONE {
            let end = self.push_unwound(key.record_stack, moment, &mut chain);
            evidence.record_callers = Some((self.recording.intern_chain(&chain), end));
        }
        if key.branches != StackId::NONE {
            chain = self
                .stack(key.branches)
                .0
                .iter()
                .map(|address| self.locate(RawAddress::Instruction(*address), moment))
                .collect();
            let id = Some(self.recording.intern_chain(&chain));
            match kind {
                Some(BranchKind::CallStack) => evidence.call_stack = id,
                _ => evidence.branches = id,
            }
        }
        (evidence != Evidence::default()).then(|| Box::new(evidence))
    }
}

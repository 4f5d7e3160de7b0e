//! Turns sample records into the recording's distinct samples.

use std::hash::{BuildHasher, Hash};

use collector_common::counts::CACHE_LINE;
use foldhash::quality::RandomState;

use super::chain::{Chains, Context};
use super::format::{Attr, BranchFilter, Field, Mode, RawSample};
use super::machine::Machine;
use super::recorder::Recorder;
use crate::HashMap;
use crate::model::{
    Address, ChainId, ChainMethod, DataAccess, DataWeight, Evidence, MemoryClass, RawAddress,
    Sample, TaskId, Weight,
};
use crate::process::Recording;

/// The cache is emptied at this size, just before its table would double.
const MAX_CACHED: usize = 7 << 15;
/// The kernel's `PERF_MEM_NA`: every part of the data source says "not available".
const NO_DATA_SOURCE: u64 = 0x1e_0508_0021;
/// The bits of a data source that say load, store, prefetch or execute.
const KNOWN_OPERATION: u64 = 0b1_1110;

pub struct Samples {
    recorder: Recorder,
    chains: Chains,
    /// Sample indexes by a 128-bit hash of the raw fields, which is all that a repeat costs.
    seen: HashMap<(u64, u64), usize>,
    hashers: [RandomState; 2],
    branches: Vec<Address>,
}

impl Samples {
    pub fn new(recorder: Recorder, method: ChainMethod) -> Self {
        let (seen, hashers, branches) = Default::default();
        Self { recorder, chains: Chains::new(recorder, method), seen, hashers, branches }
    }

    /// The sample's index in the recording, where it is entered with no weight if it is new.
    pub fn intern(
        &mut self,
        raw: &RawSample,
        attr: &Attr,
        event: u16,
        machine: &mut Machine,
        recording: &mut Recording,
    ) -> usize {
        let task = machine.threads.task(raw.pid, raw.tid, recording);
        let described = &recording.events[usize::from(event)];
        let is_precise = self.recorder.is_precise(raw, attr);
        // DWARF mode asks for data addresses with every event, though cycles have no use for them.
        let memory =
            memory_class(raw).filter(|_| !(described.measures_time && attr.has(Field::UserStack)));
        let view = machine.view(raw.pid);
        let key = (!attr.has(Field::UserStack) && !attr.has(Field::Branches)).then(|| {
            let identity = (event, task, view.epoch, raw.mode as u8, raw.exact);
            let record =
                (raw.ip, self.record_sp(raw, is_precise), self.recorder.link_register(raw), memory);
            self.fingerprint((identity, record, raw.chain.bytes, raw.deferred_chain.bytes))
        });
        if let Some(&index) = key.and_then(|key| self.seen.get(&key)) {
            return index;
        }
        let mut at = Context { raw, attr, is_precise, view, recording };
        let sample = Sample { memory, ..self.resolve(event, task, &mut at) };
        let index = recording.add(sample, Weight::default());
        if self.seen.len() >= MAX_CACHED {
            self.seen.clear();
        }
        self.seen.extend(key.map(|key| (key, index)));
        index
    }

    /// The sample's task and stack as those of `event`. It is not entered.
    pub fn describe(
        &mut self,
        raw: &RawSample,
        attr: &Attr,
        event: u16,
        machine: &mut Machine,
        recording: &mut Recording,
    ) -> Sample {
        let task = machine.threads.task(raw.pid, raw.tid, recording);
        let view = machine.view(raw.pid);
        self.resolve(event, task, &mut Context { raw, attr, is_precise: false, view, recording })
    }

    /// Adds one occurrence to the sample at `index`.
    pub fn count(
        &self,
        raw: &RawSample,
        index: usize,
        machine: &mut Machine,
        recording: &mut Recording,
    ) -> Option<()> {
        let weight = raw.weight();
        let (&Sample { event, task, ip, memory, .. }, total) =
            recording.samples.get_index_mut(index)?;
        *total += weight;
        let MemoryClass { data_source, .. } = memory.filter(|_| raw.data_address != 0)?;
        // Kernel code touches user memory too.
        let mode = self
            .recorder
            .mode_of(raw.data_address, if raw.mode.is_guest() { raw.mode } else { Mode::User });
        let address =
            machine.view(raw.pid).address(RawAddress::Data(raw.data_address), mode, recording);
        let line = raw.data_address & !(CACHE_LINE - 1);
        let access = DataAccess { event, task, ip, line, data_source };
        let dropped = recording.add_access(access, DataWeight { address, weight });
        recording.events[usize::from(event)].add_dropped_addresses(dropped);
        Some(())
    }

    fn fingerprint(&self, fields: impl Hash) -> (u64, u64) {
        (self.hashers[0].hash_one(&fields), self.hashers[1].hash_one(&fields))
    }

    fn resolve(&mut self, event: u16, task: TaskId, at: &mut Context) -> Sample {
        let raw = at.raw;
        let ip =
            at.address(RawAddress::Instruction(raw.ip), self.recorder.mode_of(raw.ip, raw.mode));
        let (method, unwind) = self.chains.build(ip, at);
        let top = self.chains.frames.first().copied();
        let callers = at.recording.intern_chain(self.chains.frames.get(1..).unwrap_or_default());
        let evidence = top.filter(|_| at.is_precise).map(|top| self.evidence(ip, top, at));
        let evidence = evidence.filter(|evidence| *evidence != Evidence::default()).map(Box::new);
        let exact = raw.exact;
        Sample {
            event,
            task,
            ip,
            exact,
            top,
            callers,
            method,
            unwind,
            evidence,
            memory: None,
            wait: None,
            script: None,
        }
    }

    fn evidence(&mut self, ip: Address, top: Address, at: &mut Context) -> Evidence {
        let mut evidence =
            Evidence { record_sp: self.record_sp(at.raw, true), ..Evidence::default() };
        let records = |filter| at.attr.records_branches(filter);
        let has_every_call_and_return = records(BranchFilter::Any)
            || records(BranchFilter::AnyCall) && records(BranchFilter::AnyReturn);
        if records(BranchFilter::CallStack) {
            evidence.call_stack = self.intern_branches(at);
        } else if has_every_call_and_return && at.in_one_function(ip, top) == Some(false) {
            // The last branches hardly ever repeat, so they are kept only where they are of use.
            evidence.branches = self.intern_branches(at);
        }
        evidence
    }

    /// Only PEBS puts the record's registers in place of the interrupt's.
    fn record_sp(&self, raw: &RawSample, is_precise: bool) -> Option<u64> {
        let perf = self.recorder.instruction_set()?.perf();
        let is_pebs = is_precise && perf.has_precise_levels && !self.recorder.is_amd;
        raw.interrupt_registers.filter(|_| is_pebs)?.get(perf.sp)
    }

    fn intern_branches(&mut self, at: &mut Context) -> Option<ChainId> {
        self.branches.clear();
        for value in at.raw.branches().flat_map(<[u64; 2]>::from) {
            let mode = self.recorder.mode_of(value, Mode::User);
            self.branches.push(at.address(RawAddress::Instruction(value), mode));
        }
        (!self.branches.is_empty()).then(|| at.recording.intern_chain(&self.branches))
    }
}

/// `None` where the event left all of the fields empty.
fn memory_class(raw: &RawSample) -> Option<MemoryClass> {
    let data_source = raw.data_source.unwrap_or(NO_DATA_SOURCE);
    let latency_bucket = (u64::BITS - raw.latency.leading_zeros()) as u8;
    (raw.data_address != 0 || raw.latency != 0 || data_source & KNOWN_OPERATION != 0)
        .then_some(MemoryClass { data_source, latency_bucket })
}

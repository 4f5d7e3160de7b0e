//! Adds the sample to the counts.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::maps::HashMap;
use aya_ebpf::programs::PerfEventContext;
use aya_log_ebpf::warn;
use collector_common::counts::{AccessKey, CACHE_LINE, Count};
use collector_common::request::DRAIN_REQUEST;
use collector_common::store::BLOCK_WORDS;

use super::kernel;
use super::maps::{ACCESSES_0, ACCESSES_1, COUNTS_0, COUNTS_1, config};
use super::scratch::Sampler;

#[inline(always)]
pub fn count(sampler: &mut Sampler) {
    let counts = if sampler.half() == 0 { &COUNTS_0 } else { &COUNTS_1 };
    if sampler.scratch.store_full != 0 {
        sampler.totals().stack_store_full += 1;
    } else if let Some(new_keys) = add(counts, &sampler.scratch.key, &sampler.scratch.count) {
        sampler.half_state().keys += new_keys;
        if sampler.scratch.count.address != 0 {
            count_access(sampler);
        }
    } else {
        warn!(&PerfEventContext::new(sampler.context), "the count map is full: a sample is lost");
        sampler.totals().count_map_full += 1;
    }
    request_drain_if_filling(sampler);
}

/// Returns how many keys it added, or `None` if the map is full.
#[inline(always)]
fn add<K>(map: &'static HashMap<K, Count>, key: &K, sample: &Count) -> Option<u64> {
    let Some(total) = kernel::own_value(map, key) else {
        return map.insert(key, sample, BPF_NOEXIST.into()).ok().map(|()| 1);
    };
    total.samples += 1;
    total.period += sample.period;
    total.latency += sample.latency;
    total.last_time = sample.last_time;
    Some(0)
}

#[inline(never)]
fn count_access(sampler: &mut Sampler) {
    let accesses = if sampler.half() == 0 { &ACCESSES_0 } else { &ACCESSES_1 };
    let scratch = &mut *sampler.scratch;
    let key = &scratch.key;
    scratch.access = AccessKey {
        process: key.process,
        comm: key.comm,
        cgroup: key.cgroup,
        ip: key.ip,
        line: scratch.count.address & !(CACHE_LINE - 1),
        data_source: key.data_source,
        cpu: key.cpu,
        event: key.event.into(),
    };
    match add(accesses, &scratch.access, &scratch.count) {
        Some(new_keys) => sampler.half_state().keys += new_keys,
        None => sampler.totals().data_addresses_dropped += 1,
    }
}

#[inline(always)]
fn request_drain_if_filling(sampler: &mut Sampler) {
    let half = sampler.half_state();
    let stored_words = half.block * BLOCK_WORDS as u64 + half.used;
    let filling = half.keys >= config!(drain_at_keys).into()
        || stored_words >= u64::from(config!(store_blocks)) * (BLOCK_WORDS as u64 / 3);
    if filling && half.drain_requested == 0 {
        let mut request = DRAIN_REQUEST;
        half.drain_requested = kernel::send(&mut request, size_of::<u64>() as u64).into();
    }
}

//! The thread that judges and names slices, and adds them to the history.

use super::Shared;
use super::backlog::{Content, Waiting};
use super::history::Slice;
use crate::files::Module;
use crate::model::Profile;
use crate::process::Recording;
use crate::symbolize::Symbolizer;
use crate::{IndexMap, IndexSet};

/// Lets go of all who wait for a slice, however the thread ends.
struct Ending<'a>(&'a Shared);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.history.close();
        self.0.sampler.stop();
    }
}

pub fn run(shared: &Shared) -> anyhow::Result<()> {
    let _ending = Ending(shared);
    let mut namer = Namer::new();
    while let Some(batch) = shared.backlog.take() {
        if batch.iter().any(|waiting| matches!(waiting.content, Content::Dropped(_))) {
            tracing::warn!("samples were dropped: naming them takes too long");
        }
        for (cut, profile) in namer.name(batch) {
            shared.metrics.note_profile(&profile);
            shared.history.add(Slice::pack(cut, &profile)?);
        }
        namer.rest();
        shared.metrics.note_workers(namer.0.workers_cpu_time());
    }
    Ok(())
}

/// Turns the backlog's batches into profiles, in bounded memory however long it lives.
pub(crate) struct Namer(Symbolizer);

impl Namer {
    pub fn new() -> Self {
        Self(Symbolizer::remembering())
    }

    /// Each slice's cut and profile, in order.
    pub fn name(&mut self, batch: Vec<Waiting>) -> impl Iterator<Item = (u64, Profile)> {
        if batch.len() > 1 {
            let recordings = batch.iter().filter_map(|waiting| match &waiting.content {
                Content::Recorded(recording) => Some(&**recording),
                Content::Dropped(_) => None,
            });
            name_together(recordings, &mut self.0);
        }
        batch.into_iter().map(|waiting| match waiting.content {
            Content::Recorded(recording) => (waiting.cut, name(&recording, &mut self.0)),
            Content::Dropped(losses) => (waiting.cut, *losses),
        })
    }

    /// Gives back the memory that the last batch took.
    pub fn rest(&mut self) {
        self.0.rest();
        crate::sys::allocator::return_free_memory();
    }
}

/// Unwinding and judging read from the files too, which would otherwise stay resident for weeks.
fn name(recording: &Recording, symbolizer: &mut Symbolizer) -> Profile {
    let profile = Profile::build(recording, symbolizer);
    let modules: IndexSet<&Module> = recording.mappings().map(|(_, it)| &*it.module).collect();
    modules.into_iter().for_each(Module::release);
    profile
}

/// Has each module's symbols read once for all the recordings. The symbolizer remembers them.
fn name_together<'a>(recordings: impl Iterator<Item = &'a Recording>, symbolizer: &mut Symbolizer) {
    let mut wanted = IndexMap::<&Module, Vec<u64>>::default();
    for recording in recordings {
        let leaves = recording.samples.keys().flat_map(|it| it.top.iter().chain([&it.ip]));
        for address in leaves.chain(recording.chains.addresses()) {
            if let Some(mapping) = address.mapping.map(|id| recording.mapping(id)) {
                let offset = mapping.file_offset(address.lookup());
                wanted.entry(&mapping.module).or_default().push(offset);
            }
        }
    }
    for (module, mut offsets) in wanted.into_iter().filter(|(it, _)| Symbolizer::remembers(it)) {
        offsets.sort_unstable();
        offsets.dedup();
        symbolizer.symbolize(module, &offsets);
    }
}

//! The whole flow: a source's recording is judged, named and merged into a profile.

mod builder;
mod input;
mod merger;
mod notices;
mod rename;
mod scripts;
mod waits;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use self::builder::Builder;
use self::input::Content;
pub(crate) use self::input::Input;
use self::merger::Merger;
use crate::model::{Address, Filter, Judgement, Profile, View};
use crate::process::Recording;
use crate::symbolize::Symbolizer;
use crate::{IndexSet, skid};

const FREED_AT_ONCE: usize = 1 << 14;

impl Profile {
    pub fn build(recording: &Recording, symbolizer: &mut Symbolizer) -> Self {
        Self::build_indexed(recording, symbolizer).0
    }

    /// Also gives, for each of `recording.samples`, the index of its entry in `entries`.
    pub fn build_indexed(recording: &Recording, symbolizer: &mut Symbolizer) -> (Self, Vec<u32>) {
        let (judgements, addresses) = judge(recording);
        let mut builder = Builder::new(recording, &addresses, symbolizer);
        let entries: Vec<u32> = (recording.samples.iter().zip(judgements))
            .map(|((sample, weight), judgement)| builder.add(sample, &judgement, *weight))
            .collect();
        let mut profile = builder.finish(symbolizer);
        profile.timeline.merge(&recording.timeline, |sample| Some(entries[sample]));
        (profile, entries)
    }

    /// Like [`Self::build`], in half the memory: it frees the recording as the profile grows.
    pub(crate) fn from_recording(mut recording: Recording, symbolizer: &mut Symbolizer) -> Self {
        let (mut judgements, addresses) = judge(&recording);
        let mut samples = Vec::from_iter(std::mem::take(&mut recording.samples));
        let timeline = std::mem::take(&mut recording.timeline);
        let mut builder = Builder::new(&recording, &addresses, symbolizer);
        samples.reverse();
        judgements.reverse();
        let mut entries = Vec::new();
        while let Some(((sample, weight), judgement)) = samples.pop().zip(judgements.pop()) {
            entries.push(builder.add(&sample, &judgement, weight));
            if samples.len().is_multiple_of(FREED_AT_ONCE) {
                samples.shrink_to_fit();
                judgements.shrink_to_fit();
            }
        }
        let mut profile = builder.finish(symbolizer);
        drop(recording);
        profile.timeline.merge(&timeline, |sample| Some(entries[sample]));
        profile
    }
}

/// A judgement for each sample, and the addresses that need names.
fn judge(recording: &Recording) -> (Vec<Judgement>, IndexSet<Address>) {
    recording.mappings().for_each(|(_, mapping)| mapping.module.wait_for_file());
    let judgements = skid::judge(recording);
    let addresses = builder::addresses(recording, &judgements);
    (judgements, addresses)
}

impl Input {
    /// The profile in `path`, filtered. Symbols are sought in the stacks of `view`.
    pub(crate) fn open(&self, path: &Path, view: View) -> Result<Profile> {
        Ok(input::filter(self.whole(path)?, &Filter { view, ..self.filter.clone() }))
    }

    /// Like [`Self::open`], for the sum of several files.
    pub(crate) fn open_merged(&self, paths: &[PathBuf], view: View) -> Result<Profile> {
        let piped = paths.iter().filter(|path| *path == Path::new("-")).count();
        ensure!(piped < 2, "standard input can be read only once; name the other files");
        let mut merger = Merger::default();
        for path in paths {
            merger.add(self.whole(path)?, &input::name_of(path))?;
        }
        Ok(input::filter(merger.finish(), &Filter { view, ..self.filter.clone() }))
    }

    fn whole(&self, path: &Path) -> Result<Profile> {
        crate::sys::allocator::use_huge_pages();
        let mut profile = match self.read(path)? {
            Content::Recording(recording) => {
                Profile::from_recording(recording, &mut Symbolizer::default())
            }
            Content::Profile(profile) => profile,
        };
        if profile.origin.target.is_empty() {
            profile.origin.target = input::name_of(path);
        }
        Ok(profile)
    }
}

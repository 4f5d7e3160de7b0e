//! Drives the readings of one recording.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::deferred::Deferrals;
use super::format::{Field, Metadata, PerfFile, RawSample, Record};
use super::losses::{Losses, count};
use super::machine::{Machine, Modules};
use super::recorder::Recorder;
use super::replay::{Findings, Replay};
use super::samples::Samples;
use super::selection::{Args, Chain, Times, seconds};
use super::survey::{KERNEL, Survey};
use super::switches::Switches;
use super::{absent, events, source, switches};
use crate::arch;
use crate::files::{RecordedKernel, RecordedModules, SearchPaths};
use crate::model::{Architecture, ChainMethod, Origin};
use crate::process::Recording;

/// The options of `perf record` that widen it beyond its command, or keep only part of the time.
const NOT_ONE_JOB: (&str, &str) =
    ("aptuCGD", "all-cpus pid tid uid cpu cgroup delay control max-size overwrite switch-output");
/// Its other options whose value may be the next word.
const WITH_VALUE: (&str, &str) = (
    "ceFjkmor",
    "affinity branch-filter call-graph clang-opt clang-path clockid count event filter freq \
     mmap-flush mmap-pages num-thread-synthesize output pfm-events proc-map-timeout realtime \
     setup-filter switch-max-files switch-output-event synth vmlinux",
);
/// Those whose value, if any, is in the same word.
const WITH_OPTIONAL_VALUE: &str = "ISz";

/// A recording that has been read, and can be read again one sample at a time.
pub struct Import {
    pub recording: Recording,
    reader: Reader,
}

struct Reader {
    file: PerfFile,
    metadata: Metadata,
    survey: Survey,
    recorder: Recorder,
    modules: Modules,
    method: ChainMethod,
    times: Times,
    /// Each attr's index among the recording's events, if it is selected; then that of the waits.
    events: Vec<Option<u16>>,
}

impl Import {
    pub fn open(path: &Path, args: &Args, search: &SearchPaths) -> Result<Self> {
        let is_stdin = path == Path::new("-");
        let name = if is_stdin { Path::new("standard input") } else { path };
        source::open(path)
            .and_then(|(file, metadata)| Self::read(file, metadata, args, search))
            .with_context(|| format!("cannot read {}", name.display()))
    }

    pub fn from_file(file: File, args: &Args, search: &SearchPaths) -> Result<Self> {
        let (file, metadata) = source::open_file(file)?;
        Self::read(file, metadata, args, search)
    }

    /// Visits each selected sample in time order, with its index in `recording.samples`.
    pub fn for_each_sample(
        &mut self,
        mut visit: impl FnMut(usize, &RawSample) -> Result<()>,
    ) -> Result<()> {
        let known = self.recording.samples.len();
        let replayed = self.reader.replay(&mut self.recording, false, |index, raw| {
            ensure!(index < known, "the recording changed while it was being read; try again");
            visit(index, raw)
        });
        replayed.map(drop)
    }

    fn read(
        file: PerfFile,
        mut metadata: Metadata,
        args: &Args,
        search: &SearchPaths,
    ) -> Result<Self> {
        let survey = Survey::take(&file, &mut metadata)?;
        let kernel = RecordedKernel {
            build_id: metadata.build_ids.get(KERNEL).cloned(),
            release: metadata.release.clone(),
            hostname: metadata.hostname.clone(),
            reference: survey.kernel_reference.clone(),
        };
        let architecture = metadata.architecture.as_deref().unwrap_or_default();
        let recorded = RecordedModules::new(search.clone(), kernel)?.on_architecture(architecture);
        let modules = Modules::new(recorded, &metadata);
        let recorder = Recorder::new(&metadata);
        let method = match args.chain {
            Chain::Fp => ChainMethod::FramePointers,
            Chain::Whole => ChainMethod::Whole,
        };
        ensure!(
            args.time.is_none() || metadata.attrs.list.iter().any(|attr| attr.has(Field::Time)),
            "its samples have no times; leave out --time, or record with `perf record -T`"
        );
        let times = Times::new(
            args.time.as_ref(),
            &survey.span.clone().or(survey.switches.clone()).unwrap_or(0..=0),
        );
        let mut recording = Recording::default();
        let events;
        let has_waits = switches::are_recorded(&metadata, &survey);
        (recording.events, events) = events::select(&metadata, &args.events, has_waits)?;
        recording.architecture = recorder.architecture;

        let mut reader =
            Reader { file, metadata, survey, recorder, modules, method, times, events };
        let (findings, losses) = reader.replay(&mut recording, true, |_, _| Ok(()))?;
        reader.conclude(&findings, &losses, &mut recording);
        Ok(Self { recording, reader })
    }
}

impl Reader {
    fn replay(
        &mut self,
        recording: &mut Recording,
        is_first: bool,
        visit: impl FnMut(usize, &RawSample) -> Result<()>,
    ) -> Result<(Findings, Losses)> {
        let attrs = &self.metadata.attrs;
        let clock_offset = self.clock_offset();
        let waits = self.events.get(attrs.list.len()).copied().flatten().filter(|_| is_first);
        let sources = (&self.metadata, &self.survey);
        let mut replay = Replay {
            clock_offset: attrs.list.iter().all(|it| it.has(Field::Time)).then_some(clock_offset),
            switches: waits.map(|event| Switches::new(event, sources, &self.times, clock_offset)),
            attrs,
            events: &self.events,
            times: &self.times,
            machine: Machine::new(&self.metadata, &mut self.modules),
            samples: Samples::new(self.recorder, self.method),
            found: Findings {
                by_event: vec![Default::default(); recording.events.len()],
                ..Findings::default()
            },
            recording,
            is_first,
            visit,
        };
        let mut losses = Losses::new(attrs);
        let mut deferrals = Deferrals::new(attrs, self.file.endian);
        let step =
            &mut |time, record: Record, chain: Option<Record>| replay.step(time, record, chain);
        self.survey.timetable.read_in_order(
            &self.file,
            attrs,
            |record| _ = losses.note(record, attrs, &self.times),
            |time, record| deferrals.push(time, record, step),
        )?;
        deferrals.release(0, step)?;
        if let Some(switches) = replay.switches {
            switches.finish(self.survey.span.as_ref().map_or(0, |it| *it.end()), replay.recording);
        }
        Ok((replay.found, losses))
    }

    /// What takes the recording's times to 1970, or where that is not known, to about its start.
    fn clock_offset(&self) -> u64 {
        let spans = [&self.survey.span, &self.survey.switches].into_iter().flatten();
        let first = spans.map(|span| *span.start()).min().unwrap_or(0);
        let first = self.times.clip(first..u64::MAX).first().map_or(first, |span| span.start);
        self.origin(Some((first, first))).span().start.wrapping_sub(first)
    }

    fn conclude(&self, found: &Findings, losses: &Losses, recording: &mut Recording) {
        recording.origin = self.origin(found.span);
        recording.notices.extend(self.survey.warnings.iter().cloned());
        losses.charge(recording, &self.metadata.attrs, &self.events);
        for (event, found) in recording.events.iter_mut().zip(&found.by_event) {
            count(&mut event.lost, "malformed", found.malformed);
            count(&mut event.counters, "branch_records", found.branches);
            count(&mut event.counters, "user_chains_not_delivered", found.chains_not_delivered);
        }
        if let Some(first) = recording.events.first_mut() {
            count(&mut first.lost, "unknown_event", found.ownerless);
        }
        if let (None, Some(span)) = (found.span, &self.survey.span)
            && !self.times.is_everything()
        {
            let (first, last) = (seconds(*span.start()), seconds(*span.end()));
            let notice = format!("No sample was selected: their times go from {first} to {last}.");
            recording.notices.push(notice);
        }
        recording.notices.extend(absent::notice(recording));
        let is_asked = recording.events.iter().any(|event| event.precise_level > 0);
        if is_asked && recording.architecture == Architecture::Arm64 {
            recording.notices.push(arch::IGNORES_PRECISE_LEVEL.into());
        }
        let has_dumps = self.metadata.attrs.list.iter().any(|attr| attr.has(Field::UserStack));
        if has_dumps && arch::of(recording.architecture).is_none() {
            let notice =
                "Stack dumps are unwound for x86-64 and arm64 only; record with `--call-graph fp`.";
            recording.notices.push(notice.into());
        }
    }

    fn origin(&self, span: Option<(u64, u64)>) -> Origin {
        let (first, last) = span.unwrap_or_default();
        let started = self.metadata.clock_reference.and_then(|(wall, reference)| {
            wall.checked_add(Duration::from_nanos(first.saturating_sub(reference)))
        });
        let target = match self.metadata.command_line.split_first() {
            Some((program, arguments)) if !arguments.is_empty() => {
                format!("{} {}", program.rsplit('/').next().unwrap_or(program), arguments.join(" "))
            }
            _ => "a perf recording".into(),
        };
        let duration = Duration::from_nanos(last.saturating_sub(first));
        let ran_to_end = self.times.is_everything() && records_one_job(&self.metadata.command_line);
        Origin { target, started, duration, ran_to_end, ..Origin::default() }
    }
}

/// Whether it is a `perf record` of nothing but a command that perf starts, from start to end.
fn records_one_job(command_line: &[String]) -> bool {
    let mut words = command_line.iter().skip(1).skip_while(|word| word.starts_with('-'));
    if words.next().is_none_or(|word| word != "record") {
        return false;
    }
    while let Some(word) = words.next() {
        let takes_next = if word == "--" {
            return words.next().is_some();
        } else if let Some(option) = word.strip_prefix("--") {
            // perf accepts the start of a name.
            let name = option.split_once('=').map_or(option, |(name, _)| name);
            let is_among = |names: &str| names.split(' ').any(|it| it.starts_with(name));
            if is_among(NOT_ONE_JOB.1) {
                return false;
            }
            name == option && is_among(WITH_VALUE.1)
        } else if let Some(letters) = word.strip_prefix('-') {
            let has_value = |it| WITH_VALUE.0.contains(it) || WITH_OPTIONAL_VALUE.contains(it);
            let (flags, rest) = letters.split_at(letters.find(has_value).unwrap_or(letters.len()));
            if flags.contains(|it| NOT_ONE_JOB.0.contains(it)) {
                return false;
            }
            rest.len() == 1 && WITH_VALUE.0.contains(rest)
        } else {
            return true;
        };
        if takes_next {
            words.next();
        }
    }
    false
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_command_that_perf_starts_is_a_whole_job() {
        let is_job = |arguments: &str| {
            let line = format!("/usr/bin/perf {arguments}");
            super::records_one_job(&line.split(' ').map(String::from).collect::<Vec<_>>())
        };
        for line in [
            "record -- job -a",
            "record -gdo a.data job -p 1",
            "record -ecpu-clock -z job",
            "--no-pager record --call-graph dwarf --freq=99 --all-user job",
        ] {
            assert!(is_job(line), "{line}");
        }
        for line in [
            "record",
            "record -g --",
            "record -o a.data --event cycles",
            "record -ga sleep 1",
            "record -F 99 -p1 sleep 1",
            "record --call-graph fp --tid=1 sleep 1",
            "record --all-cpu sleep 1",
            "record -u me -- sleep 1",
            "record -C 0 job",
            "record -e cycles -G web job",
            "record -D 500 job",
            "sched record job",
        ] {
            assert!(!is_job(line), "{line}");
        }
    }
}

//! Source lines and inlined frames, read from DWARF in the worker process.

mod extract;
mod keeper;
mod linked;
mod messages;
mod plain;
mod prepared;

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use self::keeper::Keeper;
use self::messages::{Answer, Question};
use self::prepared::DwarfFile;
use super::texts::Texts;
use super::worker::{Allowance, Worker, answer_requests};
use crate::HashMap;
use crate::files::{Contents, ElfFile, Names, descriptor_path};
use crate::model::Symbol;
use crate::sys::worker::{Capabilities, Program, program};

static READER: Program = program!("COLLECTOR_DWARF_WORKER", Capabilities::None, |parent| {
    let mut kept = HashMap::default();
    answer_requests(parent, |question| answer(question, &mut kept))
});

#[derive(Default)]
pub(super) struct Dwarf {
    /// For the files whose tables are not kept.
    worker: Worker,
    keeper: Option<Keeper>,
}

/// Runs in the worker. It also returns the tables that it has built and does not keep.
fn answer(
    question: Question,
    kept: &mut HashMap<u64, plain::Tables>,
) -> (Answer, Option<plain::Tables>) {
    kept.retain(|key, _| question.kept.contains(key));
    let key = question.kept.first().copied();
    let known = key.and_then(|key| kept.remove(&key));
    if known.is_none()
        && let Some(answer) = linked::answer(&question)
    {
        return (answer, None);
    }
    let tables = match known.map_or_else(|| plain::open(&question), Ok) {
        Ok(tables) => tables,
        Err(error) => return (Answer::failed(format!("{error:#}")), None),
    };
    let answer = plain::answer(&tables, &question);
    match key {
        Some(key) => (answer, kept.insert(key, tables)),
        None => (answer, Some(tables)),
    }
}

impl Dwarf {
    pub fn keeping() -> Self {
        Self { keeper: Some(Keeper::new()), ..Self::default() }
    }

    pub fn rest(&mut self) {
        self.worker.stop();
        self.keeper.iter_mut().for_each(Keeper::forget_idle);
    }

    pub fn workers_cpu_time(&self) -> Duration {
        self.keeper.iter().map(|it| &it.worker).chain([&self.worker]).map(Worker::cpu_time).sum()
    }

    /// What `file`'s DWARF says of each address, or nothing if it has none that can be read.
    /// A function that it does not name has an empty name.
    pub fn describe(
        &mut self,
        file: &ElfFile,
        names: &Names,
        addresses: &[Option<u64>],
        texts: &mut Texts,
    ) -> Vec<Option<Symbol>> {
        let mut candidates = [&*file.contents].into_iter().chain(&names.debug);
        let Some(contents) = candidates.find(|contents| contents.binary().has_dwarf()) else {
            return Vec::new();
        };
        if !contents.binary().is_little_endian() || addresses.iter().all(Option::is_none) {
            return Vec::new();
        }
        let answer = self.read(file, contents, addresses);
        let answer = answer.unwrap_or_else(|error| Answer::failed(error.to_string()));
        if let Some(error) = &answer.error {
            file.note_problem(&format!(
                "lacks source lines, since its DWARF cannot be read: {error}"
            ));
        }
        if let Some(unit) = answer.missing_units.first() {
            file.note_problem(&format!(
                "lacks inlined frames, since {} is missing or from another build; put its .dwo files \
                 or its .dwp beside it",
                unit.path().display()
            ));
        }
        answer.symbols(texts)
    }

    fn read(
        &mut self,
        file: &ElfFile,
        contents: &Contents,
        addresses: &[Option<u64>],
    ) -> io::Result<Answer> {
        let key = contents.key_in_place();
        let prepared = match self.keeper.as_mut().and_then(|keeper| keeper.copy(key)) {
            Some(kept) => kept,
            None => {
                let prepared = Arc::new(DwarfFile::prepare(contents, file)?);
                self.keeper.iter_mut().for_each(|keeper| keeper.keep(key, &prepared));
                prepared
            }
        };
        let mut answer = self.ask(contents, &prepared, None, addresses);
        // Only the DWARF itself tells which split units these addresses need.
        if let Some(units) =
            answer.as_ref().ok().map(|it| &it.missing_units).filter(|it| !it.is_empty())
        {
            let split = prepared::split_units(file, units);
            // The first answer still has the lines.
            answer =
                split.and_then(|it| self.ask(contents, &prepared, Some(&it), addresses)).or(answer);
        }
        if let Some(keeper) = self.keeper.as_mut().filter(|_| !contents.is_intact()) {
            keeper.forget(key);
        }
        answer
    }

    fn ask(
        &mut self,
        contents: &Contents,
        prepared: &DwarfFile,
        split: Option<&File>,
        addresses: &[Option<u64>],
    ) -> io::Result<Answer> {
        let size = prepared.size.max(contents.binary().bytes().len() as u64)
            + split.map_or(Ok(0), |file| file.metadata().map(|it| it.len()))?;
        let allowance = Allowance {
            memory: (256 << 20) + 4 * size.min(2 << 30),
            cpu_seconds: 10 + (size >> 24).min(110),
        };
        let key = contents.key_in_place();
        let (main, supplement) = (&prepared.file, prepared.supplement.as_ref());
        let path = |file: &File| descriptor_path(file).into_os_string();
        let question = Question {
            path: path(main),
            supplement: supplement.map(path),
            split: split.map(path),
            addresses: addresses.into(),
            kept: self.keeper.as_ref().map(|it| it.keys_from(key)).unwrap_or_default(),
        };
        let files: Vec<_> =
            [Some(main), supplement, split].into_iter().flatten().map(File::as_fd).collect();
        let ask = |worker: &mut Worker| worker.ask(&READER, allowance, &files, &question);
        let reply = match self.keeper.as_mut().filter(|_| !question.kept.is_empty()) {
            Some(keeper) => {
                let is_alone = !keeper.worker.is_running();
                let reply = ask(&mut keeper.worker);
                if !keeper.worker.is_running() && (is_alone || reply.is_err()) {
                    keeper.note_large(key);
                }
                reply
            }
            None => ask(&mut self.worker),
        };
        reply.or_else(|error| match error.kind() {
            // This program cannot have a worker, so there are no limits.
            io::ErrorKind::Unsupported if contents.is_trusted() => {
                Ok(answer(question, &mut HashMap::default()).0)
            }
            io::ErrorKind::UnexpectedEof | io::ErrorKind::WouldBlock => {
                Err(io::Error::other("it is damaged, or takes too much memory or time"))
            }
            _ => Err(error),
        })
    }
}

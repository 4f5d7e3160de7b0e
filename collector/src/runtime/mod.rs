//! Interpreters: recognising one in a process, and naming the frames that are read from it.
//!
//! Each language is one folder. The walk itself is in `collector-common`, since BPF runs it too.

mod budget;
mod builds;
mod codes;
mod hosts;
pub(crate) mod hotspot;
pub(crate) mod python;
mod stepper;
pub(crate) mod v8;

use std::sync::Arc;

use anyhow::Result;
use aya::Ebpf;
use collector_common::counts::ProcessKey;
use collector_common::python::Interpreter;
use collector_common::request::{CodeRequest, V8_CODE_REQUEST};

use self::builds::Builds;
pub(crate) use self::codes::{Code, Codes};
pub(crate) use self::hosts::host_frames;
use self::hotspot::Jvms;
use self::python::Build;
pub(crate) use self::stepper::Stepper;
use crate::IndexSet;
use crate::files::Module;
use crate::process::{Mapping, Procfs};
use crate::sys::bpf_map::BpfMap;

const MAX_NOTICES: usize = 8;

/// About runtimes that we cannot read.
#[derive(Default)]
pub(crate) struct Notices(pub IndexSet<String>);

impl Notices {
    fn add(&mut self, notice: String) {
        self.0.extend(Some(notice).filter(|_| self.0.len() < MAX_NOTICES));
    }
}

pub(crate) struct Runtimes {
    pub codes: Codes,
    pub notices: Notices,
    pub jvms: Jvms,
    pub engines: v8::Engines,
    threads: python::Threads,
    interpreters: BpfMap<ProcessKey, Interpreter>,
    builds: Builds<Build>,
}

impl Runtimes {
    pub fn take(object: &mut Ebpf) -> Result<Self> {
        Ok(Self {
            codes: Codes::take(object)?,
            notices: Notices::default(),
            jvms: Jvms::take(object)?,
            engines: v8::Engines::new(),
            threads: python::Threads::default(),
            interpreters: BpfMap::take(object, "INTERPRETERS")?,
            builds: Builds::new(),
        })
    }

    pub fn build_in(&mut self, module: &Module) -> Option<Arc<Build>> {
        let binary = module.binary()?;
        self.builds.get(module, &mut self.notices, || Build::recognise(module, &binary))
    }

    pub fn learn(&mut self, request: CodeRequest, procfs: &Procfs) {
        if request.tag == V8_CODE_REQUEST {
            let reader = self.engines.reader(request.process, procfs, &mut self.notices);
            reader.map(|mut reader| reader.learn(request, &mut self.codes));
        } else if let Some(mut reader) = self.jvms.reader(request.process, procfs) {
            reader.learn(request, &mut self.codes);
        } else {
            self.codes.ask_again(request.id);
            // It had to make room, and is to be read again.
            self.jvms.changed.push(request.process.pid);
        }
    }

    /// That of the first of these mappings that has one.
    pub fn interpreter_among<'a>(
        &mut self,
        mappings: impl IntoIterator<Item = &'a Mapping>,
    ) -> Option<Interpreter> {
        mappings.into_iter().find_map(|mapping| self.build_in(&mapping.module)?.loaded_at(mapping))
    }

    /// Tells the program of the process's interpreter. False if it has none.
    pub fn publish(&mut self, process: ProcessKey, code: &[&Mapping]) -> bool {
        let interpreter = self.interpreter_among(code.iter().copied());
        interpreter.is_some_and(|it| self.interpreters.insert(&process, &it).is_ok())
    }

    pub fn withdraw(&self, process: ProcessKey) {
        self.interpreters.remove(&process);
    }
}

//! Steps through the frames of Java and JavaScript in one stack that userspace unwinds.

use collector_common::counts::ProcessKey;
use collector_common::unwind::{Memory, Registers, UnwindEnd};

use super::{Runtimes, hotspot, v8};
use crate::model::ModuleKind;
use crate::process::{AddressSpace, Mapping, Procfs};

pub(crate) struct Stepper<'a> {
    runtimes: &'a mut Runtimes,
    process: ProcessKey,
    procfs: &'a Procfs,
    space: &'a AddressSpace,
    /// Each is looked for once, at the first frame that may be its own.
    jvm: Option<Option<hotspot::Reader>>,
    v8: Option<Option<v8::Reader>>,
}

impl<'a> Stepper<'a> {
    pub fn new(
        runtimes: &'a mut Runtimes,
        process: ProcessKey,
        procfs: &'a Procfs,
        space: &'a AddressSpace,
    ) -> Self {
        Self { runtimes, process, procfs, space, jvm: None, v8: None }
    }

    /// Leaves a frame whose code is in `mapping`, and returns the script frame that it ran, if any.
    /// `None` if the frame is no runtime's.
    pub fn step(
        &mut self,
        mapping: &Mapping,
        registers: &mut Registers,
        stack: &mut impl Memory,
    ) -> Option<(Result<(), UnwindEnd>, Option<u64>)> {
        let Runtimes { jvms, engines, codes, notices, .. } = &mut *self.runtimes;
        if mapping.module.kind == ModuleKind::Anonymous {
            let jvm = self.jvm.get_or_insert_with(|| {
                jvms.look_at(self.process, (self.procfs, self.space), notices);
                jvms.reader(self.process, self.procfs)
            });
            if let Some(jvm) = jvm.as_mut().filter(|it| it.holds(registers.lookup_address())) {
                return Some(jvm.step(registers, stack, codes));
            }
        } else {
            engines.look_at(self.process, mapping, notices)?;
        }
        let v8 = self.v8.get_or_insert_with(|| engines.reader(self.process, self.procfs, notices));
        v8.as_mut()?.step(mapping, (registers, stack), codes)
    }
}

//! One look at a running JVM: steps through its frames, and reads the code that they run.

use std::sync::Arc;

use bytemuck::Zeroable;
use collector_common::counts::ProcessKey;
use collector_common::hotspot::Walk;
use collector_common::request::CodeRequest;
use collector_common::script::CodeId;
use collector_common::unwind::{Memory, Registers, UnwindEnd};

use super::jvm::Jvm;
use super::method::field;
use super::{Compiled, Method};
use crate::process::{LiveMemory, StackWords};
use crate::runtime::{Code, Codes};

pub(crate) struct Reader {
    jvm: Arc<Jvm>,
    memory: LiveMemory,
    walk: Walk,
}

impl Reader {
    pub(super) fn new(jvm: Arc<Jvm>, process: ProcessKey, mut memory: LiveMemory) -> Self {
        let mut walk = Walk::zeroed();
        (walk.vm, walk.salt) = (jvm.vm, process.salt());
        memory.files = Arc::clone(&jvm.archives);
        Self { jvm, memory, walk }
    }

    pub fn holds(&self, address: u64) -> bool {
        self.jvm.vm.holds(address)
    }

    /// Also returns the frame as the program would store it, if it runs a method.
    pub fn step(
        &mut self,
        registers: &mut Registers,
        stack: &mut impl Memory,
        codes: &mut Codes,
    ) -> (Result<(), UnwindEnd>, Option<u64>) {
        let stepped = self.walk.step(registers, &mut StackWords(stack), &mut self.memory);
        let frame = Some(self.walk.frame).filter(|frame| *frame != 0);
        frame.inspect(|_| self.learn(self.walk.code, codes));
        (stepped, frame)
    }

    /// Code that has been freed since gets no names, and never those of its successor.
    pub fn learn(&mut self, CodeRequest { id, address, .. }: CodeRequest, codes: &mut Codes) {
        if codes.get(id).is_some() {
            return;
        }
        let jvm = Arc::clone(&self.jvm);
        let code = jvm.budget.spend(|| {
            if self.holds(address) {
                return self.compiled(id, address, codes).map(Code::CompiledMethod);
            }
            let is_there = self.walk.identify_method(address, &mut self.memory)
                && [self.walk.code.id, self.walk.id_without_names()].contains(&id);
            let read = || Method::read(address, &self.jvm, &mut self.memory);
            is_there.then(read).flatten().map(|method| Code::Method(Arc::new(method)))
        });
        match code {
            Some(code) => codes.put(id, code),
            None => codes.ask_again(id),
        }
    }

    fn compiled(&mut self, id: CodeId, blob: u64, codes: &mut Codes) -> Option<Compiled> {
        let Self { jvm, memory, walk } = self;
        // A blob that is freed keeps its fields.
        let block = blob.wrapping_sub(jvm.vm.layout.block_size.into());
        field::<u8>(memory, block, jvm.fields.block_used).filter(|is_used| *is_used == 1)?;
        (walk.identify_compiled(blob, memory) && walk.code.id == id).then_some(())?;
        Compiled::read(blob, (jvm, memory), |address, memory| {
            walk.identify_method(address, memory).then_some(())?;
            if let Some(Code::Method(known)) = codes.get(walk.code.id) {
                return Some(Arc::clone(known));
            }
            let method = Arc::new(Method::read(address, jvm, memory)?);
            codes.put(walk.code.id, Code::Method(Arc::clone(&method)));
            Some(method)
        })
    }
}

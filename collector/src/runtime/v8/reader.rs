//! One look at a running V8: steps through its frames, and reads the code that they run.

use std::sync::Arc;

use bytemuck::Zeroable;
use collector_common::counts::ProcessKey;
use collector_common::request::CodeRequest;
use collector_common::script::{CodeId, ScriptFrame};
use collector_common::store::mix;
use collector_common::unwind::{Memory, Registers, UnwindEnd, step};
use collector_common::v8::Walk;

use super::compiled::{belongs_to, owner};
use super::engines::Engine;
use super::function::bytecode_of;
use super::heap::Heap;
use super::{Compiled, Function, Source};
use crate::model::ModuleKind;
use crate::process::{LiveMemory, Mapping, StackWords};
use crate::runtime::{Code, Codes};

/// In V8 11, the debugger's data for a function takes the place of its script, and leads to it.
const DEBUG_INFO_SCRIPT: u16 = 24;

pub(crate) struct Reader {
    engine: Arc<Engine>,
    memory: LiveMemory,
    walk: Walk,
    salt: u64,
}

impl Reader {
    pub(super) fn new(engine: Arc<Engine>, process: ProcessKey, memory: LiveMemory) -> Self {
        let mut walk = Walk::zeroed();
        walk.begin(engine.build.layout, process.salt());
        Self { engine, memory, walk, salt: process.salt() }
    }

    /// `None` for code that is not V8's. Also returns the frame as the program would store it.
    pub fn step(
        &mut self,
        mapping: &Mapping,
        (registers, stack): (&mut Registers, &mut impl Memory),
        codes: &mut Codes,
    ) -> Option<(Result<(), UnwindEnd>, Option<u64>)> {
        let address = registers.lookup_address();
        let is_builtin =
            self.engine.build.builtins_in(mapping).is_some_and(|it| it.contains(&address));
        (is_builtin || mapping.module.kind == ModuleKind::Anonymous).then_some(())?;
        self.walk.look_at::<true>(registers, is_builtin, &mut StackWords(stack), &mut self.memory);
        let frame = (self.walk.frame != 0).then(|| {
            let is_sure = self.walk.frame == ScriptFrame::FRAMELESS.0
                || self.confirm((is_builtin, registers.after_call == 0), codes).is_some();
            let frame = ScriptFrame(self.walk.frame);
            if is_sure { frame.0 } else { frame.with(CodeId::UNREADABLE, u64::MAX).0 }
        });
        Some((step(self.walk.rule, registers, stack), frame))
    }

    /// The stack may be older than the heap, and a young closure soon moves. Its code does not, so
    /// that must agree unless the function was pinned.
    fn confirm(&mut self, (is_builtin, is_top): (bool, bool), codes: &mut Codes) -> Option<()> {
        let heap = &mut Heap::new(&self.engine.build, &mut self.memory);
        let is_pinned = self.walk.is_pinned();
        (!is_pinned || self.walk.code.id != CodeId::UNREADABLE).then_some(())?;
        if !is_builtin {
            self.walk.begin_search();
            self.engine.budget.spend(|| {
                while self.walk.search(heap.memory) {}
                Some(())
            })?;
        }
        let start = self.walk.code.start;
        if start == 0 {
            let bytecode = bytecode_of(self.walk.code.address, heap);
            (is_pinned || bytecode? == self.walk.bytecode()).then_some(())?;
            return self.learn(self.walk.code, codes).then_some(());
        }
        if !is_pinned && let Some(shared) = owner(self.walk.code_object, heap) {
            self.walk.code.address = shared;
            self.walk.identify(heap.memory);
            self.walk.try_code_at(start, heap.memory).then_some(())?;
        }
        let (frame, request) = (self.walk.frame, self.walk.code);
        self.learn(request, codes);
        self.walk.frame = frame;
        (matches!(codes.get(request.id)?, Code::CompiledFunction(_)) || is_pinned && is_top)
            .then_some(())
    }

    /// Code that has moved or been freed since gets no names, and never those of its successor.
    pub fn learn(&mut self, request: CodeRequest, codes: &mut Codes) -> bool {
        if codes.get(request.id).is_some() {
            return true;
        }
        let engine = Arc::clone(&self.engine);
        let code = engine.budget.spend(|| self.read(request, codes));
        let is_read = code.map(|code| codes.put(request.id, code)).is_some();
        if !is_read {
            codes.ask_again(request.id);
        }
        is_read
    }

    fn read(&mut self, request: CodeRequest, codes: &mut Codes) -> Option<Code> {
        let Self { engine, memory, walk, salt } = self;
        let CodeRequest { id, address: shared, start, .. } = request;
        walk.code.address = shared;
        walk.identify(memory);
        if start != 0 {
            walk.aim_at(start);
            walk.try_code_at(start, memory).then_some(())?;
        }
        (walk.code.id == id && id != CodeId::UNREADABLE).then_some(())?;
        let (code, heap) = (walk.code_object, &mut Heap::new(&engine.build, memory));
        let mut functions = |shared, heap: &mut Heap| function(shared, (walk, *salt), heap, codes);
        Some(if start == 0 {
            Code::Function(functions(shared, heap)?.0)
        } else if belongs_to(code, shared, heap)? {
            Code::CompiledFunction(Compiled::read((code, shared), heap, functions)?)
        } else {
            // Code that is building its frame, or has given it up, may be found with its caller's.
            Code::SomewhereIn(functions(shared, heap)?.0)
        })
    }
}

fn function(
    shared: u64,
    (walk, salt): (&mut Walk, u64),
    heap: &mut Heap,
    codes: &mut Codes,
) -> Option<(Arc<Function>, Arc<Source>)> {
    walk.code.address = shared;
    let id = Some(walk.identify(heap.memory))
        .filter(|id| ![CodeId::NONE, CodeId::UNREADABLE].contains(id))?;
    let source = source(shared, salt, heap, codes)?;
    if let Some(Code::Function(known)) = codes.get(id) {
        return Some((Arc::clone(known), source));
    }
    let function = Arc::new(Function::read(shared, &source, heap)?);
    codes.put(id, Code::Function(Arc::clone(&function)));
    Some((function, source))
}

fn source(shared: u64, salt: u64, heap: &mut Heap, codes: &mut Codes) -> Option<Arc<Source>> {
    let (layout, types) = (heap.build.layout, &heap.fields().types);
    let mut script = heap.field(shared, layout.shared_script)?;
    if heap.kind(script)? != types.script {
        script = heap.field(script, DEBUG_INFO_SCRIPT)?;
        (heap.kind(script)? == types.script).then_some(())?;
    }
    let id = CodeId::hashed(mix(mix(salt, script), heap.field(script, layout.script_id)?));
    if let Some(Code::Source(known)) = codes.get(id) {
        return Some(Arc::clone(known));
    }
    let source = Arc::new(Source::read(script, heap)?);
    codes.put(id, Code::Source(Arc::clone(&source)));
    Some(source)
}

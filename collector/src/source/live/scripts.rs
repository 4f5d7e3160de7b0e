//! Names the Python frames of one drain, and places them among the native ones.

use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::sync::Arc;

use collector_common::script::{CodeId, ScriptFrame};
use collector_common::store::StackId;
use collector_common::unwind::UnwindEnd;

use crate::HashMap;
use crate::model::{
    Address, ChainId, Frame, HostedFrame, Id, Language, Line, MappingId, ScriptStack, Symbol, Table,
};
use crate::process::Recording;
use crate::runtime::python::Build;
use crate::runtime::{Code, Codes, Runtimes, host_frames};

pub struct NoRoom;

/// The script's stack, what the top frame is to the interpreter, and the native callers.
type Placing = (StackId, Option<Option<bool>>, ChainId, Option<UnwindEnd>);

#[derive(Default)]
pub struct ScriptResolver {
    /// Samples seldom share an instruction, but often all that decides their script frames.
    placed: HashMap<Placing, Option<Id<ScriptStack>>>,
    builds: HashMap<MappingId, Option<Arc<Build>>>,
    symbols: HashMap<u64, Option<Id<Symbol>>>,
}

impl ScriptResolver {
    /// `Ok(None)` if there are no frames to show. Without room, only a known stack is returned.
    pub fn resolve(
        &mut self,
        (id, stack): (StackId, (&[u64], UnwindEnd)),
        (top, callers, unwind): (Option<Address>, ChainId, Option<UnwindEnd>),
        (recording, runtimes): (&mut Recording, &mut Runtimes),
        has_room: bool,
    ) -> Result<Option<Id<ScriptStack>>, NoRoom> {
        let top = top.map(|address| self.loop_at(address, recording, runtimes));
        let placing = (id, top, callers, unwind);
        if let Some(known) = self.placed.get(&placing) {
            return Ok(*known);
        }
        let user = recording.chains.get(callers).filter(|address| !address.kernel);
        let callers = user.map(|address| self.loop_at(address, recording, runtimes));
        let loops: Vec<_> = top.into_iter().chain(callers).collect();
        let placed = self.place(stack, (&loops, unwind), (recording, runtimes), has_room)?;
        self.placed.insert(placing, placed);
        Ok(placed)
    }

    /// If the address is in the interpreter's loop: whether that runs calls inline.
    fn loop_at(
        &mut self,
        address: Address,
        recording: &Recording,
        runtimes: &mut Runtimes,
    ) -> Option<bool> {
        let id = address.mapping?;
        let mapping = recording.mapping(id);
        let build = self
            .builds
            .entry(id)
            .or_insert_with(|| runtimes.build_in(&mapping.module))
            .as_deref()?;
        build.is_loop(mapping.file_offset(address.lookup())).then(|| build.calls_inline())
    }

    fn place(
        &mut self,
        (words, end): (&[u64], UnwindEnd),
        (loops, unwind): (&[Option<bool>], Option<UnwindEnd>),
        (recording, runtimes): (&mut Recording, &mut Runtimes),
        has_room: bool,
    ) -> Result<Option<Id<ScriptStack>>, NoRoom> {
        let is_loop: Vec<bool> = loops.iter().map(Option::is_some).collect();
        let calls_inline = loops.contains(&Some(true));
        let are_whole = (unwind == Some(UnwindEnd::Whole), end == UnwindEnd::Whole);
        let (mut frames, symbols) = (Vec::new(), &mut recording.scripts.symbols);
        for (frame, host) in
            host_frames(words.iter().copied().map(ScriptFrame), &is_loop, are_whole)
        {
            let symbol = match self.symbols.entry(frame.0) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => {
                    let symbol = symbol(frame, &mut runtimes.codes);
                    *new.insert(symbol.map(|it| admit(symbols, it, has_room)).transpose()?)
                }
            };
            frames.extend(symbol.map(|symbol| HostedFrame { symbol, host }));
        }
        let Some(&outermost) = frames.last() else { return Ok(None) };
        if end != UnwindEnd::Whole {
            let symbol = symbols.intern(named(Frame::UNKNOWN_CALLERS));
            frames.push(HostedFrame { symbol, ..outermost });
        }
        let stack = ScriptStack {
            language: Language::Python,
            calls_inline,
            knows_first_caller: false,
            frames: frames.into(),
            sampled: None,
        };
        admit(&mut recording.scripts.stacks, stack, has_room).map(Some)
    }
}

pub fn admit<T: Hash + Eq>(
    table: &mut Table<T>,
    value: T,
    has_room: bool,
) -> Result<Id<T>, NoRoom> {
    if has_room { Ok(table.intern(value)) } else { table.find(&value).ok_or(NoRoom) }
}

fn symbol(frame: ScriptFrame, codes: &mut Codes) -> Option<Symbol> {
    const REASON: &str = "a Python function's name was not in memory, or there was no room for it";
    match codes.get(Some(frame.code()).filter(|code| *code != CodeId::NONE)?) {
        Some(Code::Python(code)) => code.symbol_at(frame.position()),
        _ => Some(unknown(REASON)),
    }
}

pub fn unknown(reason: &str) -> Symbol {
    Symbol { unknown: Some(reason.into()), ..named("[unknown]") }
}

fn named(function: &str) -> Symbol {
    Symbol { outer: Line { function: function.into(), ..Line::default() }, ..Symbol::default() }
}

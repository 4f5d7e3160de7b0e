//! Merges a sample's script frames into its stacks.
//!
//! They were read at the interrupt, so after skid only some are known to have been there.

use crate::HashMap;
use crate::model::{
    Entry, Frame, FrameKind, Id, Language, Line, ModuleKind, ScriptStack, Stack, Symbol, Tables,
    Unchecked, Verdict,
};
use crate::process::Recording;

/// A script frame, and the place of its host in a native stack that starts at the leaf.
type Placed = (Id<Frame>, Option<usize>);

#[derive(Default)]
pub(super) struct Weaver {
    /// By the recording's symbol.
    frames: HashMap<Id<Symbol>, Id<Frame>>,
    /// The native frames of stacks with generated code in them, as they are shown.
    hosts: HashMap<(Id<Frame>, Language), Id<Frame>>,
}

impl Weaver {
    pub(super) fn add(
        &mut self,
        entry: &mut Entry,
        (recording, script): (&Recording, Id<ScriptStack>),
        tables: &mut Tables,
    ) {
        let script = &recording.scripts.stacks[script];
        let [mut interrupt, mut repaired] =
            [entry.interrupt, entry.repaired].map(|stack| Vec::from_iter(tables.frames_of(stack)));
        if let Some(name) = script.language.generated_code() {
            for id in interrupt.iter_mut().chain(&mut repaired) {
                let known = self.hosts.entry((*id, script.language));
                *id = *known.or_insert_with(|| with_name_for_address(*id, name, tables));
            }
        }
        let mut frame_of = |symbol: Id<Symbol>| {
            *self.frames.entry(symbol).or_insert_with(|| {
                let symbol = tables.symbols.intern(recording.scripts.symbols[symbol].clone());
                script_frame(script.language, symbol, tables)
            })
        };
        let sampled =
            script.sampled.as_ref().map(|it| it.iter().copied().map(&mut frame_of).collect());
        let mut placed = Vec::new();
        for hosted in &script.frames {
            let frame = frame_of(hosted.symbol);
            let place = hosted.host.and_then(|it| interrupt.len().checked_sub(1 + usize::from(it)));
            placed.push((frame, place));
        }
        entry.interrupt = weave(&interrupt, &placed, tables).unwrap_or(entry.interrupt);
        let held = match entry.verdict {
            Verdict::Unchecked(Unchecked::NotPrecise) => moved(&placed, &interrupt, &repaired),
            _ if script.language != Language::Python => hosted_after_skid(
                (script.language, &placed),
                sampled,
                [&interrupt, &repaired],
                tables,
            ),
            Verdict::Consistent => moved(&placed, &interrupt, &repaired),
            _ => after_skid(script, &placed, [&interrupt, &repaired], tables),
        };
        entry.repaired = weave(&repaired, &held, tables).unwrap_or(entry.repaired);
    }
}

fn script_frame(language: Language, symbol: Id<Symbol>, tables: &mut Tables) -> Id<Frame> {
    tables.frames.intern(Frame { kind: FrameKind::Script(language), ..Frame::named(symbol) })
}

fn is_generated(id: Id<Frame>, tables: &Tables) -> bool {
    tables.frames[id].mapping.is_some_and(|it| tables.mappings[it].kind == ModuleKind::Anonymous)
}

/// Named for its address, generated code would split a function's stacks by call, and by run.
fn with_name_for_address(id: Id<Frame>, name: &str, tables: &mut Tables) -> Id<Frame> {
    let frame = tables.frames[id];
    if !is_generated(id, tables) || tables.symbols[frame.symbol].unknown.is_none() {
        return id;
    }
    let outer = Line { function: name.into(), ..Line::default() };
    let symbol = Symbol { outer, unknown: None, ..tables.symbols[frame.symbol].clone() };
    let symbol = tables.symbols.intern(symbol);
    tables.frames.intern(Frame { symbol, ..frame })
}

/// Frames with no host go last, behind a gap.
fn weave(native: &[Id<Frame>], script: &[Placed], tables: &mut Tables) -> Option<Stack> {
    let (hosted, beyond) = script.split_at(script.partition_point(|(_, host)| host.is_some()));
    let (mut frames, mut hosted) = (Vec::new(), hosted.iter().peekable());
    for (place, frame) in native.iter().enumerate() {
        while let Some((run, _)) = hosted.next_if(|(_, host)| *host == Some(place)) {
            frames.push(*run);
        }
        frames.push(*frame);
    }
    if !beyond.is_empty() && tables.frames[*frames.last()?].kind != FrameKind::Gap {
        let gap = Frame::gap(tables.intern_name(Frame::UNKNOWN_CALLERS, None));
        frames.push(tables.frames.intern(gap));
    }
    frames.extend(beyond.iter().map(|(frame, _)| frame));
    tables.intern_stack(&frames)
}

/// The same frames in a stack that has gained callers, or lost its outer ones.
fn moved(script: &[Placed], from: &[Id<Frame>], to: &[Id<Frame>]) -> Vec<Placed> {
    let mut rest = to.iter().enumerate().skip(1);
    let callers = from[1..].iter().map_while(|frame| rest.find(|it| it.1 == frame).map(|it| it.0));
    let places: Vec<usize> = [0].into_iter().chain(callers).collect();
    script
        .iter()
        .map(|(frame, host)| (*frame, host.and_then(|it| places.get(it).copied())))
        .collect()
}

/// A host that was in one call all along has the frames that it had. One that ran in between may
/// have called its innermost function since, or returned from another. Any other is new.
fn after_skid(
    script: &ScriptStack,
    placed: &[Placed],
    [interrupt, repaired]: [&[Id<Frame>]; 2],
    tables: &mut Tables,
) -> Vec<Placed> {
    let function = |id: &Id<Frame>| {
        let frame = &tables.frames[*id];
        (frame.mapping, &tables.symbols[frame.symbol].outer.function)
    };
    let pairs = || interrupt.iter().rev().zip(repaired.iter().rev());
    let unchanged = pairs().take_while(|(late, early)| late == early).count();
    let has_moved_on = pairs().nth(unchanged).is_some_and(|it| function(it.0) == function(it.1));
    let lasting = unchanged + usize::from(has_moved_on);
    let [first_late, first_early] = [interrupt.len() - lasting, repaired.len() - lasting];
    let mut held: Vec<Placed> = (placed.iter())
        .filter(|(_, host)| host.map_or(lasting > 0, |place| place >= first_late))
        .map(|(frame, host)| (*frame, host.map(|place| place - first_late + first_early)))
        .collect();
    let Some(&(_, Some(host))) = held.first() else { return Vec::new() };
    let is_loop = |frame| function(frame) == function(&repaired[host]);
    let lacks_a_run = repaired[..host].iter().any(is_loop);
    let may_have_changed = script.calls_inline && host == first_early;
    // The first frame of a run lasts as long as its host.
    if may_have_changed && held.get(1).is_some_and(|next| next.1 == Some(host)) {
        held.remove(0);
    }
    if may_have_changed || lacks_a_run {
        let symbol = tables.intern_name(Frame::SKID, None);
        held.insert(0, (script_frame(script.language, symbol, tables), Some(host)));
    }
    held
}

/// Each native frame runs its own functions, so those hold whose host is still at its address.
fn hosted_after_skid(
    (language, placed): (Language, &[Placed]),
    sampled: Option<Vec<Id<Frame>>>,
    [interrupt, repaired]: [&[Id<Frame>]; 2],
    tables: &mut Tables,
) -> Vec<Placed> {
    let is_gap = |id: &Id<Frame>| tables.frames[*id].kind == FrameKind::Gap;
    let repaired = &repaired[..repaired.iter().rposition(|id| !is_gap(id)).map_or(0, |it| it + 1)];
    let pairs = interrupt.iter().rev().zip(repaired.iter().rev());
    let unchanged = pairs.take_while(|(late, early)| late == early).count();
    let [first_late, first_early] = [interrupt.len() - unchanged, repaired.len() - unchanged];
    let changed = &repaired[..first_early];
    let may_run_script = |id: &Id<Frame>| {
        let name = &tables.symbols[tables.frames[*id].symbol].outer.function;
        is_generated(*id, tables) || name.starts_with("Builtins_")
    };
    let unnamed = changed.iter().rposition(may_run_script).filter(|_| !changed.iter().any(is_gap));
    let mut held: Vec<Placed> = match (sampled, unnamed) {
        (Some(frames), _) if [first_late, first_early] == [1, 1] => {
            frames.into_iter().map(|frame| (frame, Some(0))).collect()
        }
        (_, Some(host)) => {
            let symbol = tables.intern_name(Frame::SKID, None);
            vec![(script_frame(language, symbol, tables), Some(host))]
        }
        _ => Vec::new(),
    };
    held.extend(placed.iter().filter_map(|(frame, host)| {
        Some((*frame, Some(host.as_ref()?.checked_sub(first_late)? + first_early)))
    }));
    held
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{HostedFrame, Mapping, RawAddress, Task};

    /// Stacks are from the root. A native frame is `name@address`, and a script frame, in the
    /// interrupt's stack, follows its host. Returns the repaired stack's names.
    fn woven(interrupt: &str, repaired: &str, verdict: Verdict, calls_inline: bool) -> String {
        let (frames, sampled) = Default::default();
        let script = ScriptStack {
            language: Language::Python,
            calls_inline,
            knows_first_caller: false,
            frames,
            sampled,
        };
        woven_as(script, interrupt, repaired, verdict)
    }

    /// The native frames named `jit` are in anonymous memory. If `script` has sampled frames,
    /// they are its innermost function twice.
    fn woven_as(script: ScriptStack, interrupt: &str, repaired: &str, verdict: Verdict) -> String {
        let (mut tables, mut recording) = (Tables::default(), Recording::default());
        let generated = tables.mappings.intern(Mapping {
            start: 0,
            end: u64::MAX,
            offset: 0,
            path: "[anon]".into(),
            build_id: None,
            kind: ModuleKind::Anonymous,
            reference: None,
        });
        let mut frames = Vec::new();
        let mut stack = |text: &str| {
            let mut native = Vec::new();
            for word in text.split(' ') {
                if let Some((name, address)) = word.split_once('@') {
                    let address = RawAddress::Return(address.parse().unwrap());
                    let mapping = (name == "jit").then_some(generated);
                    let frame =
                        Frame { address, mapping, ..Frame::named(tables.intern_name(name, None)) };
                    native.insert(0, tables.frames.intern(frame));
                } else {
                    let outer = Line { function: word.into(), ..Line::default() };
                    let symbol =
                        recording.scripts.symbols.intern(Symbol { outer, ..Symbol::default() });
                    let host = (native.len() as u16).checked_sub(1);
                    frames.insert(0, HostedFrame { symbol, host });
                }
            }
            tables.intern_stack(&native).unwrap()
        };
        let (interrupt, repaired) = (stack(interrupt), stack(repaired));
        let sampled = script.sampled.map(|_| [frames[0].symbol, frames[0].symbol].into());
        let script = ScriptStack { frames: frames.into(), sampled, ..script };
        let script = recording.scripts.stacks.intern(script);
        let task = tables.tasks.intern(Task::default());
        let mut entry = Entry { interrupt, verdict, ..Entry::unchecked(0, task, repaired) };
        Weaver::default().add(&mut entry, (&recording, script), &mut tables);
        let name = |id| &*tables.symbols[tables.frames[id].symbol].outer.function;
        tables.frames_of(entry.repaired).rev().map(name).collect::<Vec<_>>().join(" ")
    }

    fn skidded(interrupt: &str, repaired: &str) -> String {
        woven(interrupt, repaired, Verdict::Repaired, true)
    }

    #[test]
    fn a_consistent_sample_keeps_all_even_among_restored_callers() {
        let interrupt = "main@1 loop@2 a b sort@3 loop@4 c";
        let shown =
            woven(interrupt, "main@1 loop@2 extra@9 sort@3 loop@5", Verdict::Consistent, true);
        assert_eq!(shown, "main loop a b extra sort loop c");
    }

    fn in_java(interrupt: &str, repaired: &str, has_stayed: bool) -> String {
        let (frames, sampled) = (Box::default(), has_stayed.then(Box::default));
        let script = ScriptStack {
            language: Language::Java,
            calls_inline: false,
            knows_first_caller: false,
            frames,
            sampled,
        };
        woven_as(script, interrupt, repaired, Verdict::Unchecked(Unchecked::UnknownBounds))
    }

    #[test]
    fn java_frames_hold_where_their_host_has_not_moved() {
        let interrupt = "main@1 jit@2 a b jit@3 c";
        assert_eq!(in_java(interrupt, "main@1 jit@2 jit@3", false), "main jit a b jit c");
        assert_eq!(in_java(interrupt, "main@1 jit@2 jit@4", true), "main jit a b jit c c");
        assert_eq!(in_java(interrupt, "main@1 jit@2 jit@4", false), "main jit a b jit [skid]");
        assert_eq!(in_java(interrupt, "main@1 jit@5", true), "main jit [skid]");
        assert_eq!(in_java("jit@2 a malloc@3", "jit@2 malloc@4", false), "jit a malloc");
    }

    #[test]
    fn frames_with_no_host_are_behind_a_gap() {
        let shown = woven("a b loop@2 c", "loop@2", Verdict::Consistent, true);
        assert_eq!(shown, "a b [unknown callers] loop c");
    }

    #[test]
    fn skid_within_one_call_from_the_loop_changes_nothing() {
        assert_eq!(skidded("loop@2 a b add@3 alloc@4", "loop@2 add@5"), "loop a b add");
    }

    #[test]
    fn skid_through_the_loop_costs_its_innermost_function() {
        assert_eq!(skidded("loop@2 a b add@3", "loop@6 sub@7"), "loop a [skid] sub");
        assert_eq!(skidded("loop@2 a b add@3", "loop@2 sub@7"), "loop a [skid] sub");
        assert_eq!(skidded("loop@2 a add@3", "loop@6"), "loop a [skid]");
    }

    #[test]
    fn a_loop_for_each_call_keeps_its_function() {
        let shown = woven("loop@2 a loop@2 b add@3", "loop@2 loop@6", Verdict::Repaired, false);
        assert_eq!(shown, "loop a loop b");
    }

    #[test]
    fn a_run_that_began_or_ended_in_the_skid_is_not_shown() {
        assert_eq!(skidded("loop@2 a sort@3 loop@4 key", "loop@2 sort@5"), "loop a sort");
        assert_eq!(skidded("loop@2 a sort@5", "loop@2 sort@3 loop@4"), "loop a [skid] sort loop");
        assert_eq!(skidded("main@1 loop@2 a", "other@8"), "other");
    }
}

//! What the viewer's script reads: a header in JSON, a zero byte, and the steps of all paths.

use std::io::{self, Write};

use serde::Serialize;

use super::summary::Summary;
use crate::HashMap;
use crate::model::{Function, FunctionId, FunctionKind, Source, Step, Table, Trust, Verdict};
use crate::text::printable;
use crate::view::gzipped;

/// A step is its function's index, and under that these two bits.
const INFERRED: u32 = 1;
const INLINED: u32 = 2;

#[derive(Default)]
pub(crate) struct Data {
    pub(super) header: Header,
    /// Those of each path that it does not share with the one before.
    steps: Vec<u32>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Header {
    pub title: String,
    /// Nanoseconds, as text since a number would lose them: since 1970, if `has_date`.
    pub span: [String; 2],
    pub has_date: bool,
    pub notices: Vec<String>,
    pub summaries: Vec<Summary>,
    pub stacks: &'static str,
    pub roots: Vec<&'static str>,
    pub measures: Vec<Measure>,
    pub functions: Vec<ShownFunction>,
    pub threads: Vec<Thread>,
    pub verdicts: Vec<ShownVerdict>,
    pub rows: Rows,
    pub timeline: Option<Timeline>,
    /// For each path, how many steps it shares with the one before, and how many follow.
    pub paths: Vec<[usize; 2]>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Measure {
    pub name: String,
    pub label: String,
    pub events: Vec<usize>,
    pub unit: &'static str,
    /// Its samples differ in length, so their number says little.
    pub has_waits: bool,
    pub baseline: Option<Baseline>,
}

/// The other file of a comparison. Pairs hold A, then B.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Baseline {
    pub event: usize,
    pub names: [String; 2],
    pub basis: &'static str,
    pub effective: [f64; 2],
    pub threshold: f64,
    pub whole_threshold: f64,
    pub scales: [f64; 2],
    pub steps: [f64; 2],
    pub whole_steps: [f64; 2],
    pub missing: [f64; 2],
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct ShownFunction {
    name: String,
    module: String,
    kind: &'static str,
    file: String,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Thread {
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub name: String,
    pub process: Option<String>,
    /// Its name tells more than its process's.
    pub is_named: bool,
    pub container: Option<String>,
    pub container_id: Option<String>,
}

#[derive(Default, Serialize)]
pub(super) struct ShownVerdict {
    pub name: &'static str,
    pub reason: Option<&'static str>,
    pub skid: Option<&'static str>,
    pub evidence: Option<&'static str>,
}

#[derive(Default, Serialize)]
pub(super) struct Rows {
    pub event: Vec<usize>,
    pub thread: Vec<usize>,
    pub verdict: Vec<usize>,
    pub samples: Vec<u64>,
    pub amount: Vec<u64>,
    /// The repaired path, and if any row's differ, the interrupt's and the spliced one.
    pub paths: Vec<Vec<usize>>,
}

#[derive(Default, Serialize)]
pub(super) struct Timeline {
    /// Nanoseconds: the start of bucket 0, on the clock of `span`.
    pub start: String,
    pub width: u64,
    pub row: Vec<u32>,
    pub first: Vec<u64>,
    pub buckets: Vec<u32>,
    pub samples: Vec<u64>,
    pub amount: Vec<u64>,
}

impl From<Trust> for ShownVerdict {
    fn from((verdict, skid, evidence): Trust) -> Self {
        let reason = match verdict {
            Verdict::Unchecked(reason) => Some(reason.name()),
            _ => None,
        };
        let (skid, evidence) = (skid.map(|it| it.name()), evidence.map(|it| it.name()));
        Self { name: verdict.name(), reason, skid, evidence }
    }
}

impl Data {
    /// Returns the index that each of `paths` gets. A function is one whether or not it is inlined,
    /// and their indexes follow their names.
    pub(super) fn set_paths<'a>(
        &mut self,
        (functions, sources): (&Table<Function>, &HashMap<FunctionId, Source>),
        paths: impl Iterator<Item = &'a [Step]> + Clone,
    ) -> Vec<usize> {
        let mut is_used = vec![false; functions.count()];
        paths.clone().flatten().for_each(|step| is_used[step.function.index()] = true);
        let used = functions.iter().filter(|(id, _)| is_used[id.index()]);
        let mut used: Vec<_> =
            used.map(|(id, it)| (show(it, sources.get(&id)), id.index(), it.inlined)).collect();
        used.sort_unstable();
        let (shown, mut codes) = (&mut self.header.functions, vec![0; functions.count()]);
        for (function, index, is_inlined) in used {
            let is_same = |last: &ShownFunction| {
                (&last.name, &last.module, last.kind)
                    == (&function.name, &function.module, function.kind)
            };
            if !shown.last().is_some_and(is_same) {
                shown.push(function);
            }
            codes[index] = (shown.len() as u32 - 1) << 2 | if is_inlined { INLINED } else { 0 };
        }
        let code = |it: &Step| codes[it.function.index()] | if it.inferred { INFERRED } else { 0 };
        let mut in_order: Vec<(Vec<u32>, usize)> =
            paths.map(|steps| steps.iter().map(code).collect()).zip(0..).collect();
        in_order.sort_unstable();
        let (mut places, mut previous) = (vec![0; in_order.len()], Vec::new());
        for (place, (steps, index)) in in_order.into_iter().enumerate() {
            let shared = steps.iter().zip(&previous).take_while(|(a, b)| a == b).count();
            self.steps.extend(&steps[shared..]);
            self.header.paths.push([shared, steps.len() - shared]);
            (places[index], previous) = (place, steps);
        }
        places
    }

    pub(super) fn encode(&self, out: &mut dyn Write) -> io::Result<()> {
        serde_json::to_writer(&mut *out, &self.header)?;
        out.write_all(&[0])?;
        // The lowest bytes of all steps, then the next, and so on: that compresses best.
        (0..4).try_for_each(|byte| {
            out.write_all(&Vec::from_iter(self.steps.iter().map(|it| it.to_le_bytes()[byte])))
        })
    }

    pub fn write_gzipped(&self, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(&gzipped::bytes(|out| self.encode(out))?)
    }
}

fn show(function: &Function, source: Option<&Source>) -> ShownFunction {
    let text = |text: Option<&str>| printable(text.unwrap_or_default()).into_owned();
    ShownFunction {
        name: text(Some(&function.name)),
        module: text(function.module.as_deref()),
        kind: match function.kind {
            FunctionKind::User => {
                source.and_then(|it| it.language).map_or("native", |it| it.name())
            }
            FunctionKind::Kernel => "kernel",
            FunctionKind::Skid => "skid",
            FunctionKind::UnknownCallers => "unknown_callers",
            // Paths have no roots here, so this is how a wait ends.
            FunctionKind::Group => "state",
        },
        file: text(source.and_then(|it| it.file.as_deref())),
    }
}

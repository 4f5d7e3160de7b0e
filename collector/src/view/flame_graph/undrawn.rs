//! The functions in the frames that are left out, so that a search counts them too.

use std::io::{self, Write};

use super::layout::Node;
use crate::model::{Branch, Function, Table};
use crate::text::printable;
use crate::view::gzipped;
use crate::{HashSet, IndexMap, IndexSet};

/// `None` if all is drawn. Otherwise JSON of the whole amount, the names, and the parts. A part is
/// the index of a node, an amount that goes on above it undrawn, and the indexes of the names there.
pub fn describe(nodes: &[Node], functions: &Table<Function>) -> io::Result<Option<String>> {
    let key = |it: &Branch| (it.paths().as_ptr(), it.depth);
    let drawn: HashSet<_> = nodes.iter().map(|node| key(&node.branch)).collect();
    let (mut names, mut parts) = (IndexSet::default(), IndexMap::<_, u64>::default());
    for (index, node) in nodes.iter().enumerate() {
        let children = node.branch.children().filter(|child| !drawn.contains(&key(child)));
        for (steps, tally) in children.flat_map(|child| child.paths()) {
            let above = steps[node.branch.depth..].iter();
            let mut above: Vec<_> =
                above.map(|it| names.insert_full(it.function).0 as u32).collect();
            above.sort_unstable();
            above.dedup();
            let sum = parts.entry((index, above)).or_default();
            *sum = sum.saturating_add(tally.amount);
        }
    }
    let Some(root) = nodes.first().filter(|_| !parts.is_empty()) else { return Ok(None) };
    let write = |out: &mut dyn Write| {
        let names = Vec::from_iter(names.iter().map(|id| printable(&functions[*id].name)));
        let parts = Vec::from_iter(parts.iter().map(|((node, above), sum)| (node, sum, above)));
        Ok(serde_json::to_writer(out, &(root.branch.total.amount, names, parts))?)
    };
    gzipped::text(write).map(Some)
}

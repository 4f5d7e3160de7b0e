//! Which nodes of a call tree are drawn, and where.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::HashMap;
use crate::model::{Branch, Function, Table};

/// Beyond this many, the narrowest frames are left out to keep the page quick.
const MAX_NODES: usize = 12_000;
const MAX_DEPTH: usize = 1024;

pub struct Node<'a> {
    pub branch: Branch<'a>,
    /// The amount to its left.
    pub offset: u64,
    /// The same node in another profile.
    pub counterpart: Option<Branch<'a>>,
}

/// Parents come first, and siblings in the order of their names.
pub fn layout<'a>(
    functions: &Table<Function>,
    root: Branch<'a>,
    other: Option<Branch<'a>>,
) -> Vec<Node<'a>> {
    let mut candidates = vec![Some(Node { branch: root, offset: 0, counterpart: other })];
    let mut widest = BinaryHeap::from([(root.total.amount, Reverse(0))]);
    let mut nodes = Vec::new();
    while nodes.len() < MAX_NODES
        && let Some((1.., Reverse(index))) = widest.pop()
        && let Some(node) = candidates[index].take()
    {
        let others = node.counterpart.iter().flat_map(Branch::children);
        let others: HashMap<_, _> = others.map(|other| (other.function(), other)).collect();
        let mut children: Vec<_> =
            node.branch.children().filter(|it| it.depth <= MAX_DEPTH).collect();
        children.sort_by_key(|child| child.function().map(|id| &functions[id]));
        let mut offset = node.offset;
        for branch in children {
            widest.push((branch.total.amount, Reverse(candidates.len())));
            let counterpart = others.get(&branch.function()).copied();
            candidates.push(Some(Node { branch, offset, counterpart }));
            offset = offset.saturating_add(branch.total.amount);
        }
        nodes.push(node);
    }
    nodes.sort_by_key(|node| (node.offset, node.branch.depth));
    nodes
}

// Which functions and stacks a search finds.

import type { Func } from "./data";
import type { Graph } from "./graph";
import type { Node, Tree } from "./tree";

export interface Matches {
  /** By function. */
  functions: Uint8Array;
  /** By stack: the depth of its deepest match, or 0. */
  depths: Uint32Array;
  isPattern: boolean;
}

function parsePattern(text: string, flags: string): RegExp | null {
  try {
    return new RegExp(text, flags);
  } catch {
    return null;
  }
}

/** As text in names; failing that, in modules; failing that, as a pattern. Capitals make it heed case. */
export function search(tree: Tree, text: string): Matches | null {
  if (!text) return null;
  const heedsCase = text !== text.toLowerCase();
  const where = (test: (it: Func) => boolean) =>
    new Uint8Array(tree.functions.length).map((_, index) => Number(test(tree.functions[index])));
  const holds = (name: string) => (heedsCase ? name : name.toLowerCase()).includes(text);
  let functions = where((it) => holds(it.name));
  if (!functions.includes(1)) functions = where((it) => holds(it.module));
  const pattern = functions.includes(1) ? null : parsePattern(text, heedsCase ? "" : "i");
  if (pattern) functions = where(({ name }) => pattern.test(name));
  return { functions, depths: tree.deepestMatches(functions), isPattern: pattern !== null && functions.includes(1) };
}

/** The amount in the stacks that hold a match. */
export function matchedAmount(tree: Tree, { depths }: Matches, amounts: Float64Array): number {
  return tree.rows.reduce((sum, row, stack) => (depths[stack] ? sum + amounts[row] : sum), 0);
}

/** Those that lie in no other, the widest first. */
export function matchedNodes(graph: Graph, matches: Matches): Node[] {
  const { tree, selection } = graph;
  const nodes: Node[] = [];
  for (let stack = 0; stack < tree.rows.length; stack++) {
    if (!matches.depths[stack] || !selection.widths[tree.rows[stack]]) continue;
    let depth = 1;
    while (!matches.functions[tree.functionAt(stack, depth)]) depth++;
    const node = tree.lineage(stack, depth)[depth];
    nodes.push(node);
    stack = node.end - 1;
  }
  return nodes.sort((left, right) => graph.width(right) - graph.width(left));
}

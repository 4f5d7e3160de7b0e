// Which functions and stacks a search finds.

import type { Func } from "./data";
import type { Tree } from "./tree";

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

/** Text that some name holds is no pattern. Capitals make either heed case. */
export function search(tree: Tree, text: string): Matches | null {
  if (!text) return null;
  const heedsCase = text !== text.toLowerCase();
  const where = (test: (it: Func) => boolean) =>
    new Uint8Array(tree.functions.length).map((_, index) => Number(test(tree.functions[index])));
  let functions = where(({ name }) => (heedsCase ? name : name.toLowerCase()).includes(text));
  const pattern = functions.includes(1) ? null : parsePattern(text, heedsCase ? "" : "i");
  if (pattern) functions = where(({ name }) => pattern.test(name));
  return { functions, depths: tree.deepestMatches(functions), isPattern: pattern !== null && functions.includes(1) };
}

/** The amount in the stacks that hold a match. */
export function matchedAmount(tree: Tree, { depths }: Matches, amounts: Float64Array): number {
  return tree.rows.reduce((sum, row, stack) => (depths[stack] ? sum + amounts[row] : sum), 0);
}

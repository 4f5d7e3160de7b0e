// The call tree. It is never built: sorted stacks that share a prefix lie together, so a node is a
// slice of them.

import { FLAG_BITS, type Func, type Measure, type Profile, pathsOf } from "./data";
import { findRoots } from "./roots";

/** The stacks from `first` up to `end`, which share `depth` functions. */
export interface Node {
  first: number;
  end: number;
  depth: number;
}

export const ALL: Func = { name: "all", module: "", kind: "root", file: "" };

export function hashText(text: string): number {
  let hash = 0x811c9dc5;
  for (let index = 0; index < text.length; index++) hash = Math.imul(hash ^ text.charCodeAt(index), 0x01000193);
  return hash >>> 0;
}

/** The same in any profile that has the function. */
export function functionHash({ name, module }: Func): number {
  return hashText(`${name}\0${module}`);
}

/** -1 if none has that hash, in base 36. */
export function findFunction({ functions }: Profile, name: string): number {
  const hash = Number.parseInt(name, 36);
  return name ? functions.findIndex((it) => functionHash(it) === hash) : -1;
}

export interface Shape {
  stacks: string;
  roots: string;
  isInverted: boolean;
  /** Only the stacks with this function, which start at it; or -1. */
  focus: number;
  /** Direct recursion is one frame. */
  foldsRecursion: boolean;
}

/** Reshapes one stack in place, and returns its length then: 0 if it lacks the focus. */
function reshape(steps: Uint32Array, { isInverted, focus, foldsRecursion }: Shape): number {
  if (isInverted) steps.reverse();
  if (focus < 0 && !foldsRecursion) return steps.length;
  let length = 0;
  for (const step of steps) {
    const func = step >>> FLAG_BITS;
    const isLeftOut = length
      ? foldsRecursion && func === steps[length - 1] >>> FLAG_BITS
      : focus >= 0 && func !== focus;
    if (!isLeftOut) steps[length++] = step;
  }
  return length;
}

export class Tree {
  readonly functions: Func[];
  readonly root: Node;
  readonly isFocused: boolean;
  /** The row of each stack. */
  readonly rows: number[];
  private readonly steps: Uint32Array;
  /** By row. */
  private readonly starts: Uint32Array;
  private readonly hashes: Uint32Array;
  /** A stack for each name that was given, which spares the search for it. */
  private readonly named = new Map<string, number>();

  constructor(profile: Profile, measure: Measure, shape: Shape) {
    const [paths, roots] = [pathsOf(profile, shape.stacks), findRoots(profile, shape.roots)];
    const events = measure.baseline ? [...measure.events, measure.baseline.event] : measure.events;
    const lengths = paths.map((path, row) =>
      events.includes(profile.rows.event[row])
        ? roots.steps[row].length + profile.starts[path + 1] - profile.starts[path]
        : 0,
    );
    const steps = new Uint32Array(lengths.reduce((sum, length) => sum + length, 0));
    const starts = new Uint32Array(paths.length + 1);
    const rows: number[] = [];
    paths.forEach((path, row) => {
      const stack = steps.subarray(starts[row], starts[row] + lengths[row]);
      if (stack.length) {
        stack.set(roots.steps[row]);
        stack.set(profile.steps.subarray(profile.starts[path], profile.starts[path + 1]), roots.steps[row].length);
      }
      starts[row + 1] = starts[row] + reshape(stack, shape);
      if (starts[row + 1] > starts[row]) rows.push(row);
    });
    // Paths come all but sorted, which spares the second sort most of its comparisons.
    if (!shape.isInverted) rows.sort((left, right) => paths[left] - paths[right]);
    rows.sort((left, right) => {
      const [leftEnd, rightEnd] = [starts[left + 1], starts[right + 1]];
      let [one, other] = [starts[left], starts[right]];
      for (; one < leftEnd && other < rightEnd; one++, other++) {
        const order = (steps[one] >>> FLAG_BITS) - (steps[other] >>> FLAG_BITS);
        if (order) return order;
      }
      return leftEnd - one - (rightEnd - other);
    });
    this.functions = roots.functions;
    this.root = { first: 0, end: rows.length, depth: 0 };
    this.isFocused = shape.focus >= 0;
    this.rows = rows;
    this.steps = steps;
    this.starts = starts;
    this.hashes = new Uint32Array(this.functions.length);
  }

  length(stack: number): number {
    return this.starts[this.rows[stack] + 1] - this.starts[this.rows[stack]];
  }

  /** The one that makes a node of this depth, from 1. */
  step(stack: number, depth: number): number {
    return this.steps[this.starts[this.rows[stack]] + depth - 1];
  }

  /** -1 for the root, and beyond the stack's end. */
  functionAt(stack: number, depth: number): number {
    return depth > 0 && depth <= this.length(stack) ? this.step(stack, depth) >>> FLAG_BITS : -1;
  }

  functionOf(node: Node): Func {
    return node.depth ? this.functions[this.functionAt(node.first, node.depth)] : ALL;
  }

  /** The first stack from `first` on whose function at `depth` comes after `func`. */
  private after(first: number, end: number, depth: number, func: number): number {
    let [low, stride] = [first, 1];
    // Most children are narrow.
    while (low + stride < end && this.functionAt(low + stride, depth) <= func) {
      low += stride;
      stride *= 2;
    }
    for (let high = Math.min(end, low + stride); low < high; ) {
      const middle = (low + high) >>> 1;
      if (this.functionAt(middle, depth) <= func) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  /** The stacks that end in `node`. */
  own({ first, end, depth }: Node): Node {
    return { first, end: this.after(first, end, depth + 1, -1), depth };
  }

  children(node: Node): Node[] {
    const [children, depth]: [Node[], number] = [[], node.depth + 1];
    for (let first = this.own(node).end; first < node.end; ) {
      const end = this.after(first, node.end, depth, this.functionAt(first, depth));
      children.push({ first, end, depth });
      first = end;
    }
    return children;
  }

  /** The nodes from the root to `depth` that hold `stack`. */
  lineage(stack: number, depth: number): Node[] {
    const nodes = [this.root];
    for (let level = 1; level <= depth; level++) {
      const [parent, func] = [nodes[level - 1], this.functionAt(stack, level)];
      const first = this.after(parent.first, parent.end, level, func - 1);
      nodes.push({ first, end: this.after(first, parent.end, level, func), depth: level });
    }
    return nodes;
  }

  private hash(stack: number, depth: number): number {
    const start = this.starts[this.rows[stack]];
    let hash = 0;
    for (let place = start; place < start + depth; place++) {
      const func = this.steps[place] >>> FLAG_BITS;
      this.hashes[func] ||= functionHash(this.functions[func]);
      hash = Math.imul(hash ^ (hash >>> 15) ^ this.hashes[func], 0x2c1b3c6d);
    }
    return hash >>> 0;
  }

  /** A short name for the URL, which holds for other times and filters too. */
  name(node: Node): string {
    const name = node.depth ? `${node.depth}.${this.hash(node.first, node.depth).toString(36)}` : "";
    this.named.set(name, node.first);
    return name;
  }

  /** The lineage of the node of that name, or else the root alone. */
  find(name: string): Node[] {
    const [depth, hash] = name.split(".").map((part, index) => Number.parseInt(part, index ? 36 : 10));
    for (let stack = this.named.get(name) ?? 0; depth > 0 && stack < this.rows.length; stack++) {
      if (this.length(stack) >= depth && this.hash(stack, depth) === hash) return this.lineage(stack, depth);
    }
    return [this.root];
  }

  /** For each stack, the depth of its deepest function that `isMatch` has a 1 for, or 0. */
  deepestMatches(isMatch: Uint8Array): Uint32Array {
    const { rows, starts, steps } = this;
    return new Uint32Array(rows.length).map((_, stack) => {
      const start = starts[rows[stack]];
      let end = starts[rows[stack] + 1];
      while (end > start && !isMatch[steps[end - 1] >>> FLAG_BITS]) end--;
      return end - start;
    });
  }

  /** Gives the sum of a value of each row over any node, at once. */
  summing(value: (row: number) => number): (node: Node) => number {
    const sums = new Float64Array(this.rows.length + 1);
    this.rows.forEach((row, stack) => {
      sums[stack + 1] = sums[stack] + value(row);
    });
    return (node) => sums[node.end] - sums[node.first];
  }
}

// A tree with the weights of a selection.

import type { Change } from "./change";
import type { Profile } from "./data";
import type { Selection } from "./selection";
import type { Node, Tree } from "./tree";

type Sum = (node: Node) => number;

export class Graph {
  readonly width: Sum;
  readonly amount: Sum;
  readonly samples: Sum;
  /** Parts of `width`. */
  readonly repaired: Sum;
  readonly torn: Sum;
  private readonly before: Sum;

  constructor(
    readonly profile: Profile,
    readonly tree: Tree,
    readonly selection: Selection,
  ) {
    const { widths, now, before } = selection;
    const withVerdict = (name: string): Sum => {
      const has = profile.verdicts.map((verdict) => verdict.name === name);
      return has.includes(true) ? tree.summing((row) => (has[profile.rows.verdict[row]] ? widths[row] : 0)) : () => 0;
    };
    this.width = tree.summing((row) => widths[row]);
    this.amount = tree.summing((row) => now.amounts[row]);
    this.samples = tree.summing((row) => now.counts[row]);
    this.before = before ? tree.summing((row) => before.amounts[row]) : () => 0;
    this.repaired = withVerdict("repaired");
    this.torn = withVerdict("torn");
  }

  change(node: Node): Change | null {
    return (
      this.selection.comparison?.change(
        this.before(node),
        this.amount(node),
        node.depth === 0 && !this.tree.isFocused,
      ) ?? null
    );
  }

  children(node: Node): Node[] {
    return this.tree.children(node).filter((child) => this.width(child) > 0);
  }

  /** The part of the node's width in which its own step has this flag. */
  flagged(node: Node, flag: number): number {
    let sum = 0;
    for (let stack = node.first; node.depth && stack < node.end; stack++) {
      if (this.tree.step(stack, node.depth) & flag) sum += this.selection.widths[this.tree.rows[stack]];
    }
    return sum / this.width(node);
  }

  /** For each of the profile's verdicts, its part of the node's width. */
  verdicts(node: Node): number[] {
    const [parts, whole] = [this.profile.verdicts.map(() => 0), this.width(node)];
    for (let stack = node.first; stack < node.end; stack++) {
      const row = this.tree.rows[stack];
      parts[this.profile.rows.verdict[row]] += this.selection.widths[row] / whole;
    }
    return parts;
  }

  /** Of the stacks in `node` that have any width, the one with the highest rank, and then the widest. */
  best(node: Node, rank: (stack: number) => number): number {
    let [best, bestRank, bestWidth] = [node.first, -1, 0];
    for (let stack = node.first; stack < node.end; stack++) {
      const [itsRank, width] = [rank(stack), this.selection.widths[this.tree.rows[stack]]];
      if (width > 0 && (itsRank > bestRank || (itsRank === bestRank && width > bestWidth))) {
        [best, bestRank, bestWidth] = [stack, itsRank, width];
      }
    }
    return best;
  }

  /** The lineage of the node of that name, as far as the selection has samples there. */
  find(name: string): Node[] {
    return this.tree.find(name).filter((node) => node.depth === 0 || this.width(node) > 0);
  }
}

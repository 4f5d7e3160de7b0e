// Where the frames of a flame graph lie.

import type { Graph } from "./graph";
import type { Node } from "./tree";

/** Narrower neighbours are drawn as one block, with nothing under it. */
export const MIN_PIXELS = 1.5;

export interface Block {
  node: Node;
  /** In pixels. */
  x: number;
  width: number;
  /** It stands for several narrow frames, and its node is their stacks. */
  isCrowd: boolean;
}

/** By depth, from left to right. `zoom` is the lineage of the node that fills the width. */
export function layOut(graph: Graph, zoom: Node[], pixels: number): Block[][] {
  const levels = zoom.map((node): Block[] => [{ node, x: 0, width: pixels, isCrowd: false }]);
  const scale = pixels / graph.width(zoom[zoom.length - 1]);
  for (let parents = levels[levels.length - 1]; ; ) {
    const level: Block[] = [];
    for (const parent of parents.filter((block) => !block.isCrowd)) {
      let [x, crowd]: [number, Block | null] = [parent.x, null];
      for (const node of graph.children(parent.node)) {
        const width = graph.width(node) * scale;
        if (width >= MIN_PIXELS) {
          level.push({ node, x, width, isCrowd: false });
          crowd = null;
        } else if (crowd) {
          crowd.node = { ...crowd.node, end: node.end };
          crowd.width += width;
        } else {
          crowd = { node, x, width, isCrowd: true };
          level.push(crowd);
        }
        x += width;
      }
    }
    if (!level.length) return levels;
    levels.push(level);
    parents = level;
  }
}

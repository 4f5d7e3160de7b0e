// Paints the part of a flame graph that is in view.

import { INFERRED, INLINED } from "../model/data";
import type { Graph } from "../model/graph";
import type { Block } from "../model/layout";
import type { Matches } from "../model/search";
import type { Node } from "../model/tree";
import { changeColour, frameColour, matchColour, REPAIRED, TORN } from "./colours";
import { shortName } from "./text";

export const ROW = 19;
const MIN_LABELLED = 22;
const VERDICT_STRIP = 3;
/** No character is narrower, so a label needs no more than its width over this many. */
const NARROWEST_CHARACTER = 3;

export interface Scene {
  graph: Graph;
  levels: Block[][];
  zoom: Node;
  cursor: Node | null;
  matches: Matches | null;
  isDark: boolean;
}

function hatching(context: CanvasRenderingContext2D): CanvasPattern | string {
  const tile = new OffscreenCanvas(6, 6).getContext("2d");
  if (!tile) return TORN;
  tile.strokeStyle = `${TORN}90`;
  tile.stroke(new Path2D("M0 6L6 0"));
  return context.createPattern(tile.canvas, "repeat") ?? TORN;
}

function isMatch({ graph, matches }: Scene, { node, isCrowd }: Block): boolean {
  if (!matches || !node.depth) return false;
  if (!isCrowd) return matches.functions[graph.tree.functionAt(node.first, node.depth)] === 1;
  const { widths } = graph.selection;
  const depths = matches.depths.subarray(node.first, node.end);
  return depths.some((depth, stack) => depth >= node.depth && widths[graph.tree.rows[node.first + stack]] > 0);
}

function fill({ graph, isDark }: Scene, { node, isCrowd }: Block): string {
  const change = graph.change(node);
  if (change) return changeColour(change.isSignificant ? (graph.selection.comparison?.weight(change) ?? 0) : 0, isDark);
  if (isCrowd) return isDark ? "#4a4540" : "#dcd3c8";
  const isInlined = node.depth > 0 && (graph.tree.step(node.first, node.depth) & INLINED) !== 0;
  return frameColour(graph.tree.functionOf(node), isInlined, isDark);
}

export function paint(canvas: HTMLCanvasElement, scene: Scene, top: number, width: number, height: number): void {
  [canvas.width, canvas.height] = [width, height].map((size) => Math.round(size * devicePixelRatio));
  const context = canvas.getContext("2d");
  if (!context) return;
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, -top * devicePixelRatio);
  context.font = '12px system-ui, "DejaVu Sans", sans-serif';
  const { graph, cursor } = scene;
  const [ink, hatch] = [scene.isDark ? "#f4f4f4" : "#111", hatching(context)];
  const box = (style: string | CanvasPattern, x: number, y: number, wide: number, high: number) => {
    context.fillStyle = style;
    context.fillRect(x, y, wide, high);
  };
  for (const block of scene.levels.slice(Math.floor(top / ROW), Math.ceil((top + height) / ROW)).flat()) {
    const { node, x } = block;
    const [y, wide, high] = [node.depth * ROW, block.width - (block.width > 3 ? 1 : 0), ROW - 1];
    const isFound = isMatch(scene, block);
    context.globalAlpha = !isFound && (scene.matches || node.depth < scene.zoom.depth) ? 0.55 : 1;
    box(isFound ? matchColour(scene.isDark) : fill(scene, block), x, y, isFound ? Math.max(wide, 1) : wide, high);
    const func = graph.tree.functionOf(node);
    const isGap = func.kind === "skid" || func.kind === "unknown_callers";
    if (isGap && !block.isCrowd) box(hatch, x, y, wide, high);
    const [repaired, torn] = [graph.repaired(node), graph.torn(node)].map((part) => (wide * part) / graph.width(node));
    if (repaired) box(REPAIRED, x, y + high - VERDICT_STRIP, repaired, VERDICT_STRIP);
    if (torn) box(TORN, x + repaired, y + high - VERDICT_STRIP, torn, VERDICT_STRIP);
    if (block.isCrowd) continue;
    context.globalAlpha = 1;
    context.strokeStyle = ink;
    const isCursor = cursor?.depth === node.depth && cursor.first === node.first;
    const isInferred = graph.profile.hasInferred && graph.flagged(node, INFERRED) > 0.5;
    if (isCursor || isInferred) {
      context.lineWidth = isCursor ? 2 : 1;
      context.setLineDash(isInferred ? [4, 3] : []);
      context.strokeRect(x + 0.5, y + 0.5, wide - 1, high - 1);
    }
    if (wide < MIN_LABELLED) continue;
    const change = graph.change(node);
    const mark = change?.isSignificant ? (change.after ? (change.before ? "" : " (new)") : " (vanished)") : "";
    context.save();
    context.beginPath();
    context.rect(x, y, wide - 2, high);
    context.clip();
    context.fillStyle = ink;
    context.fillText(shortName(func.name).slice(0, wide / NARROWEST_CHARACTER) + mark, x + 4, y + 13);
    context.restore();
  }
}

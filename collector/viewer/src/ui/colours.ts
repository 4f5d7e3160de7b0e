// The colours of frames. They are those of the SVG flame graph, and darker on a dark page.

import type { Func, Kind } from "../model/data";
import { hashText } from "../model/tree";

export const REPAIRED = "#1e90ff";
export const TORN = "#a24df0";

/** The first hue, and the saturation. */
const HUES: Record<Kind, [number, number]> = {
  native: [8, 88],
  kernel: [84, 42],
  python: [160, 52],
  java: [200, 52],
  javascript: [48, 80],
  skid: [262, 80],
  unknown_callers: [250, 18],
  state: [205, 22],
  root: [0, 0],
};

function shade(hue: number, saturation: number, light: number, isDark: boolean): string {
  return isDark ? `hsl(${hue} ${saturation * 0.7}% ${(112 - light) * 0.74}%)` : `hsl(${hue} ${saturation}% ${light}%)`;
}

/** Neighbours get different shades, and a function keeps its shade from graph to graph. */
export function frameColour({ kind, name }: Pick<Func, "kind" | "name">, isInlined: boolean, isDark: boolean): string {
  const [hue, saturation] = HUES[kind];
  if (["root", "state", "skid", "unknown_callers"].includes(kind)) return shade(hue, saturation, 80, isDark);
  const hash = hashText(name);
  return shade(hue + (hash % 26), saturation, 66 + ((hash >>> 8) % 7) + (isInlined ? 14 : 0), isDark);
}

/** Red for growth and blue for shrinkage, deeper up to a fifth of the whole. 0 is within noise. */
export function changeColour(weight: number, isDark: boolean): string {
  if (!weight) return shade(0, 0, 86, isDark);
  return shade(weight > 0 ? 4 : 212, 90, 84 - 20 * Math.sqrt(Math.min(1, Math.abs(weight) * 5)), isDark);
}

export function matchColour(isDark: boolean): string {
  return isDark ? "#b01888" : "#ff7ad9";
}

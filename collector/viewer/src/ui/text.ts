// Numbers and times for people.

import type { Change } from "../model/change";
import type { Func, Measure } from "../model/data";
import type { Selection } from "../model/selection";

const INTEGERS = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });

export function integer(value: number): string {
  return INTEGERS.format(value);
}

export function counted(count: number, noun: string): string {
  return `${integer(count)} ${noun}${Math.round(count) === 1 ? "" : "s"}`;
}

export function percent(part: number, whole = 1): string {
  const share = whole ? (100 * part) / whole : 0;
  return share > 0 && share < 0.05 ? "<0.1%" : `${share.toFixed(1)}%`;
}

export function duration(seconds: number): string {
  if (seconds >= 7200) return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
  if (seconds >= 120) return `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
  if (seconds >= 0.9995) return `${seconds.toFixed(2)} s`;
  if (seconds >= 0.001) return `${(seconds * 1e3).toPrecision(3)} ms`;
  return seconds ? `${integer(seconds * 1e6)} µs` : "0";
}

export function amount({ unit }: Measure, value: number): string {
  if (unit === "nanoseconds") return duration(value / 1e9);
  return unit === "bytes" ? counted(value, "byte") : value > 0 && value < 1 ? value.toFixed(2) : integer(value);
}

/** Like {@link amount}, where no heading says what is counted. */
export function quantity(measure: Measure, value: number): string {
  return measure.unit === "count" ? counted(value, "event") : amount(measure, value);
}

/** One side of a change. */
export function compared({ measure, comparison }: Selection, value: number): string {
  const basis = comparison?.baseline.basis;
  if (basis === "shares") return percent(value, 100);
  return amount(measure, value) + (basis === "per-second" && value ? "/s" : "");
}

export function growth(selection: Selection, { before, after, isSignificant }: Change): string {
  if (before === after) return "no change";
  const noise = isSignificant ? "" : ", within noise";
  if (!before) return `new${noise}`;
  if (!after) return `vanished${noise}`;
  const sign = after > before ? "+" : "−";
  const isOfShares = selection.comparison?.baseline.basis === "shares";
  const size = Math.abs(after - before);
  return sign + (isOfShares ? `${size.toFixed(1)} points` : percent(size, before)) + noise;
}

export function movement(selection: Selection, change: Change): string {
  const [before, after] = [change.before, change.after].map((value) => compared(selection, value));
  return `${before} in A, ${after} in B: ${growth(selection, change)}`;
}

/** Without the template arguments that would fill a label. Those of Rust's `<T as U>` name it. */
export function shortName(name: string): string {
  if (name.length < 60) return name;
  let [short, depth] = ["", 0];
  for (let index = 0; index < name.length; index++) {
    const character = name[index];
    if (character === "<" && (depth || /(?<!operator)(?<=\w)$/.test(short.slice(-9)))) {
      if (!depth++) short += "<…>";
    } else if (!depth) short += character;
    else if (character === ">" && name[index - 1] !== "-") depth--;
  }
  return depth ? name : short;
}

export function moduleName({ module }: Func): string {
  return module.slice(module.lastIndexOf("/") + 1);
}

/** `2026-01-31T12:00:00.000`, in the browser's zone. */
export function localTime(seconds: number): string {
  const offset = new Date(seconds * 1e3).getTimezoneOffset() * 60;
  return new Date(Math.round((seconds - offset) * 1e3)).toISOString().slice(0, -1);
}

/** With as many digits as tell apart times that lie `step` seconds from each other. */
export function timeOfDay(seconds: number, step: number): string {
  return localTime(seconds).slice(11, step >= 1 ? 19 : step >= 0.1 ? 21 : 23);
}

/** `2026-01-31 12:00:00 UTC+1`. */
export function dateAndTime(seconds: number): string {
  const parts = new Intl.DateTimeFormat("en-US", { timeZoneName: "short" }).formatToParts(seconds * 1e3);
  const zone = parts.find((part) => part.type === "timeZoneName")?.value ?? "";
  return `${localTime(seconds).slice(0, 19).replace("T", " ")} ${zone}`;
}

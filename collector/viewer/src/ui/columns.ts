// The columns of the table of functions.

import type { Profile } from "../model/data";
import { sumFunctions } from "../model/functions";
import type { Selection } from "../model/selection";
import { amount, compared, growth, percent } from "./text";

export interface Column {
  key: string;
  label: string;
  /** A narrow window leaves it out. */
  isOptional: boolean;
  /** Of a function: what it is sorted by, and what is shown. */
  value: (func: number) => number;
  text: (func: number) => string;
  tone?: (func: number) => string;
}

export interface Table {
  columns: Column[];
  /** Those with any samples in the selection. */
  functions: number[];
  /** The key of a column, or else `rank` sorts. */
  defaultSort: string;
  rank?: (func: number) => number;
}

export function tabulate(profile: Profile, stacks: string, selection: Selection): Table {
  const { now, before, comparison, measure } = selection;
  const sums = sumFunctions(profile, stacks, now.amounts);
  const all = [...profile.functions.keys()];
  const parts = ["self", "total"] as const;
  if (before && comparison) {
    const earlier = sumFunctions(profile, stacks, before.amounts);
    const columns = parts.flatMap((part): Column[] => {
      const change = (func: number) => comparison.change(earlier[part][func], sums[part][func]);
      const sides = (["before", "after"] as const).map((side, index) => ({
        key: `${part}-${"ab"[index]}`,
        label: `${part} ${"AB"[index]}`,
        isOptional: true,
        value: (func: number) => [earlier, sums][index][part][func],
        text: (func: number) => compared(selection, change(func)[side]),
      }));
      const [a, b] = comparison.scales;
      const value = (func: number) => sums[part][func] * b - earlier[part][func] * a;
      const text = (func: number) => growth(selection, change(func));
      const tone = (func: number) => (change(func).isSignificant ? (value(func) > 0 ? "grew" : "shrank") : "dim");
      // By size, so that what vanished is listed beside what grew.
      const size = (func: number) => Math.abs(value(func));
      return [...sides, { key: part, label: `${part} change`, isOptional: false, value: size, text, tone }];
    });
    // What changed beyond noise comes first: itself, and then in its total.
    const ranks = all.map((func) => {
      const changes = parts.map((part) => comparison.change(earlier[part][func], sums[part][func]));
      const place = changes.findIndex((change) => change.isSignificant);
      const size = Math.abs(comparison.weight(changes[Math.max(place, 0)]));
      return (place < 0 ? 0 : 2 - place) + size / (1 + size);
    });
    const functions = all.filter((it) => sums.total[it] || earlier.total[it]);
    return { columns, functions, defaultSort: "", rank: (func) => ranks[func] };
  }
  const share = (key: string, label: string, values: Float64Array, isOptional: boolean): Column => ({
    key,
    label,
    isOptional,
    value: (func) => values[func],
    text: (func) => (values[func] ? percent(values[func], now.amount) : ""),
  });
  const columns = parts.flatMap((part): Column[] => [
    share(part, part, sums[part], false),
    {
      ...share(`${part}-amount`, `${part} ${measure.unit === "nanoseconds" ? "time" : "count"}`, sums[part], true),
      text: (func) => (sums[part][func] ? amount(measure, sums[part][func]) : ""),
    },
  ]);
  for (const name of ["repaired", "torn"].filter((name) => profile.verdicts.some((it) => it.name === name))) {
    const amounts = now.amounts.map((it, row) => (profile.verdicts[profile.rows.verdict[row]].name === name ? it : 0));
    columns.push(share(name, `self ${name}`, sumFunctions(profile, stacks, amounts).self, true));
  }
  // Every wait ends in the scheduler.
  return { columns, functions: all.filter((it) => sums.total[it]), defaultSort: measure.hasWaits ? "total" : "self" };
}

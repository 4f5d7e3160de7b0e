// How much of each row the chosen measure, threads, verdict and time take in.

import { Comparison } from "./change";
import type { Clock, Range } from "./clock";
import { type Measure, type Pair, type Profile, threadKey } from "./data";

/** Each is empty for no choice. */
export interface Filters {
  container: string;
  process: string;
  thread: string;
  verdict: string;
}

export interface Weights {
  /** By row. */
  amounts: Float64Array;
  counts: Float64Array;
  amount: number;
  samples: number;
}

export interface Selection {
  measure: Measure;
  now: Weights;
  before: Weights | null;
  comparison: Comparison | null;
  /** By row. In a comparison it has both sides, so that what vanished is seen beside what is new. */
  widths: Float64Array;
}

export interface Times {
  clock: Clock;
  range: Range | null;
  /** What `range` is compared with. */
  baseline: Range | "rest" | null;
}

/** 1 for each row of these events that passes. */
export function passing(profile: Profile, events: number[], filters: Filters): Uint8Array {
  // Only wall time has several, and an idle CPU is no thread.
  const isCounted = (pid: number | null) => pid !== 0 || events.length === 1;
  const is = (wanted: string, value: unknown) => !wanted || wanted === String(value);
  const threads = profile.threads.map(
    (it) =>
      isCounted(it.pid) &&
      is(filters.container, it.containerId) &&
      is(filters.process, it.pid) &&
      is(filters.thread, threadKey(it)),
  );
  const verdicts = profile.verdicts.map((it) => is(filters.verdict, it.name));
  const { event, thread, verdict } = profile.rows;
  return new Uint8Array(event.length).map((_, row) =>
    Number(events.includes(event[row]) && threads[thread[row]] && verdicts[verdict[row]]),
  );
}

/** With no `ranges`, all of the time. */
export function weigh({ rows, timeline }: Profile, passes: Uint8Array, ranges: Range[] | null): Weights {
  const [amounts, counts] = [new Float64Array(passes.length), new Float64Array(passes.length)];
  if (ranges && timeline) {
    for (const [from, to] of ranges) {
      timeline.row.forEach((row, cell) => {
        const [first, buckets] = [timeline.first[cell], timeline.buckets[cell]];
        const part = (Math.min(to, first + buckets) - Math.max(from, first)) / buckets;
        if (part <= 0 || !passes[row]) return;
        amounts[row] += part * timeline.amount[cell];
        counts[row] += part * timeline.samples[cell];
      });
    }
  } else {
    for (let row = 0; row < passes.length; row++) {
      amounts[row] = passes[row] * rows.amount[row];
      counts[row] = passes[row] * rows.samples[row];
    }
  }
  const sum = (values: Float64Array) => values.reduce((all, value) => all + value, 0);
  return { amounts, counts, amount: sum(amounts), samples: sum(counts) };
}

export function select(profile: Profile, measure: Measure, filters: Filters, times: Times | null): Selection {
  const passes = passing(profile, measure.events, filters);
  const now = weigh(profile, passes, times?.range ? [times.range] : null);
  let before: Weights;
  let comparison: Comparison;
  if (measure.baseline) {
    before = weigh(profile, passing(profile, [measure.baseline.event], filters), null);
    // The shares of a part are as noisy as its own samples make them.
    const kept = (side: Weights, events: number[]) =>
      side.amount / (weigh(profile, passing(profile, events, { ...filters, verdict: "" }), null).amount || 1);
    const [a, b] = measure.baseline.effective;
    const effective: Pair<number> = [a * kept(before, [measure.baseline.event]), b * kept(now, measure.events)];
    comparison = new Comparison({ ...measure.baseline, effective }, [before.amount, now.amount]);
  } else if (times?.baseline) {
    const { clock, baseline } = times;
    const range = times.range ?? clock.whole;
    const rest: Range[] = [
      [clock.whole[0], range[0]],
      [range[1], clock.whole[1]],
    ];
    const ranges = baseline === "rest" ? rest : [baseline];
    before = weigh(profile, passes, ranges);
    const seconds = ranges.reduce((sum, it) => sum + clock.seconds(it), 0);
    comparison = Comparison.ofRanges(
      [
        { name: baseline === "rest" ? "the rest of the time" : "the baseline", seconds, ...before },
        { name: "the range", seconds: clock.seconds(range), ...now },
      ],
      profile.functions.length,
      measure.hasWaits,
      clock.resolution,
    );
  } else {
    return { measure, now, before: null, comparison: null, widths: now.amounts };
  }
  const [a, b] = comparison.scales;
  const widths = now.amounts.map((amount, row) => before.amounts[row] * a + amount * b);
  return { measure, now, before, comparison, widths };
}

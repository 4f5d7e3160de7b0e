// Whether a difference is more than sampling noise: the tests of `collector diff`.

import type { Baseline, Pair } from "./data";

/** As in `model/analysis/diff.rs` and `timing.rs`. */
const FALSE_ALARMS = 0.01;
const WHOLE_ERRORS = 2.81;
const WAIT_STEP_NS = 1e6;

export interface Change {
  /** In the unit of the basis: time, time for each second, or percent. */
  before: number;
  after: number;
  isSignificant: boolean;
}

export class Comparison {
  /** What an amount of each side is worth. */
  readonly scales: Pair<number>;

  constructor(
    readonly baseline: Baseline,
    readonly totals: Pair<number>,
  ) {
    const toPercent = (side: number) => (totals[side] ? 100 / totals[side] : 0);
    this.scales = baseline.basis === "shares" ? [toPercent(0), toPercent(1)] : baseline.scales;
  }

  /** Two parts of one recording, for each second. Their ends are right to `resolution` seconds. */
  static ofRanges(
    sides: Pair<{ name: string; seconds: number; amount: number; samples: number }>,
    functions: number,
    hasWaits: boolean,
    resolution: number,
  ): Comparison {
    const each = <T>(value: (side: (typeof sides)[0]) => T): Pair<T> => [value(sides[0]), value(sides[1])];
    const mean = (sides[0].amount + sides[1].amount) / (sides[0].samples + sides[1].samples) || 1;
    const step = hasWaits ? Math.min(mean, WAIT_STEP_NS) : mean;
    const rate = (seconds: number) => 1 / Math.max(seconds, 1e-9);
    const steps = each((side) => step * rate(side.seconds));
    const baseline: Baseline = {
      event: 0,
      names: each((side) => side.name),
      basis: "per-second",
      effective: each((side) => side.samples),
      threshold: Math.sqrt(2 * Math.log((2 * Math.max(functions, 1)) / FALSE_ALARMS)),
      wholeThreshold: WHOLE_ERRORS,
      scales: each((side) => rate(side.seconds)),
      steps,
      wholeSteps: steps,
      missing: each((side) => Math.min(1, resolution * rate(side.seconds))),
    };
    return new Comparison(
      baseline,
      each((side) => side.amount),
    );
  }

  change(a: number, b: number, isWhole = false): Change {
    const [before, after] = [a * this.scales[0], b * this.scales[1]];
    const isOfShares = this.baseline.basis === "shares";
    const noise = isOfShares ? this.noiseOfShares(before, after) : this.noiseOfTime(before, after, isWhole);
    return { before, after, isSignificant: Math.abs(after - before) > noise };
  }

  /** The size of a change, as a part of A's whole or else of B's. */
  weight({ before, after }: Change): number {
    return (after - before) / (this.totals[0] * this.scales[0] || this.totals[1] * this.scales[1] || 1);
  }

  private noiseOfShares(before: number, after: number): number {
    const [a, b] = this.baseline.effective.map((samples) => Math.max(samples, 1));
    const pooled = (before * a + after * b) / (a + b);
    const spread = (share: number) => Math.max(share * (100 - share), pooled * (100 - pooled), 0);
    return this.baseline.threshold * Math.sqrt(spread(before) / a + spread(after) / b) + 50 / a + 50 / b;
  }

  private noiseOfTime(before: number, after: number, isWhole: boolean): number {
    const { missing, steps, wholeSteps, threshold, wholeThreshold } = this.baseline;
    const [a, b] = isWhole ? wholeSteps : steps;
    const pooled = (before * b + after * a) / (a + b);
    const variance = Math.max(before, pooled) * a + Math.max(after, pooled) * b;
    const doubt = Math.max(before * missing[0], after * missing[1]);
    return (isWhole ? wholeThreshold : threshold) * Math.sqrt(variance) + (a + b) / 2 + doubt;
  }
}

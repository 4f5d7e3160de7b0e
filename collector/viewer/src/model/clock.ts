// Between seconds and the timeline's buckets.

import type { Pair, Profile, Timeline } from "./data";

/** Buckets from the first up to, and without, the second. */
export type Range = Pair<number>;

/** The kernel counts equal samples together for this long, and all get the time of the first. */
const TICK_SECONDS = 2 ** 26 / 1e9;

export class Clock {
  /** In seconds: since 1970 if the profile has a date. */
  readonly begin: number;
  readonly end: number;
  readonly whole: Range;
  private readonly start: number;
  readonly width: number;
  /** How far a sample's time may be off. */
  readonly resolution: number;

  constructor(
    readonly profile: Profile,
    readonly timeline: Timeline,
  ) {
    this.start = Number(timeline.start) / 1e9;
    this.width = timeline.width / 1e9;
    const samples = timeline.samples.reduce((sum, it) => sum + it, 0);
    this.resolution = Math.max(this.width, samples > 1.2 * timeline.samples.length ? TICK_SECONDS : 0);
    const last = timeline.first.reduce((most, it, cell) => Math.max(most, it + timeline.buckets[cell]), 0);
    const [begin, end] = profile.span.map((time) => Number(time) / 1e9);
    [this.begin, this.end] = end > begin ? [begin, end] : [this.start, this.start + last * this.width];
    this.whole = [
      Math.min(0, Math.floor((this.begin - this.start) / this.width)),
      Math.max(last, Math.ceil((this.end - this.start) / this.width)),
    ];
  }

  /** When a bucket starts, or the nearer end of the profile. */
  time(bucket: number): number {
    return Math.min(this.end, Math.max(this.begin, this.start + bucket * this.width));
  }

  seconds([from, to]: Range): number {
    return this.time(to) - this.time(from);
  }

  /** The nearest border between buckets. */
  bucket(time: number): number {
    const margin = 2e-4;
    if (time <= this.begin + margin) return this.whole[0];
    if (time >= this.end - margin) return this.whole[1];
    return Math.round((time - this.start) / this.width);
  }

  /** At least one bucket, whichever time is the earlier. */
  range(one: number, other: number): Range {
    const from = Math.min(this.bucket(Math.min(one, other)), this.whole[1] - 1);
    return [from, Math.max(from + 1, this.bucket(Math.max(one, other)))];
  }

  /** From the form that it has in the URL. */
  parse(text: string): Range | null {
    const times = text.split(",").map(Number.parseFloat);
    const isValid = times.length === 2 && times[0] < this.end && times[1] > this.begin;
    return isValid ? this.range(times[0], times[1]) : null;
  }

  text(range: Range): string {
    return range.map((bucket) => this.time(bucket).toFixed(4)).join();
  }

  /** Exact, so that the server cuts between the same samples. */
  nanoseconds(bucket: number): bigint {
    const [begin, end] = this.profile.span.map(BigInt);
    const time = BigInt(this.timeline.start) + BigInt(bucket) * BigInt(this.timeline.width);
    return time < begin ? begin : time > end ? end : time;
  }
}

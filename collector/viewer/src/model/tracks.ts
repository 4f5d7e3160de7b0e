// The rows of the timeline: everything, the busiest processes, and the chosen one's threads.

import type { Clock } from "./clock";
import { type Measure, type Profile, type Thread, threadKey, threadLabel } from "./data";
import { type Filters, passing, weigh } from "./selection";

const MAX_BARS = 320;
const MIN_BARS = 60;
/** Fewer would draw the sampling's own noise. */
const SAMPLES_IN_A_BAR = 8;

export interface Group {
  key: string;
  label: string;
  amount: number;
}

export interface Track extends Group {
  level: "all" | "process" | "thread";
  /** The amount for each second, and the part of that which is no wait. */
  bars: Float64Array;
  running: Float64Array;
}

export interface Tracks {
  tracks: Track[];
  bucketsInABar: number;
  hidden: number;
}

type Naming = (thread: Thread) => [key: string | number | null, label: string | null];

export const byContainer: Naming = (it) => [it.containerId, it.container];
export const byProcess: Naming = (it) => [it.pid, it.process];
export const byThread: Naming = (it) => [threadKey(it), threadLabel(it)];

/** Those that pass the filters, the busiest first. */
export function groups(profile: Profile, measure: Measure, filters: Filters, naming: Naming): Group[] {
  const amounts = new Float64Array(profile.threads.length);
  passing(profile, measure.events, filters).forEach((passes, row) => {
    amounts[profile.rows.thread[row]] += passes * profile.rows.amount[row];
  });
  const found = new Map<string, Group>();
  // A thread that changed its name goes by the one under which it did most.
  for (const index of [...amounts.keys()].sort((left, right) => amounts[left] - amounts[right])) {
    const [key, label] = naming(profile.threads[index]);
    if (key === null || !label || !amounts[index]) continue;
    const amount = (found.get(String(key))?.amount ?? 0) + amounts[index];
    found.set(String(key), { key: String(key), label, amount });
  }
  return [...found.values()].sort((left, right) => right.amount - left.amount);
}

/** Of processes and of threads, the `limit` busiest and the chosen one. */
export function findTracks(clock: Clock, measure: Measure, filters: Filters, limit: number): Tracks {
  const { profile, timeline, whole } = clock;
  const anyThread = { ...filters, process: "", thread: "" };
  const passes = passing(profile, measure.events, anyThread);
  const { amount, samples } = weigh(profile, passes, null);
  const wanted = Math.max(MIN_BARS, Math.min(MAX_BARS, measure.hasWaits ? MAX_BARS : samples / SAMPLES_IN_A_BAR));
  // A power of two, as ticks are: other bars would beat against them.
  const least = Math.max((whole[1] - whole[0]) / wanted, Math.round(clock.resolution / clock.width));
  const bucketsInABar = 2 ** Math.ceil(Math.log2(least));
  const count = Math.ceil((whole[1] - whole[0]) / bucketsInABar);

  const processes = groups(profile, measure, anyThread, byProcess);
  const opened = filters.process || (processes.length === 1 ? processes[0].key : "");
  const threads = opened ? groups(profile, measure, { ...anyThread, process: opened }, byThread) : [];
  let hidden = 0;
  const shown = (all: Group[], level: Track["level"], chosen: string): Track[] => {
    const some = all.filter((group, place) => place < limit || group.key === chosen);
    hidden += all.length - some.length;
    return some.map((group) => ({ ...group, level, bars: new Float64Array(count), running: new Float64Array(count) }));
  };
  const [all] = shown([{ key: "", label: "All", amount }], "all", "");
  const ofProcesses = shown(processes, "process", opened);
  const ofThreads = shown(threads.length > 1 ? threads : [], "thread", filters.thread);
  const tracksOf = profile.threads.map((thread) => [
    all,
    ...ofProcesses.filter((track) => track.key === String(thread.pid)),
    ...ofThreads.filter((track) => String(thread.pid) === opened && track.key === threadKey(thread)),
  ]);

  const seconds = Array.from({ length: count }, (_, bar) => {
    const first = whole[0] + bar * bucketsInABar;
    // A sliver at either end would make a spike of one sample.
    return Math.max(clock.seconds([first, first + bucketsInABar]), (clock.width * bucketsInABar) / 2);
  });
  timeline.row.forEach((row, cell) => {
    if (!passes[row]) return;
    const isRunning = !measure.hasWaits || profile.rows.event[row] !== measure.events.at(-1);
    const first = timeline.first[cell] - whole[0];
    // Samples lie anywhere within the resolution after their time.
    const blur = Math.min(Math.round(clock.resolution / clock.width), whole[1] - whole[0] - first);
    const buckets = Math.max(timeline.buckets[cell], blur);
    for (let bar = Math.floor(first / bucketsInABar); bar * bucketsInABar < first + buckets; bar++) {
      const covered = Math.min(first + buckets, (bar + 1) * bucketsInABar) - Math.max(first, bar * bucketsInABar);
      const rate = (timeline.amount[cell] * covered) / buckets / seconds[bar];
      for (const track of tracksOf[profile.rows.thread[row]]) {
        track.bars[bar] += rate;
        if (isRunning) track.running[bar] += rate;
      }
    }
  });
  const nested = ofProcesses.flatMap((track) => (track.key === opened ? [track, ...ofThreads] : [track]));
  return { tracks: processes.length === 1 ? nested : [all, ...nested], bucketsInABar, hidden };
}

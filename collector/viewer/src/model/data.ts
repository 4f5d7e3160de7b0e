// Reads what `view/viewer/data.rs` writes. That file describes the fields.

export type Pair<T> = [T, T];

export interface Baseline {
  event: number;
  names: Pair<string>;
  basis: "total" | "per-second" | "shares";
  effective: Pair<number>;
  threshold: number;
  wholeThreshold: number;
  scales: Pair<number>;
  steps: Pair<number>;
  wholeSteps: Pair<number>;
  missing: Pair<number>;
}

export interface Measure {
  name: string;
  label: string;
  events: number[];
  unit: "count" | "nanoseconds" | "bytes";
  hasWaits: boolean;
  baseline: Baseline | null;
}

export type Kind =
  "native" | "kernel" | "python" | "java" | "javascript" | "skid" | "unknown_callers" | "state" | "root";

export interface Func {
  name: string;
  module: string;
  kind: Kind;
  file: string;
}

export interface Thread {
  pid: number | null;
  tid: number | null;
  name: string;
  process: string | null;
  isNamed: boolean;
  container: string | null;
  containerId: string | null;
}

export interface Verdict {
  name: string;
  reason: string | null;
  skid: string | null;
  evidence: string | null;
}

export interface Summary {
  event: string;
  samples: string;
  skid: string;
  losses: string;
  stacks: string;
  lostSamples: number;
  isPrecise: boolean;
}

export interface Timeline {
  start: string;
  width: number;
  row: number[];
  first: number[];
  buckets: number[];
  samples: number[];
  amount: number[];
}

interface Header {
  title: string;
  span: Pair<string>;
  hasDate: boolean;
  notices: string[];
  summaries: Summary[];
  stacks: string;
  roots: string[];
  measures: Measure[];
  functions: Func[];
  threads: Thread[];
  verdicts: Verdict[];
  rows: {
    event: number[];
    thread: number[];
    verdict: number[];
    samples: number[];
    amount: number[];
    paths: number[][];
  };
  timeline: Timeline | null;
  paths: Pair<number>[];
}

export interface Profile extends Header {
  /** Path `i` is `steps[starts[i]]` up to `steps[starts[i + 1]]`, outermost first. */
  steps: Uint32Array;
  starts: Uint32Array;
  hasInferred: boolean;
  /** By function: the flags that any of its steps has. */
  flags: Uint8Array;
}

/** A step is its function's index, and under that these two bits. */
export const INFERRED = 1;
export const INLINED = 2;
export const FLAG_BITS = 2;
/** In the order of `rows.paths`. */
export const STACKS = ["repaired", "interrupt", "spliced"];

export function fromBase64(text: string): Blob {
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = characters.charCodeAt(index);
  return new Blob([bytes]);
}

export async function decode(gzipped: Blob): Promise<Profile> {
  const stream = gzipped.stream().pipeThrough(new DecompressionStream("gzip"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const end = bytes.indexOf(0);
  const header: Header = JSON.parse(new TextDecoder().decode(bytes.subarray(0, end)));
  const starts = new Uint32Array(header.paths.length + 1);
  header.paths.forEach(([shared, added], path) => {
    starts[path + 1] = starts[path] + shared + added;
  });
  const steps = new Uint32Array(starts[header.paths.length]);
  const count = (bytes.length - end - 1) / 4;
  let at = end + 1;
  const flags = new Uint8Array(header.functions.length);
  header.paths.forEach(([shared], path) => {
    if (shared) steps.copyWithin(starts[path], starts[path - 1], starts[path - 1] + shared);
    for (let place = starts[path] + shared; place < starts[path + 1]; place++, at++) {
      const high = (bytes[at + 2 * count] << 16) | (bytes[at + 3 * count] << 24);
      steps[place] = bytes[at] | (bytes[at + count] << 8) | high;
      flags[steps[place] >>> FLAG_BITS] |= bytes[at] & (INFERRED | INLINED);
    }
  });
  return { ...header, steps, starts, flags, hasInferred: flags.some((it) => it & INFERRED) };
}

/** Each row's path in one of {@link STACKS}. */
export function pathsOf({ rows }: Profile, stacks: string): number[] {
  return rows.paths[STACKS.indexOf(stacks)] ?? rows.paths[0] ?? [];
}

/** What tells a thread from the others of its process. */
export function threadKey({ tid, name }: Thread): string {
  return String(tid ?? name);
}

export function threadLabel({ tid, name }: Thread): string {
  return tid === null ? name : `${name} (${tid})`;
}

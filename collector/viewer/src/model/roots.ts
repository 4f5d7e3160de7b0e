// The processes, threads or containers that stacks are put under.

import { FLAG_BITS, type Func, type Profile, type Thread, threadLabel, type Verdict } from "./data";

/** The default: the process, and under it the thread's name if that tells more. */
export const AUTOMATIC = "auto";

function labels(key: string, thread: Thread, verdict: Verdict): (string | null)[] {
  const byKey: Record<string, (string | null)[]> = {
    [AUTOMATIC]: [thread.process, thread.isNamed ? thread.name : null],
    process: [thread.process],
    thread: [thread.name],
    tid: [threadLabel(thread)],
    container: [thread.container],
    verdict: [verdict.name],
  };
  return Object.hasOwn(byKey, key) ? byKey[key] : [];
}

export interface Roots {
  /** The profile's, and then one for each label. */
  functions: Func[];
  /** By row. */
  steps: number[][];
}

/** `keys` are those of `--group-by`, with commas. */
export function findRoots(profile: Profile, keys: string): Roots {
  const { rows, threads, verdicts } = profile;
  const pairs = new Map<number, { names: string[]; steps: number[] }>();
  const steps = rows.thread.map((thread, row) => {
    const id = thread * verdicts.length + rows.verdict[row];
    let pair = pairs.get(id);
    if (!pair) {
      const names = keys.split(",").flatMap((key) => labels(key, threads[thread], verdicts[rows.verdict[row]]));
      pair = { names: names.filter((name): name is string => Boolean(name)), steps: [] };
      pairs.set(id, pair);
    }
    return pair.steps;
  });
  const names = [...new Set([...pairs.values()].flatMap((pair) => pair.names))].sort();
  const codes = new Map(names.map((name, index) => [name, (profile.functions.length + index) << FLAG_BITS]));
  for (const pair of pairs.values()) pair.steps.push(...pair.names.map((name) => codes.get(name) ?? 0));
  const roots = names.map((name): Func => ({ name, module: "", kind: "root", file: "" }));
  return { functions: profile.functions.concat(roots), steps };
}

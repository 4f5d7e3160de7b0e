// Sums by function, and by the callers and callees of one.

import { FLAG_BITS, type Profile, pathsOf } from "./data";

/** By function. A stack counts once, however often it holds one. */
export interface Sums {
  self: Float64Array;
  total: Float64Array;
}

class Counter {
  readonly sums: Float64Array;
  private readonly countedIn: Int32Array;

  constructor(functions: number) {
    this.sums = new Float64Array(functions);
    this.countedIn = new Int32Array(functions).fill(-1);
  }

  add(step: number, row: number, amount: number): void {
    const func = step >>> FLAG_BITS;
    if (this.countedIn[func] !== row) this.sums[func] += amount;
    this.countedIn[func] = row;
  }
}

/** Fills two counters from each row that has an amount, whose steps lie from `start` up to `end`. */
function count(
  profile: Profile,
  stacks: string,
  amounts: Float64Array,
  visit: (counters: Counter[], row: number, start: number, end: number) => void,
): Float64Array[] {
  const counters = [0, 1].map(() => new Counter(profile.functions.length));
  pathsOf(profile, stacks).forEach((path, row) => {
    if (amounts[row] > 0) visit(counters, row, profile.starts[path], profile.starts[path + 1]);
  });
  return counters.map((counter) => counter.sums);
}

export function sumFunctions(profile: Profile, stacks: string, amounts: Float64Array): Sums {
  const { steps, functions } = profile;
  const [self, total] = count(profile, stacks, amounts, ([self, total], row, start, end) => {
    for (let place = start; place < end; place++) total.add(steps[place], row, amounts[row]);
    // A wait's state is no function to spend time in.
    const isWait = functions[steps[end - 1] >>> FLAG_BITS].kind === "state";
    self.add(steps[isWait ? end - 2 : end - 1], row, amounts[row]);
  });
  return { self, total };
}

/** The amounts of its callers, and of its callees. */
export function sumNeighbours(profile: Profile, stacks: string, amounts: Float64Array, func: number): Float64Array[] {
  const { steps } = profile;
  return count(profile, stacks, amounts, ([callers, callees], row, start, end) => {
    for (let place = start; place < end; place++) {
      if (steps[place] >>> FLAG_BITS !== func) continue;
      if (place > start) callers.add(steps[place - 1], row, amounts[row]);
      if (place + 1 < end) callees.add(steps[place + 1], row, amounts[row]);
    }
  });
}

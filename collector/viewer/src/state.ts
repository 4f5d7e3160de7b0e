// All that the page shows is in its URL: the server's parameters in the query, the rest in the
// fragment.

const KEYS = [
  "view",
  "measure",
  "stacks",
  "roots",
  "container",
  "process",
  "thread",
  "verdict",
  "range",
  "baseline",
  "tracks",
  "focus",
  "recursion",
  "search",
  "zoom",
  "frame",
  "function",
  "sort",
  "rows",
  "theme",
] as const;

/** Each is empty for its default. */
export type State = Record<(typeof KEYS)[number], string>;

/** `isMinor` is for typing and for moving the cursor, which Back passes over. */
export type Update = (changes: Partial<State>, isMinor?: boolean) => void;

export function readState(fragment: string): State {
  const parameters = new URLSearchParams(fragment.slice(1));
  return Object.fromEntries(KEYS.map((key) => [key, parameters.get(key) ?? ""])) as State;
}

export function address(query: string, state: State): string {
  const fragment = new URLSearchParams(Object.entries(state).filter(([, value]) => value));
  return `${query}#${fragment}`.replaceAll("%2C", ",");
}

/** Replaces these parameters, and removes those that are empty. */
export function changeQuery(query: string, changes: Record<string, string>): string {
  const parameters = new URLSearchParams(query);
  for (const [name, value] of Object.entries(changes)) {
    if (value) parameters.set(name, value);
    else parameters.delete(name);
  }
  return `?${parameters}`;
}

/** The parameters for exactly this span, which is in nanoseconds since 1970. */
export function between(from: bigint, to: bigint): Record<string, string> {
  const seconds = (time: bigint) => `${time / 1_000_000_000n}.${String(time % 1_000_000_000n).padStart(9, "0")}`;
  return { last: "", seconds: "", from: seconds(from), to: seconds(to) };
}

// The controls that only `collector serve` has: the time, its filters, downloads and the token.

import type { TargetedSubmitEvent } from "preact";
import type { Clock } from "../model/clock";
import type { Pair } from "../model/data";
import { between, changeQuery } from "../state";
import type { Store } from "../store";
import { Choice } from "./choice";
import { localTime } from "./text";

const DEFAULT_LAST = "5m";
const LASTS: Pair<string>[] = [
  ["10s", "Last 10 s"],
  ["1m", "Last minute"],
  [DEFAULT_LAST, "Last 5 min"],
  ["15m", "Last 15 min"],
  ["1h", "Last hour"],
  ["6h", "Last 6 h"],
  ["7d", "All that is kept"],
];
const FIXED = "fixed";
const FILTERS = ["symbol", "exclude", "comm", "pid", "tid", "container", "verdict"];
const SWITCHES = { idle: "Idle CPUs", interpreter_frames: "Runtimes' own frames" };
const DOWNLOADS = {
  html: "profile.html",
  pprof: "profile.pb.gz",
  svg: "profile.svg",
  folded: "profile.folded",
  json: "profile.json",
  speedscope: "profile.speedscope.json",
  firefox: "profile.firefox.json",
};
const WHOLE_TIME = { range: "", baseline: "" };

function fields(event: TargetedSubmitEvent<HTMLFormElement>): (name: string) => string {
  event.preventDefault();
  const data = new FormData(event.currentTarget);
  return (name) => String(data.get(name) ?? "").trim();
}

/** The parameters of the samples that are shown. The page's own filters narrow the server's. */
function shownQuery({ query, state, profile }: Store, clock: Clock | null): string {
  const range = clock?.parse(state.range);
  const [from, to] = clock && range ? range.map((it) => clock.nanoseconds(it)) : (profile?.span.map(BigInt) ?? []);
  const keys = state.roots.replace("auto", "process").replace("none", "");
  const chosen = { pid: state.process, tid: state.thread, container: state.container, verdict: state.verdict };
  const given = Object.entries({ ...chosen, stacks: state.stacks, group_by: keys }).filter(([, value]) => value);
  return changeQuery(query, { ...between(from, to), ...Object.fromEntries(given) });
}

export function ServerBar({ store, clock }: { store: Store; clock: Clock | null }) {
  const { profile, state } = store;
  const parameters = new URLSearchParams(store.query);
  const isFixed = Boolean(parameters.get("from") || parameters.get("to"));
  const last = isFixed ? FIXED : parameters.get("last") || DEFAULT_LAST;
  const times = profile?.hasDate ? profile.span.map((time) => Number(time) / 1e9) : null;
  const setTime = (time: Record<string, string>) =>
    store.navigate((query) => changeQuery(query, { last: "", from: "", to: "", ...time }), WHOLE_TIME);
  const range = clock?.parse(state.range);
  const changeFilters = (change: (parameters: URLSearchParams) => void) =>
    store.navigate((query) => {
      const changed = new URLSearchParams(query);
      change(changed);
      return `?${changed}`;
    });
  const filters = [...parameters].filter(([name, value]) => FILTERS.includes(name) && value);
  return (
    <div class="bar server">
      <Choice
        label="Time"
        value={last}
        options={isFixed ? [[FIXED, "Fixed"], ...LASTS] : LASTS}
        onChoose={(last) => setTime({ last })}
      />
      <button type="button" onClick={() => setTime({ last: isFixed ? store.lastAsked || DEFAULT_LAST : last })}>
        {isFixed ? "Now" : "Refresh"}
      </button>
      {clock && range && (
        <button
          type="button"
          onClick={() => setTime(between(clock.nanoseconds(range[0]), clock.nanoseconds(range[1])))}
        >
          Zoom to the range
        </button>
      )}
      {filters.map(([name, value]) => (
        <button
          key={`${name}=${value}`}
          type="button"
          class="filter"
          title="Remove this filter"
          onClick={() => changeFilters((it) => it.delete(name, value))}
        >
          {name}: {value} ✕
        </button>
      ))}
      {profile?.hasDate && <Downloads store={store} query={shownQuery(store, clock)} />}
      <details>
        <summary>Time and filters</summary>
        <form
          class="bar"
          onSubmit={(event) => {
            const field = fields(event);
            const seconds = (name: string) => (field(name) ? String(new Date(field(name)).getTime() / 1e3) : "");
            setTime({ from: seconds("from"), to: seconds("to") });
          }}
        >
          {["from", "to"].map((name, end) => (
            <label key={`${name}${times}`}>
              {name}{" "}
              <input
                type="datetime-local"
                step={1}
                name={name}
                defaultValue={times ? localTime(times[end]).slice(0, 19) : ""}
              />
            </label>
          ))}
          <button type="submit">Show</button>
        </form>
        <form
          class="bar"
          onSubmit={(event) => {
            const field = fields(event);
            changeFilters((it) => it.append(field("filter"), field("value")));
            event.currentTarget.reset();
          }}
        >
          <select name="filter" aria-label="Kind of filter">
            {FILTERS.map((name) => (
              <option key={name}>{name}</option>
            ))}
          </select>
          <input name="value" required aria-label="Filter" placeholder="A whole name; * is any text" />
          <button type="submit">Add filter</button>
          {Object.entries(SWITCHES).map(([name, label]) => (
            <label key={name}>
              <input
                type="checkbox"
                checked={["1", "true"].includes(parameters.get(name) ?? "")}
                onChange={({ currentTarget: { checked } }) =>
                  store.navigate((it) => changeQuery(it, { [name]: checked ? "1" : "" }))
                }
              />{" "}
              {label}
            </label>
          ))}
          <a href="metrics">Metrics</a>
        </form>
      </details>
    </div>
  );
}

function Downloads({ store, query }: { store: Store; query: string }) {
  // Not by the link itself, which could send no token and would save a refusal as the profile.
  const save = async (path: string, name: string) => {
    const href = URL.createObjectURL(await (await store.fetch(path)).blob());
    Object.assign(document.createElement("a"), { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  };
  return (
    <details>
      <summary>Download</summary>
      <div class="bar">
        {Object.entries(DOWNLOADS).map(([format, name]) => {
          const path = `debug/pprof/profile${changeQuery(query, { format })}`;
          const onClick = (event: MouseEvent) => {
            event.preventDefault();
            save(path, name).catch((problem: unknown) => store.report(problem));
          };
          return (
            <a key={format} href={path} download={name} onClick={onClick}>
              {name}
            </a>
          );
        })}
      </div>
    </details>
  );
}

export function TokenForm({ store }: { store: Store }) {
  return (
    <form class="empty" onSubmit={(event) => store.unlock(fields(event)("token"))}>
      <p role="alert" class={store.lock === "wrong-token" && !store.isLoading ? "problem" : ""}>
        {store.isLoading
          ? "Checking…"
          : store.lock === "wrong-token"
            ? "That token is wrong."
            : "This server needs its token."}{" "}
        It is in the file that the server's --token-file names.
      </p>
      <input type="password" name="token" aria-label="Token" required pattern="\s*[!-~]+\s*" />{" "}
      <button type="submit">Open</button>
    </form>
  );
}

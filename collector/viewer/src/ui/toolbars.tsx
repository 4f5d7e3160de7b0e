// The controls for which samples are shown, and how.

import { useEffect, useMemo, useRef } from "preact/hooks";
import type { Pair } from "../model/data";
import { AUTOMATIC } from "../model/roots";
import { matchedAmount } from "../model/search";
import type { Weights } from "../model/selection";
import { byContainer, byProcess, byThread, type Group, groups } from "../model/tracks";
import { Choice } from "./choice";
import type { Shown } from "./explorer";
import { percent } from "./text";

const MAX_OFFERED = 500;
const VIEWS = [
  ["", "Flame graph"],
  ["inverted", "Inverted"],
  ["functions", "Functions"],
];
const STACKS: Pair<string>[] = [
  ["repaired", "Repaired"],
  ["interrupt", "As the interrupt saw them"],
  ["spliced", "As other profilers show them"],
];
const ROOTS: Pair<string>[] = [
  [AUTOMATIC, "Process"],
  ["thread", "Thread name"],
  ["process,tid", "Process and thread"],
  ["container,auto", "Container"],
  ["verdict", "Verdict"],
  ["none", "Nothing"],
];

function offered(all: Group[]): Pair<string>[] {
  const whole = all.reduce((sum, group) => sum + group.amount, 0);
  const describe = ({ key, label, amount }: Group): Pair<string> => [key, `${label}: ${percent(amount, whole)}`];
  return [["", "All"], ...all.slice(0, MAX_OFFERED).map(describe)];
}

export function FilterBar({ profile, measure, filters, stacks, roots, update }: Shown) {
  const [containers, processes, threads] = useMemo(() => {
    const processes = groups(profile, measure, { ...filters, process: "", thread: "" }, byProcess);
    const hasThreads = filters.process || processes.length < 2;
    return [
      groups(profile, measure, { ...filters, container: "", process: "", thread: "" }, byContainer),
      processes,
      hasThreads ? groups(profile, measure, { ...filters, thread: "" }, byThread) : [],
    ];
  }, [profile, measure, filters]);
  return (
    <div class="bar">
      <Choice
        label="Measure"
        value={measure.name}
        options={profile.measures.map((it) => [it.name, it.label])}
        onChoose={(measure) => update({ measure })}
      />
      {(containers.length > 0 || filters.container) && (
        <Choice
          label="Container"
          value={filters.container}
          options={offered(containers)}
          onChoose={(container) => update({ container, process: "", thread: "" })}
        />
      )}
      {(processes.length > 1 || filters.process) && (
        <Choice
          label="Process"
          value={filters.process}
          options={offered(processes)}
          onChoose={(process) => update({ process, thread: "" })}
        />
      )}
      {(threads.length > 1 || filters.thread) && (
        <Choice
          label="Thread"
          value={filters.thread}
          options={offered(threads)}
          onChoose={(thread) => update({ thread })}
        />
      )}
      {profile.threads.some((it) => it.process || it.name) && (
        <Choice label="Group by" value={roots} options={ROOTS} onChoose={(roots) => update({ roots })} />
      )}
      {profile.rows.paths.length > 1 && (
        <Choice label="Stacks" value={stacks} options={STACKS} onChoose={(stacks) => update({ stacks })} />
      )}
    </div>
  );
}

export function ViewBar({ state, update, graph, matches }: Shown) {
  const { tree, selection } = graph;
  const input = useRef<HTMLInputElement>(null);
  useEffect(() => {
    const focus = (event: KeyboardEvent) => {
      const isTyping = event.target instanceof HTMLInputElement;
      if ((event.key === "/" && !isTyping) || (event.key === "f" && (event.ctrlKey || event.metaKey))) {
        event.preventDefault();
        input.current?.select();
      }
    };
    addEventListener("keydown", focus);
    return () => removeEventListener("keydown", focus);
  }, []);
  const result = useMemo(() => {
    if (!matches) return "";
    const share = (side: Weights) => percent(matchedAmount(tree, matches, side.amounts), side.amount);
    const { now, before } = selection;
    const shares = before ? `${share(before)} of A, ${share(now)} of B` : share(now);
    return matches.functions.includes(1) ? `Matched${matches.isPattern ? " as a pattern" : ""}: ${shares}` : "No match";
  }, [tree, selection, matches]);
  const onKeyDown = ({ key }: KeyboardEvent) => {
    if (key === "Escape") update({ search: "" }, true);
    if (key !== "Enter" || !matches) return;
    const stack = graph.best(tree.root, (it) => Math.sign(matches.depths[it]));
    const depth = matches.depths[stack];
    if (depth) update({ frame: tree.name(tree.lineage(stack, depth)[depth]) }, true);
    document.querySelector<HTMLElement>("canvas, .functions tbody button")?.focus();
  };
  const view = VIEWS.some(([it]) => it === state.view) ? state.view : "";
  return (
    <div class="bar">
      <nav aria-label="Views">
        {VIEWS.map(([value, label]) => (
          <button key={value} type="button" aria-pressed={value === view} onClick={() => update({ view: value })}>
            {label}
          </button>
        ))}
      </nav>
      <input
        ref={input}
        type="search"
        aria-label="Search"
        placeholder="Search by text or pattern ( / )"
        value={state.search}
        onInput={(event) => update({ search: event.currentTarget.value }, true)}
        onKeyDown={(event) => {
          // The focus moves, and the key must not press what gets it.
          if (event.key === "Enter") event.preventDefault();
          onKeyDown(event);
        }}
      />
      <output id="matched">{result}</output>
    </div>
  );
}

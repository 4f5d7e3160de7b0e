// The controls for which samples are shown, and how.

import { useEffect, useMemo, useRef } from "preact/hooks";
import type { Pair } from "../model/data";
import { AUTOMATIC } from "../model/roots";
import { matchedAmount, matchedNodes } from "../model/search";
import type { Weights } from "../model/selection";
import { byContainer, byProcess, byThread, type Group, groups } from "../model/tracks";
import { Choice } from "./choice";
import type { Shown } from "./explorer";
import { percent, shortName } from "./text";

const MAX_OFFERED = 500;
const VIEWS = [
  ["", "Flame graph"],
  ["inverted", "Inverted"],
  ["functions", "Functions"],
];
const STACKS: Pair<string>[] = [
  ["repaired", "Checked and repaired"],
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

export function ViewBar({ state, update, graph, matches, focus, profile }: Shown) {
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
  const onKeyDown = (event: KeyboardEvent) => {
    if (event.key === "Escape") update({ search: "" }, true);
    if (event.key !== "Enter" || !matches) return;
    // The focus may move, and the key must not press what gets it.
    event.preventDefault();
    if (state.view === "functions") return document.querySelector<HTMLElement>(".functions tbody button")?.focus();
    const [nodes, now] = [matchedNodes(graph, matches), tree.find(state.frame).at(-1)];
    const place = nodes.findIndex((node) => node.first === now?.first && node.depth === now.depth);
    const next = nodes.at(event.shiftKey ? Math.max(place, 0) - 1 : (place + 1) % nodes.length);
    if (next) update({ frame: tree.name(next) }, true);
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
        onKeyDown={onKeyDown}
      />
      <output id="matched">{result}</output>
      {view !== "functions" && focus >= 0 && (
        <button type="button" class="filter" onClick={() => update({ focus: "" })}>
          focus: {shortName(profile.functions[focus].name)} ✕
        </button>
      )}
    </div>
  );
}

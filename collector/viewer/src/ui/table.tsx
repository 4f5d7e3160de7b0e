// The table of functions, and the callers and callees of the chosen one.

import { useLayoutEffect, useMemo, useRef } from "preact/hooks";
import { INLINED } from "../model/data";
import { sumNeighbours } from "../model/functions";
import { findFunction, functionHash } from "../model/tree";
import { tabulate } from "./columns";
import { explainFunction } from "./explain";
import type { Shown } from "./explorer";
import { growth, integer, moduleName, percent, shortName } from "./text";

const PAGE = 100;
const MAX_NEIGHBOURS = 50;

/** Arrows go from row to row, so that Tab can leave the table at once. */
function moveByArrows(event: KeyboardEvent): void {
  const row = (event.target as HTMLElement).closest("tr");
  const next = { ArrowUp: row?.previousElementSibling, ArrowDown: row?.nextElementSibling }[event.key];
  if (next === undefined) return;
  event.preventDefault();
  next?.querySelector("button")?.focus();
}

function Name({ shown, func, isFirst }: { shown: Shown; func: number; isFirst: boolean }) {
  const it = shown.profile.functions[func];
  return (
    <td class="function">
      <button
        type="button"
        tabIndex={isFirst ? 0 : -1}
        title={explainFunction(it) ?? it.name}
        onClick={() => shown.update({ function: functionHash(it).toString(36) })}
        onKeyDown={moveByArrows}
      >
        {shortName(it.name)}{" "}
        <span class="dim">
          {shown.profile.flags[func] & INLINED ? "(inlined) " : ""}
          {moduleName(it)}
        </span>
      </button>
    </td>
  );
}

export function FunctionTable(shown: Shown) {
  const { profile, stacks, graph, matches, state, update } = shown;
  const table = useMemo(() => tabulate(profile, stacks, graph.selection), [profile, stacks, graph.selection]);
  const isReversed = state.sort.startsWith("-");
  const asked = state.sort.slice(Number(isReversed));
  const sort = asked === "name" || table.columns.some((it) => it.key === asked) ? asked : table.defaultSort;
  const sorted = useMemo(() => {
    // Functions are numbered in the order of their names.
    const value =
      table.columns.find((it) => it.key === sort)?.value ??
      ((sort !== "name" && table.rank) || ((func: number) => -func));
    return table.functions.toSorted((left, right) => (value(right) - value(left)) * (isReversed ? -1 : 1));
  }, [table, sort, isReversed]);
  const listed = useMemo(() => (matches ? sorted.filter((it) => matches.functions[it]) : sorted), [sorted, matches]);
  const chosen = useMemo(() => findFunction(profile, state.function), [profile, state.function]);
  const limit = Number.parseInt(state.rows, 10) || PAGE;
  const heading = (key: string, label: string, classes: string) => (
    <th
      key={key}
      class={classes}
      aria-sort={key !== sort ? undefined : isReversed === (key === "name") ? "descending" : "ascending"}
    >
      <button type="button" onClick={() => update({ sort: key === sort && !isReversed ? `-${key}` : key })}>
        {label}
      </button>
    </th>
  );
  return (
    <main class="table">
      <div class="functions">
        <table>
          <thead>
            <tr>
              {table.columns.map((it) => heading(it.key, it.label, it.isOptional ? "optional" : ""))}
              {heading("name", "function", "function")}
            </tr>
          </thead>
          <tbody>
            {listed.slice(0, limit).map((func, place) => (
              <tr key={func} aria-selected={func === chosen}>
                {table.columns.map((it) => (
                  <td key={it.key} class={`${it.isOptional ? "optional" : ""} ${it.tone?.(func) ?? ""}`}>
                    {it.text(func)}
                  </td>
                ))}
                <Name shown={shown} func={func} isFirst={place === 0} />
              </tr>
            ))}
          </tbody>
        </table>
        {listed.length > limit && (
          <button type="button" onClick={() => update({ rows: String(limit * 4) }, true)}>
            More functions ({integer(listed.length - limit)})
          </button>
        )}
      </div>
      {chosen >= 0 ? (
        <Neighbours {...shown} func={chosen} />
      ) : (
        <aside class="dim hint">Choose a function to see its callers and callees.</aside>
      )}
    </main>
  );
}

function Neighbours(shown: Shown & { func: number }) {
  const { profile, stacks, func, update } = shown;
  const { selection } = shown.graph;
  const lists = useMemo(() => {
    const { now, before, comparison } = selection;
    const sum = (amounts: Float64Array) => sumNeighbours(profile, stacks, amounts, func);
    const [widths, after, earlier] = [sum(selection.widths), sum(now.amounts), before && sum(before.amounts)];
    return widths.map((width, side) => {
      const all = [...width.keys()].filter((it) => width[it]).sort((left, right) => width[right] - width[left]);
      const text = (it: number) =>
        comparison && earlier
          ? growth(selection, comparison.change(earlier[side][it], after[side][it]))
          : percent(after[side][it], now.amount);
      return { count: all.length, rows: all.slice(0, MAX_NEIGHBOURS).map((it) => ({ func: it, text: text(it) })) };
    });
  }, [profile, stacks, selection, func]);
  const heading = useRef<HTMLHeadingElement>(null);
  useLayoutEffect(() => {
    // The button that led here may be gone.
    if (func >= 0 && document.activeElement === document.body) heading.current?.focus();
    heading.current?.parentElement?.scrollIntoView({ block: "nearest" });
  }, [func]);
  const it = profile.functions[func];
  return (
    <aside id="neighbours">
      <h2 ref={heading} tabIndex={-1} class="name">
        {it.name}
      </h2>
      <p class="dim">{explainFunction(it) ?? [...new Set([it.module, it.file])].filter(Boolean).join(" · ")}</p>
      <button
        type="button"
        onClick={() => update({ view: "", focus: functionHash(it).toString(36), zoom: "", frame: "" })}
      >
        Focus in the flame graph
      </button>
      {lists.map(({ count, rows }, side) => (
        <table key={side}>
          <caption>
            {["Callers", "Callees"][side]}
            {count > rows.length && `: the ${rows.length} largest of ${integer(count)}`}
            {count === 0 && ": none"}
          </caption>
          <tbody>
            {rows.map((row, place) => (
              <tr key={row.func}>
                <td>{row.text}</td>
                <Name shown={shown} func={row.func} isFirst={place === 0} />
              </tr>
            ))}
          </tbody>
        </table>
      ))}
    </aside>
  );
}

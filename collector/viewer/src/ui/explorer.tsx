// Works out what the state asks of a profile, and lays out its views.

import { useMemo } from "preact/hooks";
import type { Clock } from "../model/clock";
import { type Measure, type Profile, STACKS } from "../model/data";
import { Graph } from "../model/graph";
import { AUTOMATIC } from "../model/roots";
import { search } from "../model/search";
import { type Filters, select, type Times } from "../model/selection";
import { findFunction, Tree } from "../model/tree";
import type { State, Update } from "../state";
import { Flame } from "./flame";
import { FunctionTable } from "./table";
import { Timeline } from "./timeline";
import { FilterBar, ViewBar } from "./toolbars";
import { Notices, Trust } from "./trust";

interface Props {
  profile: Profile;
  clock: Clock | null;
  state: State;
  update: Update;
  isDark: boolean;
}

/** What every part of the page may need. */
export interface Shown extends Props {
  measure: Measure;
  stacks: string;
  roots: string;
  focus: number;
  filters: Filters;
  times: Times | null;
  graph: Graph;
  matches: ReturnType<typeof search>;
}

export function Explorer(props: Props) {
  const { profile, state } = props;
  const measure = profile.measures.find((it) => it.name === state.measure) ?? profile.measures.at(0);
  if (measure && profile.rows.event.length) return <Views {...props} measure={measure} />;
  return (
    <>
      <Notices profile={profile} />
      <p class="empty">
        No samples.
        {profile.measures.length > 0 && " The target may have slept throughout, or a filter may have left none."}
      </p>
    </>
  );
}

function Views(props: Props & { measure: Measure }) {
  const { profile, clock, state, update, measure } = props;
  const { container, process, thread, verdict, range, baseline } = state;
  const stacks = STACKS.includes(state.stacks) ? state.stacks : profile.stacks;
  const roots = state.roots || profile.roots.join() || AUTOMATIC;
  const isInverted = state.view === "inverted";
  const filters = useMemo(() => ({ container, process, thread, verdict }), [container, process, thread, verdict]);
  const times = useMemo((): Times | null => {
    if (!clock) return null;
    const chosen = clock.parse(range);
    return { clock, range: chosen, baseline: baseline === "rest" && chosen ? baseline : clock.parse(baseline) };
  }, [clock, range, baseline]);
  const selection = useMemo(() => select(profile, measure, filters, times), [profile, measure, filters, times]);
  const focus = useMemo(
    () => findFunction(profile, state.view === "functions" ? "" : state.focus),
    [profile, state.view, state.focus],
  );
  const foldsRecursion = state.recursion === "folded";
  const tree = useMemo(
    () => new Tree(profile, measure, { stacks, roots, isInverted, focus, foldsRecursion }),
    [profile, measure, stacks, roots, isInverted, focus, foldsRecursion],
  );
  const graph = useMemo(() => new Graph(profile, tree, selection), [profile, tree, selection]);
  const matches = useMemo(() => search(tree, state.search), [tree, state.search]);
  const shown: Shown = { ...props, stacks, roots, focus, filters, times, graph, matches };
  const clear = { container: "", process: "", thread: "", verdict: "", range: "", baseline: "", focus: "" };
  return (
    <>
      <FilterBar {...shown} />
      {times && <Timeline {...shown} times={times} />}
      <Trust {...shown} />
      <Notices profile={profile} />
      <ViewBar {...shown} />
      {!graph.width(tree.root) ? (
        <p class="empty">
          No samples are in this selection.{" "}
          <button type="button" onClick={() => update(clear)}>
            Select all
          </button>
        </p>
      ) : state.view === "functions" ? (
        <FunctionTable {...shown} />
      ) : (
        <Flame {...shown} />
      )}
    </>
  );
}

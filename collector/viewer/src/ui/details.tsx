// What there is to say of one frame, and of the graph's colours.

import { useMemo } from "preact/hooks";
import { INFERRED, INLINED, type Kind } from "../model/data";
import type { Node } from "../model/tree";
import { changeColour, frameColour, REPAIRED, TORN } from "./colours";
import * as explain from "./explain";
import type { Shown } from "./explorer";
import { counted, movement, percent, quantity, shortName } from "./text";

const MAX_VERDICTS = 3;

function figures({ graph, measure, state }: Shown, node: Node, isCrowd: boolean): string {
  const { now } = graph.selection;
  const change = graph.change(node);
  if (change) return movement(graph.selection, change);
  const parts = [percent(graph.amount(node), now.amount)];
  if (now.amount !== now.samples) parts.push(quantity(measure, graph.amount(node)));
  if (!measure.hasWaits) parts.push(counted(graph.samples(node), "sample"));
  // In an inverted graph, the stacks that end in a frame are not its own time.
  const own = isCrowd || state.view === "inverted" ? 0 : graph.amount(graph.tree.own(node));
  if (own) parts.push(`self ${percent(own, now.amount)}`);
  return parts.join(", ");
}

/** The figures come first, so that no name can push them out of sight. */
export function Details(props: Shown & { node: Node; isCrowd: boolean; isBrief?: boolean }) {
  const { graph, profile, node, isCrowd, isBrief } = props;
  const func = graph.tree.functionOf(node);
  const { inferred, inlined, doubts } = useMemo(() => {
    const parts = graph.verdicts(node).map((part, index) => ({ part, ...profile.verdicts[index] }));
    const doubts = parts.filter(
      (it) => it.part > 0 && (it.reason ? it.reason !== "not_precise" : ["repaired", "torn"].includes(it.name)),
    );
    doubts.sort((left, right) => right.part - left.part);
    return { inferred: graph.flagged(node, INFERRED), inlined: graph.flagged(node, INLINED), doubts };
  }, [graph, profile, node]);
  const others = doubts.slice(MAX_VERDICTS).reduce((sum, it) => sum + it.part, 0);
  const place = [
    inlined > 0.5 && "inlined",
    func.kind === "kernel" && "kernel",
    func.module,
    func.file !== func.module && func.file,
  ];
  return (
    <>
      <p class="figures">{figures(props, node, isCrowd)}</p>
      <p class="name">
        {isCrowd
          ? "Frames too narrow to draw. Click for the widest stack."
          : isBrief
            ? shortName(func.name)
            : func.name}
      </p>
      {!isCrowd && <p class="dim">{place.filter(Boolean).join(" · ")}</p>}
      {!isCrowd && <p>{explain.explainFunction(func)}</p>}
      {!isCrowd && inferred > 0 && (
        <p>
          <i class="key inferred" /> Inferred in {percent(inferred)} of it: {explain.INFERRED}.
        </p>
      )}
      {doubts.slice(0, MAX_VERDICTS).map((it, rank) => (
        <p key={rank}>
          <i class={`key ${it.name}`} /> {percent(it.part)} of it is {it.name}:{" "}
          {explain.explainVerdict(it) || explain.VERDICTS[it.name]}
        </p>
      ))}
      {others > 0 && <p class="dim">{percent(others)} more is repaired, torn or unchecked in other ways.</p>}
    </>
  );
}

export function Legend({ profile, graph, isDark }: Shown) {
  const keys = useMemo(() => {
    const kinds = new Set(profile.functions.map((it) => it.kind));
    const named: Kind[] = ["native", "kernel", "python", "java", "javascript"];
    const changes = { grew: 1, shrank: -1, "within noise": 0 };
    const hasInlined = !graph.selection.comparison && profile.flags.some((it) => it & INLINED);
    const verdicts = { repaired: REPAIRED, torn: TORN };
    return [
      ...(graph.selection.comparison
        ? Object.entries(changes).map(([label, weight]) => [label, changeColour(weight, isDark)])
        : named
            .filter((kind) => kinds.has(kind))
            .map((kind) => [kind, frameColour({ kind, name: "" }, false, isDark)])),
      ...(hasInlined ? [["inlined", frameColour({ kind: "native", name: "" }, true, isDark)]] : []),
      ...Object.entries(verdicts)
        .filter(([name]) =>
          profile.verdicts.some((it, index) => it.name === name && profile.rows.verdict.includes(index)),
        )
        .map(([name, colour]) => [name, `linear-gradient(transparent 65%, ${colour} 65%)`]),
    ];
  }, [profile, graph, isDark]);
  return (
    <span class="legend dim">
      {keys.map(([label, background]) => (
        <span key={label}>
          <i class="key" style={{ background }} /> {label}
        </span>
      ))}
      {profile.hasInferred && (
        <span>
          <i class="key inferred" /> inferred
        </span>
      )}
      {graph.selection.comparison && <span>Widths are A plus B.</span>}
    </span>
  );
}

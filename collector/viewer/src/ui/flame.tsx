// The flame graph, and moving about in it by pointer and by keyboard.

import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import type { Graph } from "../model/graph";
import { type Block, layOut, MIN_PIXELS } from "../model/layout";
import { functionHash, type Node } from "../model/tree";
import { Details, Legend } from "./details";
import type { Shown } from "./explorer";
import { useSize } from "./hooks";
import { paint, ROW } from "./paint";

const KEYS = "Arrows move, Enter zooms, Esc zooms out, Home goes to the root and End to the deepest frame.";
const TOOLTIP_WIDTH = 440;

const last = (lineage: Node[]) => lineage[lineage.length - 1];
const holds = (outer: Node, inner: Node) =>
  outer.depth <= inner.depth && outer.first <= inner.first && inner.end <= outer.end;

/** The chosen zoom, changed just so far that the cursor can be seen. */
function zoomFor(graph: Graph, zoom: Node[], cursor: Node[], pixels: number): Node[] {
  const frame = last(cursor);
  if (holds(frame, last(zoom))) return zoom;
  if (!holds(last(zoom), frame)) return cursor;
  const isWideEnough = (outer: Node) => (graph.width(frame) / graph.width(outer)) * pixels >= MIN_PIXELS;
  return cursor.slice(
    0,
    cursor.findIndex((node) => node.depth >= last(zoom).depth && isWideEnough(node)) + 1 || undefined,
  );
}

export function Flame(shown: Shown) {
  const { graph, matches, state, update, isDark } = shown;
  const { tree } = graph;
  const [scroller, canvas] = [useRef<HTMLDivElement>(null), useRef<HTMLCanvasElement>(null)];
  const { width, height } = useSize(scroller);
  const [top, setTop] = useState(0);
  const [pointer, setPointer] = useState<{ x: number; y: number } | null>(null);
  const asked = useMemo(() => graph.find(state.zoom), [graph, state.zoom]);
  const cursor = useMemo(
    () => (state.frame && state.frame !== state.zoom ? graph.find(state.frame) : asked),
    [graph, state.frame, state.zoom, asked],
  );
  const zoom = useMemo(() => zoomFor(graph, asked, cursor, width), [graph, asked, cursor, width]);
  const levels = useMemo(() => layOut(graph, zoom, width), [graph, zoom, width]);
  const frame = last(cursor);
  const deepest = useMemo(() => graph.best(frame, (stack) => tree.length(stack)), [graph, tree, frame]);

  useLayoutEffect(() => {
    const element = scroller.current;
    if (!element || !height) return;
    // With some of its callers and callees.
    const [y, margin] = [frame.depth * ROW, Math.min(3 * ROW, height / 4)];
    if (y < element.scrollTop) element.scrollTop = y - margin;
    else if (y + ROW > element.scrollTop + height) element.scrollTop = y + ROW + margin - height;
    setTop(element.scrollTop);
  }, [scroller, frame, height]);
  useLayoutEffect(() => {
    const scene = { graph, levels, zoom: last(zoom), cursor: state.frame ? frame : null, matches, isDark };
    if (canvas.current && width) paint(canvas.current, scene, top, width, height);
  }, [canvas, graph, levels, zoom, frame, state.frame, matches, isDark, top, width, height]);

  const blockAt = (x: number, y: number): Block | undefined => {
    const box = canvas.current?.getBoundingClientRect() ?? { left: 0, top: 0 };
    const level = levels[Math.floor((y - box.top + top) / ROW)];
    return level?.find((block) => block.x <= x - box.left && x - box.left < block.x + block.width);
  };
  // The root has no name, and an empty `frame` means the zoomed one.
  const moveTo = (node: Node | undefined) => node && update({ frame: tree.name(node) || "0" }, true);
  const zoomTo = (node: Node) => update({ zoom: tree.name(node), frame: tree.name(node) });
  const goToDeepest = () => moveTo(last(tree.lineage(deepest, tree.length(deepest))));
  const beside = (offset: number) => {
    const siblings = frame.depth ? graph.children(cursor[frame.depth - 1]) : [];
    const sibling = siblings[siblings.findIndex((it) => it.first === frame.first) + offset];
    const level = levels[frame.depth]?.filter((block) => !block.isCrowd) ?? [];
    return sibling ?? level[level.findIndex((it) => it.node.first === frame.first) + offset]?.node;
  };
  const widest = (nodes: Node[]) =>
    nodes.reduce<Node | undefined>((best, it) => (best && graph.width(best) >= graph.width(it) ? best : it), undefined);
  const actions: Partial<Record<string, () => void>> = {
    ArrowUp: () => moveTo(cursor[frame.depth - 1]),
    ArrowDown: () => moveTo(widest(graph.children(frame))),
    ArrowLeft: () => moveTo(beside(-1)),
    ArrowRight: () => moveTo(beside(1)),
    Home: () => moveTo(tree.root),
    End: goToDeepest,
    Enter: () => zoomTo(frame),
    Escape: () => zoomTo(tree.root),
  };
  const hovered = pointer && blockAt(pointer.x, pointer.y);
  const func = tree.functionOf(frame);
  return (
    <main class="flame">
      <div class="scroller" ref={scroller} tabIndex={-1} onScroll={(event) => setTop(event.currentTarget.scrollTop)}>
        <div style={{ height: `${Math.max(levels.length * ROW, height)}px` }}>
          <canvas
            ref={canvas}
            tabIndex={0}
            aria-label={`Flame graph. ${KEYS}`}
            aria-describedby="frame"
            style={{ width: `${width}px`, height: `${height}px`, cursor: hovered ? "pointer" : "" }}
            onPointerMove={(it) => setPointer(it.pointerType === "touch" ? null : { x: it.clientX, y: it.clientY })}
            onPointerLeave={() => setPointer(null)}
            onClick={({ clientX, clientY }) => {
              const block = blockAt(clientX, clientY);
              if (!block) return;
              const { depth } = block.node;
              const stack = graph.best(block.node, () => 0);
              zoomTo(block.isCrowd ? tree.lineage(stack, depth)[depth] : block.node);
            }}
            onKeyDown={(event) => {
              const action = event.altKey || event.ctrlKey || event.metaKey ? undefined : actions[event.key];
              if (!action) return;
              event.preventDefault();
              setPointer(null);
              action();
            }}
          />
        </div>
      </div>
      {hovered && (
        <div
          id="tooltip"
          role="tooltip"
          style={{
            left: `${Math.max(4, Math.min(pointer.x + 12, innerWidth - TOOLTIP_WIDTH - 24))}px`,
            maxWidth: `min(${TOOLTIP_WIDTH}px, 100vw - 28px)`,
            ...(pointer.y < innerHeight * 0.6
              ? { top: `${pointer.y + 18}px` }
              : { bottom: `${innerHeight - pointer.y + 12}px` }),
          }}
        >
          <Details {...shown} node={hovered.node} isCrowd={hovered.isCrowd} isBrief />
        </div>
      )}
      <footer>
        <div class="bar">
          <button type="button" disabled={zoom.length === 1} onClick={() => zoomTo(tree.root)}>
            Reset zoom
          </button>
          <button type="button" title="End" onClick={goToDeepest}>
            Deepest frame ({tree.length(deepest)})
          </button>
          <button
            type="button"
            disabled={func.kind === "root"}
            onClick={() => update({ view: "functions", function: functionHash(func).toString(36) })}
          >
            Callers and callees
          </button>
          <button
            type="button"
            title="Start the graph at this function, whatever called it"
            disabled={func.kind === "root"}
            onClick={() => update({ focus: functionHash(func).toString(36), zoom: "", frame: "" })}
          >
            Focus
          </button>
          <button
            type="button"
            aria-pressed={state.recursion === "folded"}
            onClick={() => update({ recursion: state.recursion ? "" : "folded" })}
          >
            Fold recursion
          </button>
          <Legend {...shown} />
        </div>
        <div id="frame" aria-live="polite" class={shown.profile.verdicts.length > 1 ? "tall" : ""}>
          <Details {...shown} node={frame} isCrowd={false} />
          {!frame.depth && <p class="dim">Click a frame to zoom. {KEYS}</p>}
        </div>
      </footer>
    </main>
  );
}

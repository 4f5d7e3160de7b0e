// Tracks over real time, on which a range is chosen.

import type { TargetedPointerEvent } from "preact";
import { useMemo, useRef, useState } from "preact/hooks";
import type { Clock, Range } from "../model/clock";
import type { Measure } from "../model/data";
import type { Times } from "../model/selection";
import { findTracks, type Track } from "../model/tracks";
import type { Shown } from "./explorer";
import { useSize } from "./hooks";
import { RangeBar } from "./ranges";
import { amount, timeOfDay } from "./text";

const DEFAULT_TRACKS = 4;
const TICK_PIXELS = 110;
const TICK_SECONDS = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30].concat(
  [1, 2, 5, 10, 15, 30, 60, 120, 360, 720, 1440].map((minutes) => minutes * 60),
);
/** A shorter drag is a click, which selects all. */
const MIN_DRAG_PIXELS = 3;

interface Drag {
  key: "range" | "baseline";
  /** Pixels from the left of the plots. */
  from: number;
  to: number;
}

function Axis({ clock, pixels }: { clock: Clock; pixels: number }) {
  const length = clock.end - clock.begin;
  const least = (length * TICK_PIXELS) / Math.max(pixels, TICK_PIXELS);
  const step = TICK_SECONDS.find((seconds) => seconds >= least) ?? least;
  const first = Math.ceil(clock.begin / step);
  const ticks = Array.from({ length: Math.floor(clock.end / step) - first + 1 }, (_, tick) => (first + tick) * step);
  return (
    <>
      {ticks.map((time) => (
        <span key={time} style={{ left: `${(100 * (time - clock.begin)) / length}%` }}>
          {clock.profile.hasDate ? timeOfDay(time, step) : `${Number(time.toFixed(3))} s`}
        </span>
      ))}
    </>
  );
}

function peakText({ unit, hasWaits }: Measure, rate: number): string {
  return unit === "nanoseconds" ? `${(rate / 1e9).toPrecision(2)} ${hasWaits ? "threads" : "CPUs"}` : "";
}

export function Timeline(shown: Shown & { times: Times }) {
  const { measure, filters, state, update, times } = shown;
  const { clock } = times;
  const limit = Math.max(Number.parseInt(state.tracks, 10), 0) || DEFAULT_TRACKS;
  const isFolded = state.tracks === "0";
  const { tracks, bucketsInABar, hidden } = useMemo(
    () => findTracks(clock, measure, filters, limit),
    [clock, measure, filters, limit],
  );
  const axis = useRef<HTMLDivElement>(null);
  const { width } = useSize(axis);
  const [drag, setDrag] = useState<Drag | null>(null);
  const length = clock.end - clock.begin;
  const part = (bucket: number) => (clock.time(bucket) - clock.begin) / length;
  const rangeOf = ({ from, to }: Drag) =>
    clock.range(clock.begin + (from / width) * length, clock.begin + (to / width) * length);
  const pixel = (event: PointerEvent) => event.clientX - (axis.current?.getBoundingClientRect().left ?? 0);
  const chosen = { range: times.range, baseline: times.baseline, ...(drag && { [drag.key]: rangeOf(drag) }) };

  const dragging = {
    onPointerDown(event: TargetedPointerEvent<HTMLElement>) {
      if (event.button !== 0) return;
      event.currentTarget.setPointerCapture(event.pointerId);
      setDrag({ key: event.shiftKey ? "baseline" : "range", from: pixel(event), to: pixel(event) });
    },
    onPointerMove: (event: PointerEvent) => setDrag((now) => now && { ...now, to: pixel(event) }),
    onPointerCancel: () => setDrag(null),
    onPointerUp(event: PointerEvent) {
      if (!drag) return;
      const isClick = Math.abs(pixel(event) - drag.from) < MIN_DRAG_PIXELS;
      update({ [drag.key]: isClick ? "" : clock.text(rangeOf({ ...drag, to: pixel(event) })) });
      setDrag(null);
    },
  };
  const choose = ({ level, key }: Track) => {
    if (level === "thread") update({ thread: filters.thread === key ? "" : key });
    else update({ process: filters.process === key && !filters.thread ? "" : key, thread: "" });
  };
  const isChosen = ({ level, key }: Track) =>
    level === "thread" ? filters.thread === key : !filters.thread && filters.process === key;
  const outline = (bars: Float64Array, peak: number) => {
    const edge = (bar: number) => part(clock.whole[0] + bar * bucketsInABar).toFixed(4);
    return `M0 1${Array.from(bars, (rate, bar) => `V${(1 - rate / peak).toFixed(3)}H${edge(bar + 1)}`).join("")}V1Z`;
  };
  const band = (range: Range | "rest" | null, name: string) =>
    Array.isArray(range) && <rect class={name} x={part(range[0])} width={part(range[1]) - part(range[0])} height={1} />;
  // One scale for all, so that tracks can be compared.
  const peak = Math.max(...tracks[0].bars) || 1;
  return (
    <section class="timeline" aria-label="Timeline">
      <div class="tracks">
        <span class="peak dim">peak ≈ {peakText(measure, peak) || `${amount(measure, peak)}/s`}</span>
        <div class="axis" ref={axis} {...dragging}>
          <Axis clock={clock} pixels={width} />
        </div>
        {tracks.slice(0, isFolded ? 1 : undefined).map((track) => (
          <>
            <button
              type="button"
              class={track.level}
              title={track.label}
              aria-pressed={isChosen(track)}
              onClick={() => choose(track)}
            >
              {track.label}
            </button>
            <div class="plot" {...dragging}>
              <svg viewBox="0 0 1 1" preserveAspectRatio="none" aria-hidden="true">
                {measure.hasWaits && <path class="waiting" d={outline(track.bars, peak)} />}
                <path d={outline(track.running, peak)} />
                {band(chosen.baseline, "baseline")}
                {band(chosen.range, "range")}
              </svg>
            </div>
          </>
        ))}
      </div>
      <RangeBar {...shown}>
        {(isFolded ? tracks.length > 1 : hidden > 0) && (
          <button type="button" onClick={() => update({ tracks: isFolded ? "" : String(limit + 20) }, true)}>
            More tracks ({hidden + (isFolded ? tracks.length - 1 : 0)})
          </button>
        )}
        {!isFolded && tracks.length > 1 && (
          <button type="button" onClick={() => update({ tracks: limit > DEFAULT_TRACKS ? "" : "0" }, true)}>
            Fewer tracks
          </button>
        )}
        {measure.hasWaits && (
          <span class={times.range ? "warning" : "dim hint"}>
            <i class="key waiting" /> Waits{times.range && ": repeated ones have times only to about a second"}
          </span>
        )}
      </RangeBar>
    </section>
  );
}

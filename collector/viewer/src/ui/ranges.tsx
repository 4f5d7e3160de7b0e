// The chosen range and its baseline, as fields for the keyboard.

import type { ComponentChildren } from "preact";
import type { Clock, Range } from "../model/clock";
import type { Times } from "../model/selection";
import type { Shown } from "./explorer";
import { timeOfDay } from "./text";

interface FieldsProps {
  name: string;
  clock: Clock;
  range: Range;
  onChoose: (text: string) => void;
}

/** In seconds from the start, as `--time` takes them. */
function Fields({ name, clock, range, onChoose }: FieldsProps) {
  const times = range.map((bucket) => clock.time(bucket));
  const field = (end: number) => (
    <input
      type="number"
      step="any"
      aria-label={`${name} ${["from", "to"][end]}, in seconds`}
      value={Number((times[end] - clock.begin).toFixed(3))}
      onChange={({ currentTarget: { valueAsNumber } }) => {
        const time = Number.isNaN(valueAsNumber) ? [clock.begin, clock.end][end] : clock.begin + valueAsNumber;
        // Whoever types a start beyond the end is about to type the end too.
        const other = end === 0 ? (time < times[1] ? times[1] : clock.end) : time > times[0] ? times[0] : clock.begin;
        onChoose(clock.text(clock.range(time, other)));
      }}
    />
  );
  return (
    <span>
      {name} {field(0)} to {field(1)} s{" "}
      {clock.profile.hasDate && (
        <time class="dim">{times.map((it) => timeOfDay(it, clock.seconds(range) / 20)).join("–")}</time>
      )}
    </span>
  );
}

export function RangeBar({ times, update, children }: Shown & { times: Times; children: ComponentChildren }) {
  const { clock, range, baseline } = times;
  return (
    <div class="bar">
      <Fields name="Range" clock={clock} range={range ?? clock.whole} onChoose={(range) => update({ range })} />
      {range || baseline ? (
        <>
          <button type="button" onClick={() => update({ range: "", baseline: "" })}>
            All the time
          </button>
          <button
            type="button"
            aria-pressed={baseline !== null}
            onClick={() => update({ baseline: baseline ? "" : "rest" })}
          >
            Compare
          </button>
        </>
      ) : (
        <span class="dim hint">Drag over the tracks to choose a range.</span>
      )}
      {baseline === "rest" && range && (
        <button
          type="button"
          title="Or drag with Shift held"
          onClick={() =>
            update({
              baseline: clock.text(range[0] > clock.whole[0] ? [clock.whole[0], range[0]] : [range[1], clock.whole[1]]),
            })
          }
        >
          Choose a baseline
        </button>
      )}
      {Array.isArray(baseline) && (
        <Fields name="Baseline" clock={clock} range={baseline} onChoose={(baseline) => update({ baseline })} />
      )}
      {children}
    </div>
  );
}

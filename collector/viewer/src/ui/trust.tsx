// How far the selected stacks can be trusted, and what is missing from the profile.

import { useMemo } from "preact/hooks";
import type { Profile } from "../model/data";
import { passing, weigh } from "../model/selection";
import * as explain from "./explain";
import type { Shown } from "./explorer";
import { counted, movement, percent, quantity } from "./text";

export function Trust({ profile, measure, filters, times, stacks, graph, update }: Shown) {
  const range = times?.range;
  const shares = useMemo(() => {
    const passes = passing(profile, measure.events, { ...filters, verdict: "" });
    const { counts, samples } = weigh(profile, passes, range ? [range] : null);
    const shares = new Map(Object.keys(explain.VERDICTS).map((name) => [name, 0]));
    counts.forEach((count, row) => {
      const { name } = profile.verdicts[profile.rows.verdict[row]];
      if (count && shares.has(name)) shares.set(name, (shares.get(name) ?? 0) + count / samples);
    });
    return [...shares].filter(([name, share]) => share > 0 || name === filters.verdict);
  }, [profile, measure, filters, range]);
  const { selection } = graph;
  const change = selection.comparison?.change(...selection.comparison.totals, true);
  const hasVerdicts = filters.verdict || shares.some(([name]) => name !== "unchecked");
  const size = [quantity(measure, selection.now.amount), counted(selection.now.samples, "sample")];
  return (
    <section class="trust" aria-label="Selection">
      <div class="bar">
        <strong id="selected">
          {change
            ? movement(selection, change)
            : size.slice(Number(selection.now.amount === selection.now.samples)).join(", ")}
        </strong>
        {selection.comparison?.baseline.names.map((name, side) => (
          <span key={side} class="dim">
            {"AB"[side]} is {name}
          </span>
        ))}
        {hasVerdicts &&
          shares.map(([name, share]) => (
            <button
              key={name}
              type="button"
              title={`${explain.VERDICTS[name]} Press to see only these.`}
              aria-pressed={filters.verdict === name}
              onClick={() => update({ verdict: filters.verdict === name ? "" : name })}
            >
              <i class={`key ${name}`} /> {name} {percent(share)}
            </button>
          ))}
        {profile.summaries.length > 0 && <Quality profile={profile} />}
      </div>
      {filters.verdict && <p class="dim">{explain.VERDICTS[filters.verdict]}</p>}
      {stacks !== "repaired" && profile.rows.paths.length > 1 && <p class="warning">{explain.STACKS[stacks]}</p>}
    </section>
  );
}

function Quality({ profile }: { profile: Profile }) {
  const meanings = profile.summaries.some((it) => it.isPrecise)
    ? Object.entries({ Skid: explain.SKID, ...explain.VERDICTS })
    : [];
  return (
    <details>
      <summary>How far can I trust this?</summary>
      <dl>
        {profile.summaries.map(({ event, samples, skid, losses, stacks }) => (
          <>
            <dt>{event}</dt>
            <dd>
              In the whole profile. Samples: {samples}. Lost: {losses}. User stacks: {stacks}. Skid: {skid}.
            </dd>
          </>
        ))}
        {meanings.map(([name, meaning]) => (
          <>
            <dt>{name}</dt>
            <dd>{meaning}</dd>
          </>
        ))}
      </dl>
    </details>
  );
}

export function Notices({ profile }: { profile: Profile }) {
  const lossy = profile.summaries.filter((summary) => summary.lostSamples > 0);
  const notices = [...lossy.map(({ event, losses }) => `Lost of ${event}: ${losses}.`), ...profile.notices];
  if (!notices.length) return null;
  return (
    <ul class="notices warning">
      {notices.map((notice) => (
        <li key={notice}>{notice}</li>
      ))}
    </ul>
  );
}

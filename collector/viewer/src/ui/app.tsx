// The page: its heading, and either a profile or why there is none.

import { useMemo } from "preact/hooks";
import { Clock } from "../model/clock";
import type { Store } from "../store";
import { Explorer } from "./explorer";
import { useDarkness } from "./hooks";
import { ServerBar, TokenForm } from "./server";
import { dateAndTime } from "./text";

export function App({ store }: { store: Store }) {
  const { profile, state, update } = store;
  const isDark = useDarkness(state.theme);
  const clock = useMemo(() => (profile?.timeline ? new Clock(profile, profile.timeline) : null), [profile]);
  return (
    <div class="app" aria-busy={store.isLoading}>
      <header>
        <h1 title={profile?.title}>{(profile?.hasDate || !store.isServed ? profile?.title : "") || "collector"}</h1>
        {profile?.hasDate && <time class="dim">{dateAndTime(Number(profile.span[0]) / 1e9)}</time>}
        <button type="button" onClick={() => update({ theme: isDark ? "light" : "dark" }, true)}>
          {isDark ? "Light" : "Dark"}
        </button>
      </header>
      {store.lock ? <TokenForm store={store} /> : store.isServed && <ServerBar store={store} clock={clock} />}
      {store.problem && !store.lock && (
        <p class="problem" role="alert">
          {store.isServed ? "The profile cannot be loaded" : "This file is damaged, or the browser is too old"}:{" "}
          {store.problem}
        </p>
      )}
      {profile && !store.lock && <Explorer {...{ profile, clock, state, update, isDark }} />}
      {!profile && store.isLoading && <p class="empty">Loading…</p>}
    </div>
  );
}

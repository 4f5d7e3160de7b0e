// Keeps the state, the browser's history and the loaded profile in step.

import { decode, fromBase64, type Profile } from "./model/data";
import { address, between, changeQuery, readState, type State, type Update } from "./state";

const TOKEN = "collector-token";
/** Browsers refuse to rewrite the URL much more often. */
const WRITE_DELAY_MS = 120;

export class Store {
  readonly isServed: boolean;
  state: State = readState(location.hash);
  query = location.search;
  profile: Profile | null = null;
  isLoading = true;
  problem = "";
  /** The `last` that the fixed times came from. */
  lastAsked = "";
  lock: "no-token" | "wrong-token" | null = null;
  private loads = 0;
  private timer = 0;

  /** `source` is the page's `data-source`. */
  constructor(
    source: string,
    embedded: string,
    private readonly onChange: () => void,
  ) {
    this.isServed = source !== "file";
    if (source !== "no-token" && source !== "wrong-token") this.load(async () => fromBase64(embedded));
    else if (this.token) this.reload();
    else [this.lock, this.isLoading] = [source, false];
    addEventListener("popstate", () => {
      clearTimeout(this.timer);
      const isOtherProfile = this.isServed && location.search !== this.query;
      [this.state, this.query] = [readState(location.hash), location.search];
      if (isOtherProfile) this.reload();
      onChange();
    });
  }

  get token(): string | null {
    return this.isServed ? sessionStorage.getItem(TOKEN) : null;
  }

  readonly update: Update = (changes, isMinor = false) => {
    const state = { ...this.state, ...changes };
    if (address("", state) === address("", this.state)) return;
    this.pin();
    if (!isMinor) this.write("replaceState");
    this.state = state;
    clearTimeout(this.timer);
    if (isMinor) this.timer = window.setTimeout(() => this.write("replaceState"), WRITE_DELAY_MS);
    else this.write("pushState");
    this.onChange();
  };

  /** Asks the server for another time, or other filters. */
  navigate(change: (query: string) => string, changes: Partial<State> = {}): void {
    this.pin();
    this.write("replaceState");
    [this.query, this.state] = [change(this.query), { ...this.state, ...changes }];
    this.write("pushState");
    this.reload();
  }

  unlock(token: string): void {
    sessionStorage.setItem(TOKEN, token);
    this.reload();
  }

  /** Throws the server's own words. */
  async fetch(path: string): Promise<Response> {
    // Without the user and password that the page's own URL may have, which `fetch` refuses.
    const url = new URL(path, location.origin + location.pathname);
    const response = await fetch(url, { headers: this.token ? { Authorization: `Bearer ${this.token}` } : {} });
    if (response.status === 401) {
      this.lock = this.token ? "wrong-token" : "no-token";
      sessionStorage.removeItem(TOKEN);
    }
    if (!response.ok) throw new Error(await response.text());
    return response;
  }

  report(problem: unknown): void {
    this.problem = problem instanceof Error ? problem.message : String(problem);
    this.onChange();
  }

  /** "The last minute" would be another one after a reload, or for a colleague. */
  private pin(): void {
    const parameters = new URLSearchParams(this.query);
    const isFixed = parameters.get("from") && parameters.get("to");
    if (this.isServed && !this.isLoading && this.profile?.hasDate && !isFixed) {
      this.lastAsked = parameters.get("last") ?? "";
      this.query = changeQuery(this.query, between(BigInt(this.profile.span[0]), BigInt(this.profile.span[1])));
    }
  }

  private write(how: "pushState" | "replaceState"): void {
    clearTimeout(this.timer);
    try {
      history[how](null, "", address(this.query, this.state));
    } catch {
      // A sandboxed frame has no history. The page works without.
    }
  }

  private reload(): void {
    this.load(async () => (await this.fetch(`viewer-data${this.query}`)).blob());
    this.onChange();
  }

  private async load(get: () => Promise<Blob>): Promise<void> {
    const number = ++this.loads;
    [this.isLoading, this.problem] = [true, ""];
    const loaded = await get()
      .then(decode)
      .catch((problem: unknown) => ({ problem }));
    if (number !== this.loads) return;
    this.isLoading = false;
    if ("problem" in loaded) {
      this.profile = null;
      this.report(loaded.problem);
    } else {
      [this.profile, this.lock] = [loaded, null];
      document.title = loaded.title || "collector";
      this.onChange();
    }
  }
}

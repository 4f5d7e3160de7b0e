// What the browser tests share. They use a page as a person does, by pointer and keyboard.
// TEST_COLLECTOR names the binary. With SCREENSHOTS, each test leaves its last view in that folder.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, before, describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import { launch } from "./launch.mjs";

export const tests = join(import.meta.dirname, "..");
export const folder = mkdtempSync(join(tmpdir(), "collector-browser-"));
process.on("exit", () => rmSync(folder, { recursive: true }));

export const FIXTURE = join(tests, "fixtures/word_index.v1.pb.gz");
export const HOSTILE = `]]></text></script><script>alert(1)</script><img src=x onerror=alert(2)>"'`;
export const LONG = `app::${"Template<std::vector<int>>::".repeat(40)}run()`;

export function run(program, ...words) {
  return execFileSync(program, words, { cwd: folder, encoding: "utf8", stdio: "pipe", maxBuffer: 1 << 30 });
}

/** `line` is split at spaces. */
export function collector(line, ...words) {
  return run(process.env.TEST_COLLECTOR, ...line.split(" "), ...words);
}

export function build(source, name) {
  run("cc", "-O2", "-pthread", "-o", name, join(tests, "workloads", source));
}

/** Writes NAME.folded, NAME.html and NAME.svg. */
export function fromFolded(name, lines) {
  writeFileSync(join(folder, `${name}.folded`), `${lines.join("\n")}\n`);
  collector(`report -q ${name}.folded -o ${name}.html -o ${name}.svg`);
}

/** Graphs for the faults that flame graphs are prone to. */
export function writeAwkwardGraphs() {
  fromFolded("small", ["main;parse;next 30", "main;parse;skip 10", "main;emit;next;next 20", "main 40"]);
  fromFolded("names", ["main;[skid];leaf 10", "main;operator() 20", "main;operator+ 30", `main;${LONG} 40`]);
  fromFolded("hostile", [`main;${HOSTILE} 3`, "main 1"]);
  const deep = Array.from({ length: 498 }, (_, depth) => `level${depth}`);
  fromFolded("deep", [`main;${deep.join(";")};bottom 10`, "main;shallow 90"]);
  // 60,000 frames, with the needle in a quarter of the stacks.
  const wide = (_, index) => `main;group${index % 50};task${index};step;${index % 4 ? "hay" : "needle"} 1`;
  fromFolded("wide", Array.from({ length: 20000 }, wide));
}

export function near(actual, wanted, margin) {
  assert.ok(Math.abs(actual - wanted) <= margin, `${actual} is not ${wanted} ± ${margin}`);
}

/** Tries `check` until it passes. */
export async function eventually(check) {
  for (const deadline = Date.now() + 15_000; ; await sleep(40)) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

class Visitor {
  errors = [];
  requests = [];
  /** What is typed into the next prompt. */
  answer = null;

  constructor(page) {
    this.page = page;
    page.on("pageerror", (error) => this.errors.push(error.message));
    page.on("request", (request) => request.url().startsWith("http") && this.requests.push(request.url()));
    page.on("dialog", (dialog) => {
      if (dialog.type() !== "prompt") this.errors.push(`a dialog: ${dialog.message()}`);
      dialog.accept(this.answer ?? undefined);
    });
  }

  /** A URL, or a file in the folder, which may have a query and a fragment. */
  async open(address) {
    await this.page.goto("about:blank");
    await this.page.goto(new URL(address, pathToFileURL(`${folder}/`)).href);
    await this.settle();
  }

  async settle() {
    const isLoaded = () => document.documentElement.localName === "svg" || document.querySelector("[aria-busy=false]");
    await eventually(async () => assert.ok(await this.page.evaluate(`Boolean((${isLoaded})())`)));
    await this.page.evaluate(() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done))));
  }

  /** Waits for the URL, which is written a moment after typing. */
  async address() {
    await sleep(300);
    return this.page.evaluate(() => location.href);
  }

  async back() {
    await this.page.evaluate(() => history.back());
  }

  text(selector) {
    // biome-ignore lint/performance/useDomNodeTextContent: it is to be what a person sees.
    const read = (all) => all.map((it) => it.innerText ?? it.textContent).join("\n");
    return this.page.$$eval(selector, read).then((text) => text.replace(/\s+/g, " ").trim());
  }

  async sees(selector, wanted) {
    await eventually(async () => {
      const text = await this.text(selector);
      assert.ok(wanted instanceof RegExp ? wanted.test(text) : text.includes(wanted), `no ${wanted} in: ${text}`);
    });
  }

  /** The first number in the element, or what the group of `pattern` holds. */
  async number(selector, pattern = /([\d,.]+)/) {
    await this.sees(selector, pattern);
    return Number((await this.text(selector)).match(pattern)[1].replaceAll(",", ""));
  }

  box(selector) {
    return this.page.$eval(selector, (it) => it.getBoundingClientRect().toJSON());
  }

  /** The first control whose text starts with `label`. */
  async click(label, within = "") {
    const selector = `${within} :is(button, summary, a, label, .button)`;
    const find = (all, label) => {
      const control = all.find((it) => it.textContent.trim().startsWith(label));
      if (control instanceof HTMLElement) control.scrollIntoView({ block: "nearest" });
      return control.getBoundingClientRect().toJSON();
    };
    const { x, y, width, height } = await eventually(() => this.page.$$eval(selector, find, label));
    await this.page.mouse.click(x + Math.min(width / 2, 20), y + height / 2);
    await this.settle();
  }

  async choose(label, value) {
    await this.page.select(`select[aria-label="${label}"]`, value);
    await this.settle();
  }

  chosen(label) {
    return this.page.$eval(`[aria-label="${label}"]`, (it) => it.value);
  }

  async keys(...keys) {
    for (const key of keys) await this.page.keyboard.press(key);
    await this.settle();
  }

  async tabTo(selector) {
    for (
      let presses = 0;
      !(await this.page.evaluate((it) => document.activeElement.matches(it), selector));
      presses++
    ) {
      assert.ok(presses < 60, `Tab does not reach ${selector}`);
      await this.page.keyboard.press("Tab");
    }
  }

  async type(selector, text) {
    await this.page.$eval(selector, (it) => {
      it.focus();
      it.select();
    });
    await this.page.keyboard.type(text);
    await this.settle();
  }

  /** The share that a search finds, in percent. */
  async search(text) {
    await this.type("[type=search]", text);
    return (await this.text("#matched")) === "No match" ? 0 : this.number("#matched");
  }

  /** At a depth of the flame graph, and a fraction of its width. */
  async pointAt(depth, fraction) {
    const { x, y, width } = await this.box("canvas");
    await this.page.mouse.move(x + width * fraction, y + 19 * depth + 9);
    await this.settle();
  }

  async clickAt(depth, fraction) {
    await this.pointAt(depth, fraction);
    await this.page.mouse.down();
    await this.page.mouse.up();
    await this.settle();
  }

  /** Between two fractions of the timeline. */
  async drag(from, to) {
    const { x, y, width } = await this.box(".plot");
    await this.page.mouse.move(x + width * from, y + 10);
    await this.page.mouse.down();
    await this.page.mouse.move(x + width * to, y + 10, { steps: 3 });
    await this.page.mouse.up();
    await this.settle();
  }

  /** Red, green and blue. */
  colourAt(depth, fraction, y = 2) {
    const read = (it, x, y) => [...it.getContext("2d").getImageData(it.width * x, y, 1, 1).data].slice(0, 3);
    return this.page.$eval("canvas", read, fraction, 19 * depth + y);
  }

  /** No two of these elements overlap, and none is beyond the window's sides. */
  async hasRoomFor(selector) {
    const faults = await this.page.$$eval(selector, (all) => {
      const isShown = (it) => it.checkVisibility({ visibilityProperty: true }) && it.getBoundingClientRect().width > 0;
      const boxes = all.filter(isShown).map((it) => [it, it.getBoundingClientRect()]);
      const meet = (a, b) =>
        a.left < b.right - 1 && b.left < a.right - 1 && a.top < b.bottom - 1 && b.top < a.bottom - 1;
      const isFaulty = ([it, box]) =>
        box.left < 0 || box.right > innerWidth || boxes.some(([other, its]) => other !== it && meet(box, its));
      return boxes.length > 2 ? boxes.filter(isFaulty).map(([it]) => it.outerHTML.slice(0, 90)) : ["too few elements"];
    });
    assert.deepEqual(faults, []);
  }
}

/** Runs each of `cases`, a function of a `Visitor`, in Chromium and in Firefox. */
export function inBothBrowsers(cases) {
  for (const name of (process.env.BROWSERS ?? "chromium,firefox").split(",")) {
    describe(name, () => {
      let browser;
      before(async () => {
        browser = await launch(name);
      });
      after(() => browser.close());
      for (const [title, steps] of Object.entries(cases)) {
        test(title, { timeout: 120_000 }, async () => {
          const visitor = new Visitor(await browser.newPage());
          try {
            await steps(visitor);
            assert.deepEqual(visitor.errors, []);
          } finally {
            const shots = process.env.SCREENSHOTS;
            if (shots)
              await visitor.page.screenshot({ path: join(shots, `${name}-${title.replace(/\W+/g, "-")}.png`) });
            await visitor.page.close();
          }
        });
      }
    });
  }
}

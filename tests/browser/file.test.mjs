// The viewer as a file, on profiles that need no recording.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import {
  collector,
  FIXTURE,
  folder,
  fromFolded,
  HOSTILE,
  inBothBrowsers,
  LONG,
  near,
  writeAwkwardGraphs,
} from "./rig.mjs";

writeAwkwardGraphs();
fromFolded("gaps", ["main;[unknown callers];leaf 50", "main;guess [inferred];leaf 50"]);
fromFolded("after", ["main;parse;next 3000", "main;fresh 3000", "main 4000"]);
fromFolded("before", ["main;parse;next 3000", "main;gone 3000", "main 4000"]);
collector("diff before.folded after.folded -o diff.html");
collector("report -q small.folded --symbol absent -o empty.html");
collector("report -q -e cycles -o precise.html -o precise.json", FIXTURE);
collector("report -q -e cycles --stacks interrupt -o interrupt.json", FIXTURE);

/** In percent of the periods, by the JSON output. */
function share(file, isIn) {
  const { stacks } = JSON.parse(readFileSync(join(folder, file)));
  const sum = (stacks) => stacks.reduce((sum, it) => sum + it.period, 0);
  return (100 * sum(stacks.filter(isIn))) / sum(stacks);
}
const holds = (name) => (it) => JSON.stringify(it.stack).includes(`"function":"${name}"`);

inBothBrowsers({
  async "zoom and search are in the URL, and Back undoes a zoom"(user) {
    await user.open("small.html");
    await user.pointAt(2, 0.3);
    await user.sees("#tooltip", "40.0%, 40 samples parse");
    await user.clickAt(2, 0.3);
    near(await user.search("^ne.t"), 50, 0);
    const address = await user.address();
    await user.back();
    await user.sees("#frame", "100.0%, 100 samples all");
    await user.open(address);
    await user.sees("#matched", "Matched as a pattern: 50.0%");
    await user.pointAt(3, 0.9);
    await user.sees("#tooltip", "10.0%, 10 samples, self 10.0% skip");
    assert.deepEqual(user.requests, []);
  },

  async "the inverted graph starts at the sampled functions"(user) {
    await user.open("small.html");
    await user.click("Inverted");
    await user.pointAt(1, 0.6);
    await user.sees("#tooltip", "50.0%, 50 samples next");
    await user.pointAt(2, 0.8);
    await user.sees("#tooltip", "30.0%, 30 samples parse");
  },

  async "the table sorts, and leads to callers and callees"(user) {
    await user.open("small.html");
    await user.click("Functions");
    await user.sees(".functions tbody", /^ ?50.0% 50 50.0% 50 next 40.0% 40 100.0% 100 main/);
    await user.click("total", "thead");
    await user.sees(".functions td.function", /^main next parse emit skip/);
    await user.click("function", "thead");
    await user.click("function", "thead");
    await user.click("next", "tbody");
    await user.open(await user.address());
    await user.sees(".functions td.function", /^skip parse next main emit/);
    await user.sees("#neighbours", /Callers 30.0% parse 20.0% emit 20.0% next Callees 20.0% next/);
    await user.click("parse", "#neighbours");
    await user.sees("#neighbours", /Callers 40.0% main Callees 30.0% next 10.0% skip/);
  },

  async "a search counts frames that are too narrow to draw"(user) {
    await user.open("wide.html");
    near(await user.search("needle"), 25, 0);
    await user.keys("Enter");
    await user.sees("#frame", /1 sample.* needle/);
  },

  async "Enter goes through the matches, the widest first"(user) {
    await user.open("small.html");
    await user.search("next");
    for (const share of ["30.0%", "20.0%", "30.0%"]) {
      await user.keys("Enter");
      await user.sees("#frame .figures", new RegExp(`^${share}`));
    }
  },

  async "a focus joins a function's callers, and recursion folds"(user) {
    await user.open("small.html");
    await user.clickAt(3, 0.1);
    await user.click("Focus");
    await user.pointAt(1, 0.9);
    await user.sees("#tooltip", "50.0%, 50 samples, self 30.0% next");
    await user.click("Fold recursion");
    await user.open(await user.address());
    await user.pointAt(1, 0.9);
    await user.sees("#tooltip", "self 50.0% next");
    await user.click("Inverted");
    await user.pointAt(2, 0.9);
    await user.sees("#tooltip", "30 samples parse");
  },

  async "text that occurs is no pattern"(user) {
    await user.open("names.html");
    for (const [text, wanted] of [
      ["[skid]", 10],
      ["operator()", 20],
      ["OPERATOR", 0],
      ["^op.*[+)]$", 50],
      ["(((", 0],
    ]) {
      near(await user.search(text), wanted, 0);
    }
  },

  async "a long name leaves its share in sight"(user) {
    await user.open("names.html");
    await user.pointAt(2, 0.3);
    await user.sees("#tooltip .name", "app::Template<…>::Template<…>");
    await user.sees("#tooltip .figures", /^40.0%/);
    await user.clickAt(2, 0.3);
    await user.sees("#frame", LONG);
    const { left, right, top, bottom } = await user.box("#tooltip");
    assert.ok(left >= 0 && right <= 1300 && top >= 0 && bottom <= 800);
  },

  async "a button leads to the leaf of a deep stack"(user) {
    await user.open("deep.html");
    await user.click("Deepest frame (500)");
    await user.sees("#frame", "self 10.0% bottom");
    await user.open(await user.address());
    const [top, height] = await user.page.$eval(".scroller", (it) => [it.scrollTop, it.clientHeight]);
    assert.ok(top <= 500 * 19 && 501 * 19 <= top + height + 1, `${top}, ${height}`);
  },

  async "the keyboard reaches every frame and view"(user) {
    await user.open("small.html");
    await user.tabTo("canvas");
    await user.keys("ArrowDown", "ArrowDown", "ArrowLeft");
    await user.sees("#frame", "20 samples emit");
    await user.keys("ArrowRight", "Enter", "ArrowDown", "ArrowRight");
    await user.sees("#frame", "skip");
    assert.match(await user.address(), /zoom=2\./);
    await user.keys("Escape", "/", "e", "m", "Enter");
    await user.sees("#frame", "emit");
    await user.keys("Tab", "Tab", "Tab", "Enter");
    await user.sees("#neighbours", "Callees 20.0% next");
    await user.keys("/", "Escape");
    await user.tabTo(".functions tbody button");
    await user.keys("ArrowDown", "Enter");
    await user.sees("#neighbours h2", "main");
  },

  async "verdicts are explained, and the stacks can be switched"(user) {
    await user.open("precise.html");
    await user.sees(".trust", /consistent [\d.]+% repaired [\d.]+% torn [\d.]+%/);
    await user.click("How far");
    await user.sees("dl", "3.5% of the samples have an inferred frame");
    await user.sees("#frame", /of it is repaired: the program had .*; the stack is from/);
    const skid = share("precise.json", holds("[skid]"));
    assert.ok(skid > 0.5);
    near(await user.search("[skid]"), skid, 0.06);
    await user.keys("Enter");
    await user.sees("#frame", "A gap, not a function");
    await user.choose("Stacks", "interrupt");
    await user.sees(".trust", "stacks that the interrupt saw");
    near(await user.search("[skid]"), 0, 0);
    const leaf = JSON.parse(readFileSync(join(folder, "interrupt.json"))).stacks[0].stack[0].function;
    near(await user.search(`^${leaf}$`), share("interrupt.json", holds(leaf)), 0.06);
    await user.open("precise.html");
    await user.click("torn");
    await user.sees(".trust", "callers cannot be established");
    near(await user.search("[skid]"), 100, 0);
  },

  async "gaps and inferred frames are explained"(user) {
    await user.open("gaps.html");
    await user.pointAt(2, 0.2);
    await user.sees("#tooltip", "the walk of the stack skipped callers");
    await user.pointAt(2, 0.8);
    await user.sees("#tooltip", "guess Inferred in 100.0% of it");
  },

  async "a comparison shows what is new and what vanished"(user) {
    await user.open("diff.html");
    await user.pointAt(2, 0.05);
    await user.sees("#tooltip", "0.0% in A, 30.0% in B: new fresh");
    await user.pointAt(2, 0.2);
    await user.sees("#tooltip", "30.0% in A, 0.0% in B: vanished gone");
    const [fresh, gone, same] = await Promise.all([0.14, 0.29, 0.55].map((x) => user.colourAt(2, x)));
    assert.ok(fresh[0] > fresh[2] + 50 && gone[2] > gone[0] + 50 && same[0] === same[2], `${[fresh, gone, same]}`);
    await user.click("Functions");
    await user.sees(".functions tbody", /new fresh .* vanished gone .* no change main/);
  },

  async "it is light or dark"(user) {
    const brightness = async () => {
      const page = await user.page.$eval("body", (it) => getComputedStyle(it).backgroundColor);
      return [Number(page.match(/\d+/)[0]), (await user.colourAt(0, 0.5))[0]].map((red) => red > 128);
    };
    await user.open("precise.html#theme=light");
    assert.deepEqual(await brightness(), [true, true]);
    await user.click("Dark");
    await user.open(await user.address());
    assert.deepEqual(await brightness(), [false, false]);
  },

  async "nothing overlaps in a narrow window"(user) {
    await user.page.setViewport({ width: 400, height: 800 });
    for (const address of ["names.html#view=functions", "diff.html#view=functions", "precise.html#search=a"]) {
      await user.open(address);
      await user.hasRoomFor("h1, .bar > :not(nav), nav > *, th, td");
      assert.ok(await user.page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
    }
  },

  async "an empty profile, a damaged file and a mangled URL are no crash"(user) {
    await user.open("empty.html");
    await user.sees(".empty", "No samples");
    const html = readFileSync(join(folder, "small.html"), "utf8");
    writeFileSync(join(folder, "damaged.html"), html.replace(/(application\/gzip>.{40}).{40}/, "$1"));
    await user.open("damaged.html");
    await user.sees(".problem", "This file is damaged");
    // Firefox logs what its decompressor refuses.
    user.errors = user.errors.filter((error) => !error.includes("ReadableStream"));
    await user.open("small.html#view=x&zoom=9e9.z&frame=-1&range=a,b&sort=-&roots=__proto__&stacks=7&measure=no");
    await user.sees("#frame", "100.0%, 100 samples all");
    await user.open("small.html#process=1");
    await user.click("Select all");
    await user.sees("#frame", "100 samples");
  },

  async "hostile names stay text"(user) {
    await user.open("hostile.html");
    await user.clickAt(2, 0.3);
    await user.sees("#frame", HOSTILE);
    await user.click("Callers and callees");
    await user.sees("#neighbours h2", HOSTILE);
    assert.deepEqual(await user.page.$$eval("script, img", (all) => all.length), 2);
  },
});

// The flame graph that `-o FILE.svg` writes.

import assert from "node:assert/strict";
import { collector, eventually, FIXTURE, HOSTILE, inBothBrowsers, near, writeAwkwardGraphs } from "./rig.mjs";

writeAwkwardGraphs();
collector("report -q -o precise.svg", FIXTURE);
collector("report -q small.folded --symbol absent -o empty.svg");

/** The boxes of the frames whose names start so. */
function frames(user, name) {
  const read = (all, name) =>
    all
      .filter((it) => it.querySelector("text").textContent.startsWith(name))
      .map((it) => it.querySelector("rect").getBoundingClientRect().toJSON());
  return user.page.$$eval(".frame", read, name);
}

async function pointAt(user, name) {
  const [{ x, y, width }] = await frames(user, name);
  await user.page.mouse.move(x + width / 2, y + 8);
  return [x + width / 2, y + 8];
}

async function widths(user, ...names) {
  const [whole, ...parts] = await Promise.all(
    ["all", ...names].map(async (name) => (await frames(user, name))[0].width),
  );
  return parts.map((width) => Math.round((100 * width) / whole));
}

async function search(user, text) {
  user.answer = text;
  await user.keys("/");
}

inBothBrowsers({
  async "zoom and search outlast a reload"(user) {
    await user.open("small.svg");
    assert.deepEqual(await widths(user, "parse", "skip", "emit"), [40, 10, 20]);
    await user.page.mouse.click(...(await pointAt(user, "parse")));
    await user.sees("#details", "parse (40 samples, 40.0%)");
    await search(user, "^ne.t");
    await user.open(await user.address());
    assert.deepEqual(await widths(user, "parse", "skip", "emit"), [100, 25, 0]);
    await user.sees("#matched", "Matched as a pattern: 50.0%");
    await user.sees(".match text", /^next next next$/);
    await user.click("Reset zoom");
    assert.deepEqual(await widths(user, "parse"), [40]);
    await user.keys("Escape");
    await user.sees(".match text", /^$/);
    await user.open("small.svg?s=emit");
    await user.sees("#matched", "20.0%");
    assert.deepEqual(user.requests, []);
  },

  async "a search counts the frames that are left out"(user) {
    await user.open("wide.svg");
    await user.sees(".caption", "left out");
    for (const [text, share] of [
      ["needle", 25],
      ["step", 100],
      ["group7|needle", 27],
    ]) {
      await search(user, text);
      await eventually(async () => near(await user.number("#matched"), share, 0));
    }
  },

  async "text that occurs is no pattern, and a long name leaves its share in sight"(user) {
    await user.open("names.svg");
    for (const [text, share] of [
      ["[skid]", 10],
      ["operator()", 20],
      ["^op.*[+)]$", 50],
    ]) {
      await search(user, text);
      await user.sees("#matched", `${share}.0%`);
    }
    await pointAt(user, "app::");
    await user.sees("#details", /^app::Template.*… \(40 samples, 40.0%/);
    assert.ok((await user.box("#details")).right <= 1300);
  },

  async "the keyboard reaches frames, and the leaf of a deep stack"(user) {
    await user.open("deep.svg");
    await user.keys("ArrowUp", "ArrowUp", "ArrowLeft", "Enter");
    await user.sees("#details", "level0 (10 samples");
    assert.deepEqual(await widths(user, "level0"), [100]);
    await user.click("Go to leaf");
    await user.sees("#details", "bottom (10 samples");
    const [{ top, bottom }] = await frames(user, "bottom");
    await user.keys("Home", "Enter");
    await user.sees("#details", "all (100 samples");
    assert.ok(top >= 70 && bottom <= 800, `${top}`);
  },

  async "nothing overlaps in a narrow window"(user) {
    await user.page.setViewport({ width: 400, height: 800 });
    await user.open("precise.svg#zoom=1-0&s=main");
    await user.hasRoomFor(".button, #matched, #legend text");
    const title = await user.page.$eval(
      "#title",
      (it) => it.parentNode.x.baseVal.value + it.parentNode.width.baseVal.value,
    );
    assert.ok(title <= (await user.box("#unzoom")).left);
  },

  async "hostile names stay text, and an empty graph is no crash"(user) {
    await user.open("empty.svg");
    await user.keys("ArrowUp", "Enter");
    await user.open("hostile.svg");
    await search(user, "<script>");
    await user.sees(".match text", HOSTILE);
    assert.equal(await user.page.$$eval("script, img", (all) => all.length), 1);
  },
});

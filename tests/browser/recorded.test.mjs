// The viewer and the SVG on profiles that are recorded here, with times and threads. Needs root.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { build, collector, folder, inBothBrowsers, near } from "./rig.mjs";

build("phases.c", "phases");
const RUN = "run -q -e cpu-clock";
collector(`${RUN} --wall -o one.html -o one.json -- ./phases worker 1 calm 1 spike 1 nap 1 calm 1`);
collector(
  `${RUN} -o two.html -o two.svg -o two.folded -- sh -c`,
  "./phases calm 0.5 & ./phases worker 0.5 nap 0.6; wait",
);
collector(`${RUN} -o a.pb.gz -- ./phases calm 0.6 worker 0.4 nap 0.5`);
collector(`${RUN} -o b.pb.gz -- ./phases calm 0.6 spike 1.2`);
collector("diff a.pb.gz b.pb.gz -o diff.html -o diff.svg -o diff.json");
const read = (name) => readFileSync(join(folder, name), "utf8");

inBothBrowsers({
  async "dragging over the timeline chooses a range of real time"(user) {
    await user.open("one.html#measure=cpu-clock");
    const started = new Date(1e3 * (JSON.parse(read("one.json")).started + 2));
    await user.sees(".axis", started.toTimeString().slice(0, 8));
    await user.drag(0.3, 0.45);
    assert.ok((await user.search("spike")) > 97);
    const selected = await user.text("#selected");
    await user.open(await user.address());
    await user.sees("#selected", selected);
    await user.drag(0.55, 0.7);
    await user.sees(".empty", "No samples are in this selection");
    await user.click("All the time");
    near(await user.search("spike"), 25, 8);
  },

  async "the keyboard chooses a range and a thread"(user) {
    await user.open("one.html");
    await user.tabTo("[type=number]");
    await user.keys("2", ".", "2", "Tab", "2", ".", "8", "Tab");
    assert.ok((await user.search("nap")) > 97);
    near(await user.number("#selected"), 600, 30);
    await user.open("one.html");
    await user.tabTo("[title^=worker]");
    await user.keys("Enter");
    assert.ok((await user.search("chore")) > 97);
  },

  async "CPU, off-CPU and wall time add up"(user) {
    await user.open("one.html");
    assert.equal(await user.chosen("Measure"), "wall");
    near(await user.number("#selected"), 5, 0.4);
    near(await user.search("nap"), 20, 2);
    await user.keys("Enter", "Tab", "End");
    await user.sees("#frame", /Not a function: the thread (slept|was ready)/);
    await user.choose("Measure", "cpu-clock");
    assert.ok((await user.search("nap")) < 1);
    await user.back();
    await user.sees("#matched", /Matched: (1[89]|2[01])/);
    assert.equal(await user.chosen("Measure"), "wall");
    await user.choose("Measure", "off-cpu");
    assert.ok((await user.search("nap")) > 45);
  },

  async "two ranges are compared"(user) {
    await user.open("one.html#measure=cpu-clock&view=functions");
    await user.drag(0.3, 0.45);
    await user.click("Compare");
    await user.sees(".trust", "A is the rest of the time");
    await user.page.keyboard.down("Shift");
    await user.drag(0.8, 0.95);
    await user.page.keyboard.up("Shift");
    await user.open(await user.address());
    await user.sees(".functions .grew ~ .function", /^spike/);
    await user.sees(".functions tbody", /vanished calm/);
    await user.click("Flame graph");
    await user.sees("#frame", /ms\/s in A|s\/s in A/);
  },

  async "two processes of one name are two roots"(user) {
    await user.open("two.svg");
    const roots = (await user.text("[data-depth='1'] text")).match(/phases \(\d+\)/g);
    assert.equal(new Set(roots).size, 2);
    assert.match(read("two.folded"), /^phases;.*\nworker;/ms);
    await user.open("two.html");
    for (const root of roots) near(await user.search(root), 50, 15);
    await user.click(roots[0], ".tracks");
    near(await user.search(roots[0]), 100, 0);
    await user.open("two.html");
    await user.choose("Group by", "thread");
    near(await user.search("phases ("), 0, 0);
  },

  async "two files are compared by time, which blames no unchanged code"(user) {
    await user.open("diff.svg");
    await user.sees(".frame title", /calm \([^)]* in A, [^)]* in B, within noise/);
    await user.sees(".frame title", /spike \(0[^)]* in A, 1.\d+ s in B/);
    await user.sees(".frame title", /chore \(\d+ ms in A, 0[^)]* in B/);
    await user.sees(".caption", /Vanished, in the next graph.*(chore|work)/);
    await user.open("diff.html#view=functions");
    await user.sees(".functions tbody", /new spike .* vanished chore .* (within noise|no change) calm/);
    // The page judges noise as the command does.
    const { functions } = JSON.parse(read("diff.json")).events[0];
    const wanted = functions.filter((it) => it.total_time.significant).map((it) => it.function);
    const marked = await user.text(".functions tr:has(td:nth-child(6):is(.grew, .shrank)) .function");
    assert.deepEqual(marked.replaceAll("(inlined)", "").trim().split(/ +/).sort(), wanted.sort());
  },

  async "the timeline fits a narrow window"(user) {
    await user.page.setViewport({ width: 400, height: 800 });
    await user.open("one.html");
    await user.drag(0.3, 0.45);
    await user.click("Compare");
    await user.hasRoomFor("h1, .bar > :not(nav), nav > *, .tracks > *");
  },
});

// The viewer in `collector serve`. Needs root.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { build, eventually, folder, HOSTILE, inBothBrowsers, near, run } from "./rig.mjs";

async function serve(...flags) {
  const words = ["serve", "-e", "cpu-clock", "--listen", "127.0.0.1:0", ...flags];
  const server = spawn(process.env.TEST_COLLECTOR, words, { cwd: folder, stdio: ["ignore", "ignore", "pipe"] });
  after(() => server.kill());
  const [line] = await once(createInterface(server.stderr), "line");
  return JSON.parse(line).url;
}

async function profile(url, query) {
  return (await fetch(`${url}debug/pprof/profile?format=json&${query}`)).json();
}

build("phases.c", "phases");
build("hostile_names.c", "hostile");
run("objcopy", `--redefine-sym=renamed=${HOSTILE}`, "hostile");
writeFileSync(join(folder, "token"), "right\n");
const url = await serve("-F", "99");
const locked = await serve("--token-file", "token", "-p", String(process.pid));
run("./hostile");
const began = Date.now() / 1e3;
run("./phases", "calm", "2", "spike", "2", "calm", "2");
// The spike is then in a slice that is no longer the newest.
await sleep(7000);
const { pid } = (await profile(url, "last=5m&symbol=spike")).stacks[0];

/** Over the middle of the spike. */
async function dragOverSpike(user) {
  await user.click("phases", ".tracks");
  const query = new URL(await user.address()).searchParams;
  const [from, to] = ["from", "to"].map((name) => Number(query.get(name)));
  await user.drag(...[2.4, 3.6].map((time) => (began + time - from) / (to - from)));
}

inBothBrowsers({
  async "a spike is found later, and its download has the same samples"(user) {
    await user.open(`${url}?comm=phases&exclude=absent`);
    await dragOverSpike(user);
    near(await user.search("spike"), 100, 0);
    const samples = await user.number("#selected", /([\d,]+) samples/);
    near(samples, 119, 40);
    await user.click("Download");
    await user.page.evaluate(() => {
      // In place of the browser's own saving, which no two drive alike.
      HTMLAnchorElement.prototype.click = function () {
        window.savedAs = this.download;
      };
      URL.createObjectURL = (blob) => {
        window.saved = blob;
        return "blob:";
      };
    });
    await user.click("profile.json");
    const saved = JSON.parse(
      await eventually(() => user.page.evaluate(() => window.savedAs && window.saved.text()).then((it) => it.trim())),
    );
    assert.equal(saved.events[0].samples, samples);
    assert.match(saved.target, new RegExp(`from 20.*Z \\(only pid ${pid}, thread phases, stacks without absent\\)`));
    await user.click("Zoom to the range");
    await user.sees("#selected", `${samples} samples`);
    assert.ok(user.requests.every((request) => request.startsWith(url)));
  },

  async "the last ten seconds are ten seconds"(user) {
    await user.open(url);
    await user.choose("Time", "10s");
    await user.sees("h1", /, (10.00|9.99) s$/);
    await user.click("Functions");
    await user.click("Now");
    assert.equal(await user.chosen("Time"), "10s");
  },

  async "after Back the controls match the graph"(user) {
    await user.open(`${url}?comm=phases`);
    const selected = await user.text("#selected");
    await user.click("Time and filters");
    await user.type("[name=value]", "spike");
    await user.keys("Enter");
    await user.sees("h1", "symbol spike");
    await user.click("Idle CPUs");
    await user.choose("Group by", "none");
    for (const _ of [1, 2, 3]) {
      await user.back();
      await sleep(200);
    }
    await user.sees("#selected", selected);
    await user.sees(".filter", /^comm: phases ✕$/);
    assert.equal(await user.chosen("Group by"), "auto");
    assert.equal(await user.page.$eval("[type=checkbox]", (it) => it.checked), false);
  },

  async "a shared URL gives the same view, with all its filters"(user) {
    await user.open(`${url}?last=15m&pid=1&pid=${pid}&tid=${pid}&exclude=calm&group_by=tid`);
    await user.clickAt(2, 0.2);
    near(await user.search("spike"), 100, 2);
    const seen = await Promise.all(["h1", "#frame", "#matched", ".filter"].map((it) => user.text(it)));
    assert.equal(seen[3], `pid: 1 ✕ pid: ${pid} ✕ tid: ${pid} ✕ exclude: calm ✕`);
    await sleep(700);
    await user.open(await user.address());
    assert.deepEqual(await Promise.all(["h1", "#frame", "#matched", ".filter"].map((it) => user.text(it))), seen);
  },

  async "a time that is gone and a bad filter are explained"(user) {
    await user.open(`${url}?from=1000&to=2000`);
    await user.sees(".notices", "Nothing is retained of that time");
    await user.click("Now");
    await user.click("Time and filters");
    await user.page.select("[name=filter]", "pid");
    await user.type("[name=value]", "abc");
    await user.keys("Enter");
    await user.sees(".problem", "pid: give a process ID");
    await user.click("pid: abc");
    await user.sees("#selected", "samples");
  },

  async "a wrong token is called wrong"(user) {
    await user.page.setExtraHTTPHeaders({ Authorization: `Basic ${btoa("me:wrong")}` });
    await user.open(locked);
    await user.sees("[role=alert]", "That token is wrong");
    await user.page.setExtraHTTPHeaders({});
    await user.type("[name=token]", "also-wrong");
    await user.keys("Enter");
    await eventually(() => assert.match(user.requests.join(), /viewer-data/));
    await user.settle();
    await user.sees("[role=alert]", "That token is wrong");
    await user.type("[name=token]", "right");
    await user.keys("Enter");
    await user.sees("h1", `pid ${process.pid}`);
  },

  async "hostile names stay text, and the page fits a narrow window"(user) {
    await user.page.setViewport({ width: 400, height: 800 });
    await user.open(`${url}?comm=%3Cb%3E*&comm=%22%3E%3Cimg%20src=x%3E`);
    await user.sees(".tracks", `<b>"';\\n\\x1b[2J�& 7`);
    await user.search("<script>");
    await user.keys("Enter");
    await user.sees("#frame", HOSTILE);
    assert.equal(await user.page.$$eval("script, img, b", (all) => all.length), 2);
    await user.click("Time and filters");
    await user.hasRoomFor("h1, .server > :not(details), .server form > *");
  },
});

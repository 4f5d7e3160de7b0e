// The exports, through speedscope's schema and the Firefox Profiler's loader.
// Needs root.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import Ajv from "ajv";
import { build, collector, FIXTURE, folder, fromFolded, HOSTILE, near, run, tests } from "./rig.mjs";

const modules = join(tests, "../node_modules");
const speedscope = join(modules, "speedscope/dist/release");
const read = (name) => JSON.parse(readFileSync(join(folder, name)));
const outputs = (name) => `-q -o ${name}.json -o ${name}.speedscope.json -o ${name}.firefox.json`;

build("phases.c", "phases");
fromFolded("hostile", [`main;guess [inferred];${HOSTILE} 15000000000`, "main 5000000000"]);
collector(`run -e cpu-clock ${outputs("cpu")} -- ./phases worker 0.3 calm 0.5 spike 0.5`);
collector(`run -e cpu-clock --wall ${outputs("wall")} -- ./phases calm 0.5 nap 1`);
collector(`report ${outputs("precise")} -e cycles`, FIXTURE);
collector(`report ${outputs("hostile")} hostile.folded`);
collector(`report ${outputs("empty")} hostile.folded --symbol absent`);

function period(name, isIn = () => true) {
  return read(`${name}.json`)
    .stacks.filter(isIn)
    .reduce((sum, it) => sum + it.period, 0);
}
const holds = (name) => (it) => it.stack.some((frame) => frame.function === name);

test("speedscope's schema passes, and the sums are the profile's", () => {
  const validate = new Ajv({ strict: false }).compile(
    JSON.parse(readFileSync(join(speedscope, "file-format-schema.json"))),
  );
  assert.ok(!validate(read("cpu.json")));
  for (const name of ["cpu", "wall", "precise", "hostile", "empty"]) {
    const file = read(`${name}.speedscope.json`);
    assert.ok(validate(file), JSON.stringify(validate.errors));
    assert.equal(file.profiles[0]?.weights.reduce((sum, it) => sum + it, 0) ?? 0, period(name));
  }
  const { profiles, shared } = read("cpu.speedscope.json");
  assert.match(profiles.map((it) => it.name).join(), /^all threads: cpu-clock,phases \(\d+\): cpu-clock,worker/);
  const phases = profiles[1].samples
    .flat()
    .map((it) => shared.frames[it].name)
    .filter((it) => /^(calm|spike)$/.test(it));
  assert.deepEqual([phases[0], phases.at(-1)], ["calm", "spike"]);
  assert.deepEqual(
    read("hostile.speedscope.json").shared.frames.map((it) => it.name),
    ["main", "guess [inferred]", HOSTILE],
  );
});

/** Calls `use` with a function that asks the Firefox Profiler about the file. */
function inFirefoxProfiler(name, use) {
  process.env.PROFILER_CLI_SESSION_DIR = join(folder, "profiler");
  const cli = (...words) =>
    run(process.execPath, join(modules, "@firefox-devtools/profiler-cli/dist/profiler-cli.js"), ...words);
  cli("load", join(folder, `${name}.firefox.json`));
  try {
    use((line) => JSON.parse(cli(...line.split(" "), "--json")));
  } finally {
    cli("stop");
  }
}

test("the Firefox Profiler's threads weigh as their periods do, and have CPU time", () => {
  const sum = (values) => values.reduce((all, it) => all + it, 0);
  const threads = read("cpu.firefox.json").threads.map((it) => it.samples);
  near(sum(threads.flatMap((it) => it.threadCPUDelta)) * 1e3, period("cpu"), period("cpu") / 100);
  const weights = threads.map((it) => sum(it.weight));
  near(Math.min(...weights) / sum(weights), period("cpu", (it) => it.tid !== it.pid) / period("cpu"), 0.01);
  assert.equal(read("precise.firefox.json").meta.sampleUnits, undefined);
});

test("the Firefox Profiler finds the same shares, at the same times", () => {
  const share = (ask, name) =>
    ask("thread functions --thread t-0").functions.find((it) => it.name === name)?.totalPercentage ?? 0;
  for (const [name, func] of [
    ["wall", "nap"],
    ["precise", "[skid]"],
    ["hostile", HOSTILE],
  ]) {
    inFirefoxProfiler(name, (ask) => near(share(ask, func), (100 * period(name, holds(func))) / period(name), 1));
  }
  inFirefoxProfiler("cpu", (ask) => {
    near(share(ask, "spike"), 50, 10);
    ask("zoom push 0.65,0.95");
    near(share(ask, "spike"), 100, 2);
  });
});

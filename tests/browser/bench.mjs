// Times the viewer on one file in each browser, and prints the milliseconds as JSON.
// Usage: node bench.mjs FILE QUERY...

import { pathToFileURL } from "node:url";
import { launch } from "./launch.mjs";

/** In the page: each time runs from the event until the next frame has been painted. */
async function measure(queries) {
  const painted = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  while (!document.querySelector("canvas")?.style.width.match(/^[1-9]/)) await painted();
  await painted();
  const open = performance.now();
  const time = async (target, event) => {
    const [began, before] = [performance.now(), document.querySelector(".app").textContent];
    target.dispatchEvent(event);
    await painted();
    const took = performance.now() - began;
    if (document.querySelector(".app").textContent === before) throw new Error(`${event.type} changed nothing`);
    return took;
  };
  const [canvas, input] = ["canvas", "[type=search]"].map((it) => document.querySelector(it));
  const [zooms, searches] = [[], []];
  const { x, y, width } = canvas.getBoundingClientRect();
  for (const depth of [2, 4, 6, 7, 3, 0]) {
    const point = { clientX: x + width * 0.4, clientY: y + 19 * depth + 9 };
    zooms.push(await time(canvas, new MouseEvent("click", point)));
  }
  for (const query of queries) {
    input.value = query;
    searches.push(await time(input, new Event("input")));
  }
  return { open, zoom: Math.max(...zooms), search: Math.max(...searches) };
}

const [file, ...queries] = process.argv.slice(2);
const results = {};
for (const name of ["chromium", "firefox"]) {
  const browser = await launch(name);
  try {
    const page = await browser.newPage();
    // The browser's own start-up would share the CPUs with the page.
    await new Promise((done) => setTimeout(done, 4000));
    await page.goto(pathToFileURL(file).href);
    results[name] = await page.evaluate(measure, queries);
  } finally {
    await browser.close();
  }
}
console.log(JSON.stringify(results));

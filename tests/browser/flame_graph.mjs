// Drives a flame graph in headless Chromium with real mouse and key events, and prints what it saw.
// Usage: node flame_graph.mjs FILE_OR_URL FRAME QUERY FOLDER. Screenshots are left in FOLDER.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const [file, frame, query, folder] = process.argv.slice(2);
const flags = [
  "--headless", "--no-sandbox", "--disable-gpu", "--remote-debugging-pipe", "--window-size=1300,800",
  "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
  `--user-data-dir=${folder}/chromium`,
];
const browser = spawn("chromium", flags, { stdio: ["ignore", "ignore", "ignore", "pipe", "pipe"] });
process.on("exit", () => browser.kill());
setTimeout(() => process.exit(2), 90_000).unref();

const seen = { errors: [], dialogs: [], requests: [] };
const pending = new Map();
let sessionId, onLoad, nextId = 0, unread = "";

function send(method, params = {}) {
  browser.stdio[3].write(`${JSON.stringify({ id: ++nextId, method, params, sessionId })}\0`);
  return new Promise((resolve) => pending.set(nextId, resolve));
}

function receive({ id, result, error, method, params }) {
  if (error) throw new Error(error.message);
  pending.get(id)?.(result);
  if (method === "Page.loadEventFired") onLoad?.();
  if (method === "Runtime.exceptionThrown") seen.errors.push(params.exceptionDetails);
  if (method === "Network.requestWillBeSent") seen.requests.push(params.request.url);
  if (method === "Page.javascriptDialogOpening") {
    seen.dialogs.push(params.type);
    send("Page.handleJavaScriptDialog", { accept: true, promptText: query });
  }
}

browser.stdio[4].setEncoding("utf8").on("data", (text) => {
  const messages = (unread + text).split("\0");
  unread = messages.pop();
  messages.forEach((message) => receive(JSON.parse(message)));
});

async function inPage(action, argument) {
  const expression = `(${action})(${JSON.stringify(argument)})`;
  const { result, exceptionDetails } = await send("Runtime.evaluate", { expression, returnByValue: true });
  if (exceptionDetails) throw new Error(result.description);
  return result.value;
}

async function click(label) {
  const point = await inPage((label) => {
    const text = [...document.querySelectorAll("text")].find((it) => it.textContent === label);
    const box = (text.closest(".frame")?.querySelector("rect") ?? text).getBoundingClientRect();
    return { x: box.x + box.width / 2, y: box.y + box.height / 2 };
  }, label);
  for (const type of ["mouseMoved", "mousePressed", "mouseReleased"]) {
    await send("Input.dispatchMouseEvent", { type, button: "left", clickCount: 1, ...point });
  }
}

async function observe(step) {
  seen[step] = await inPage(() => {
    const frames = [...document.querySelector(".graph").querySelectorAll(".frame")];
    const pixels = (node) => node.querySelector("rect").getBoundingClientRect().width;
    const name = (node) => node.querySelector("text").textContent;
    const percent = (node) => [name(node), (100 * pixels(node)) / pixels(frames[0])];
    return {
      widths: Object.fromEntries(frames.filter(pixels).map(percent)),
      matches: frames.filter((node) => node.classList.contains("match")).map(name),
      matched: document.getElementById("matched").textContent,
      details: document.getElementById("details").textContent,
      elements: [...new Set([...document.querySelectorAll("*")].map((it) => it.localName))].sort(),
      scripts: document.querySelectorAll("script").length,
    };
  });
  const { data } = await send("Page.captureScreenshot");
  writeFileSync(`${folder}/${step}.png`, Buffer.from(data, "base64"));
}

const { targetId } = await send("Target.createTarget", { url: "about:blank" });
({ sessionId } = await send("Target.attachToTarget", { targetId, flatten: true }));
await Promise.all(["Page", "Runtime", "Network"].map((domain) => send(`${domain}.enable`)));
await new Promise((resolve) => {
  onLoad = resolve;
  send("Page.navigate", { url: file.startsWith("http://") ? file : pathToFileURL(file).href });
});
await observe("opened");
await click(frame);
await observe("zoomed");
await click("Reset zoom");
await click("Search");
await observe("searched");
await send("Input.dispatchKeyEvent", { type: "keyDown", key: "Escape" });
await observe("cleared");
console.log(JSON.stringify(seen));
sessionId = undefined;
send("Browser.close");
await once(browser, "exit");

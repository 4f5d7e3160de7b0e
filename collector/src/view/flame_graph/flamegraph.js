// Names reach this script only as text of the document, and go back only through textContent.

/**
 * @typedef {object} Frame
 * @property {SVGElement} node
 * @property {Element} box
 * @property {string} name
 * @property {number} depth
 * @property {number} start A fraction of the graph, as `width` is.
 * @property {number} width
 *
 * @typedef {[whole: number, names: string[], parts: [frame: number, amount: number, names: number[]][]]} Undrawn
 * @typedef {{ frames: Frame[], focus: Frame, undrawn: Undrawn }} Graph
 */

const [LEFT, SPAN, MIN_PIXELS, MIN_LABELLED_PIXELS, HEADER, BUTTONS] = [1, 98, 0.3, 24, 76, 215];
/** @type {(selector: string, parent?: ParentNode) => SVGTextElement} */
const find = (selector, parent = document) => /** @type {SVGTextElement} */ (parent.querySelector(selector));
const page = /** @type {SVGSVGElement} */ (find("#header").ownerSVGElement);
const elements = [...page.querySelectorAll(".graph")];
/** @type {Graph[]} */
const graphs = elements.map((graph) => {
  const frames = [...graph.querySelectorAll("g")].map((node) => {
    const box = find("svg", node);
    const [x, width] = ["x", "width"].map((name) => parseFloat(box.getAttribute(name) ?? ""));
    const [name, depth] = [find("text", box).textContent, Number(node.dataset.depth)];
    return { node, box, name, depth, start: (x - LEFT) / SPAN, width: width / SPAN };
  });
  return { frames, focus: frames[0], undrawn: [1, [], []] };
});
const drawn = graphs.filter((graph) => graph.frames.length);
let query = "";
/** @type {{ graph: Graph, frame: Frame } | undefined} */
let cursor;

/** @type {(outer: Frame, inner: Frame) => boolean} */
function holds(outer, inner) {
  const middle = inner.start + inner.width / 2;
  return outer.depth <= inner.depth && outer.start < middle && middle < outer.start + outer.width;
}

/** @param {Graph} graph */
function draw({ frames, focus }) {
  const pixels = innerWidth;
  for (const frame of frames) {
    const isParent = frame.depth < focus.depth && holds(frame, focus);
    const width = isParent ? 1 : frame.width / focus.width;
    const isShown = isParent || (holds(focus, frame) && width * pixels >= MIN_PIXELS);
    frame.node.classList.toggle("hidden", !isShown);
    if (!isShown) continue;
    const start = isParent ? 0 : (frame.start - focus.start) / focus.width;
    frame.box.setAttribute("x", `${LEFT + SPAN * start}%`);
    frame.box.setAttribute("width", `${SPAN * width}%`);
    frame.node.classList.toggle("parent", isParent);
    frame.node.classList.toggle("narrow", width * pixels < MIN_LABELLED_PIXELS);
  }
}

/** Capitals make it heed case. Text that some name holds is no pattern.
 * @type {(text: string, names: string[]) => [matches: (name: string) => boolean, isPattern: boolean]} */
function matcher(text, names) {
  const heedsCase = text !== text.toLowerCase();
  const contains = (/** @type {string} */ name) => (heedsCase ? name : name.toLowerCase()).includes(text);
  try {
    const pattern = new RegExp(text, heedsCase ? "" : "i");
    return names.some(contains) ? [contains, false] : [(name) => pattern.test(name), true];
  } catch {
    return [contains, false];
  }
}

function search() {
  const names = drawn.flatMap(({ frames, undrawn }) =>
    frames
      .slice(1)
      .map((it) => it.name)
      .concat(undrawn[1]),
  );
  const [matches, isPattern] = query ? matcher(query, names) : [() => false, false];
  const shares = drawn.map(({ frames, undrawn: [whole, names, parts] }) => {
    let [covered, matchDepth] = [0, Infinity];
    // Frames come in the order of a walk from the root. A match above another is counted already.
    const isCovered = frames.map((frame) => {
      const isMatch = frame.depth > 0 && matches(frame.name);
      frame.node.classList.toggle("match", isMatch);
      if (frame.depth <= matchDepth) matchDepth = isMatch ? frame.depth : Infinity;
      if (frame.depth === matchDepth) covered += frame.width;
      return matchDepth < Infinity;
    });
    const isMatch = names.map(matches);
    for (const [frame, amount, above] of parts) {
      if (!isCovered[frame] && above.some((name) => isMatch[name])) covered += amount / whole;
    }
    return `${(100 * covered).toFixed(1)}%`;
  });
  find("#matched").textContent =
    query && `Matched${isPattern ? " as a pattern" : ""}: ${shares.join(", ")} (Esc clears)`;
}

/** A name is cut so that the figures after it stay in sight.
 * @param {Frame | undefined} frame */
function describe(frame) {
  const details = find("#details");
  details.textContent = "Click a frame to zoom, or use the arrows and Enter. Ctrl-F searches; Esc resets.";
  if (!frame) return;
  const facts = find("title", frame.node).textContent.slice(frame.name.length);
  for (let length = frame.name.length; ; length = Math.floor(length * 0.85)) {
    details.textContent = frame.name.slice(0, length) + (length < frame.name.length ? "…" : "") + facts;
    if (length < 12 || details.getComputedTextLength() < (innerWidth * (SPAN - 2)) / 100) return;
  }
}

function drawAll() {
  drawn.forEach(draw);
  const isZoomed = drawn.some((graph) => graph.focus.depth > 0);
  find("#unzoom").classList.toggle("hidden", !isZoomed);
  const room = innerWidth * (SPAN / 100) - BUTTONS + (isZoomed ? 0 : 80);
  find("#title").parentElement?.setAttribute("width", String(Math.max(room, 0)));
  const legend = find("#legend");
  const isInTheWay =
    query !== "" && legend.getBBox().width + find("#matched").getComputedTextLength() > innerWidth * 0.95;
  legend.style.visibility = isInTheWay ? "hidden" : "";
}

function readAddress() {
  const [asked, older] = [location.hash, location.search].map((part) => new URLSearchParams(part.slice(1)));
  const places = (asked.get("zoom") ?? "").split("-");
  drawn.forEach((graph, index) => {
    graph.focus = graph.frames[Number(places[index])] ?? graph.frames[0];
  });
  query = asked.get("s") ?? older.get("s") ?? "";
  search();
  drawAll();
}

function writeAddress() {
  const zoom = drawn.map((graph) => graph.frames.indexOf(graph.focus)).join("-");
  location.hash = String(new URLSearchParams({ zoom, s: query }));
  search();
  drawAll();
}

/** @type {(graph: Graph, frame: Frame | undefined) => void} */
function moveTo(graph, frame) {
  if (!frame) return;
  // Or Enter would press it again.
  find(".button:focus")?.blur();
  cursor?.frame.node.classList.remove("cursor");
  cursor = { graph, frame };
  frame.node.classList.add("cursor");
  if (frame.node.classList.contains("hidden")) {
    graph.focus = frame;
    writeAddress();
  }
  const top = Number(frame.box.getAttribute("y"));
  if (top < scrollY + HEADER || top > scrollY + innerHeight - 20) scrollTo(0, top - (innerHeight + HEADER) / 2);
  describe(frame);
}

/** @type {(frames: Frame[], rank: (frame: Frame) => number) => Frame | undefined} */
const highest = (frames, rank) => frames.reduce((best, it) => (rank(it) > rank(best) ? it : best), frames[0]);

/** Returns whether the key or button does anything.
 * @param {string} name */
function act(name) {
  if (!drawn.length) return false;
  const { graph, frame } = cursor ?? { graph: drawn[0], frame: drawn[0].focus };
  const level = (/** @type {number} */ depth) => graph.frames.filter((it) => it.depth === depth);
  const [peers, above] = [level(frame.depth), graph.frames.filter((it) => holds(frame, it))];
  const below = drawn[drawn.indexOf(graph) + 1];
  switch (name) {
    case "ArrowUp":
      moveTo(
        graph,
        highest(
          above.filter((it) => it.depth === frame.depth + 1),
          (it) => it.width,
        ),
      );
      break;
    case "ArrowDown":
      moveTo(
        graph,
        level(frame.depth - 1).find((it) => holds(it, frame)),
      );
      break;
    case "ArrowLeft":
    case "ArrowRight":
      moveTo(graph, peers[peers.indexOf(frame) + (name === "ArrowLeft" ? -1 : 1)]);
      break;
    case "End":
    case "leaf":
      moveTo(
        graph,
        highest(above, (it) => it.depth + it.width / 2),
      );
      break;
    case "Home":
      moveTo(graph, graph.frames[0]);
      break;
    case "n":
      moveTo(below ?? drawn[0], (below ?? drawn[0]).focus);
      break;
    case "Enter":
      graph.focus = frame;
      writeAddress();
      break;
    case "/":
    case "search":
      query = prompt("Search for functions, by text or regular expression:", query) ?? query;
      writeAddress();
      break;
    case "Escape":
    case "unzoom":
      if (name === "Escape") query = "";
      for (const graph of drawn) graph.focus = graph.frames[0];
      writeAddress();
      break;
    default:
      return false;
  }
  return true;
}

/** @param {Event} event */
function frameOf({ target }) {
  const node = /** @type {Element} */ (target).closest(".frame");
  const graph = drawn.find((it) => it.frames[0].node.parentNode === node?.parentNode);
  const frame = graph?.frames.find((it) => it.node === node);
  return graph && frame && { graph, frame };
}

page.addEventListener("click", (event) => {
  const clicked = frameOf(event);
  if (clicked) moveTo(clicked.graph, clicked.frame);
  act(clicked ? "Enter" : /** @type {Element} */ (event.target).id);
});
page.addEventListener("mousemove", (event) => describe(frameOf(event)?.frame ?? cursor?.frame));
addEventListener("keydown", (event) => {
  const button = document.activeElement?.classList.contains("button") && document.activeElement.id;
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  const key = hasModifier ? (event.key === "f" && !event.altKey ? "/" : "") : event.key;
  if (act(key === "Enter" && button ? button : key)) event.preventDefault();
});
addEventListener("resize", drawAll);
addEventListener("hashchange", readAddress);
// Deep stacks make a tall page whose top holds little: start at the root, and bring the header.
if (page === /** @type {Element} */ (document.documentElement)) {
  addEventListener("scroll", () => find("#header").setAttribute("transform", `translate(0 ${scrollY})`));
  addEventListener("load", () => scrollTo(0, Number(drawn[0]?.focus.box.getAttribute("y")) + 50 - innerHeight));
}

page.removeAttribute("viewBox");
page.setAttribute("width", "100%");
for (const button of ["#search", "#leaf"]) find(button).classList.toggle("hidden", !drawn.length);
readAddress();
describe(undefined);
elements.forEach(async (element, index) => {
  const text = element.querySelector("metadata")?.textContent;
  if (!text) return;
  const gzipped = new Blob([Uint8Array.from(atob(text), (character) => character.charCodeAt(0))]);
  graphs[index].undrawn = await new Response(gzipped.stream().pipeThrough(new DecompressionStream("gzip"))).json();
  search();
});

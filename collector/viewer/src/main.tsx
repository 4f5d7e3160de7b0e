/*! Includes Preact: MIT licence, Copyright (c) 2015-present Jason Miller. */

import { render } from "preact";
import { Store } from "./store";
import { App } from "./ui/app";

const root = document.body.appendChild(document.createElement("div"));
const embedded = document.getElementById("profile")?.textContent ?? "";
let isDue = false;

function draw(): void {
  if (isDue) return;
  isDue = true;
  queueMicrotask(() => {
    isDue = false;
    render(<App store={store} />, root);
  });
}

const store = new Store(document.body.dataset.source ?? "file", embedded, draw);
draw();

// Starts the machine's Chromium or Firefox, which can then reach loopback and nothing else.

import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import puppeteer from "puppeteer-core";

function onPath(...names) {
  const paths = names.flatMap((name) => process.env.PATH.split(delimiter).map((folder) => join(folder, name)));
  return paths.find(existsSync) ?? names[0];
}

const CHROMIUM = {
  browser: "chrome",
  executablePath: onPath("chromium"),
  args: [
    "--disable-gpu",
    "--disable-quic",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    // As root it does not start otherwise.
    ...(process.getuid() === 0 ? ["--no-sandbox"] : []),
  ],
};

const FIREFOX = {
  browser: "firefox",
  executablePath: onPath("firefox-esr", "firefox"),
  extraPrefsFirefox: { "network.dns.disabled": true, "network.http.phishy-userpass-length": 255 },
};

export function launch(name) {
  const defaultViewport = { width: 1300, height: 800 };
  return puppeteer.launch({ ...{ chromium: CHROMIUM, firefox: FIREFOX }[name], defaultViewport });
}

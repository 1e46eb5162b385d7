// Starting the examples and Chromium.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

export const examples = resolve(process.env.EXAMPLES ?? join(import.meta.dirname, "../../target/debug/examples"));

export function launch() {
  const executablePath = process.env.CHROMIUM ?? execFileSync("sh", ["-c", "command -v chromium"]).toString().trim();
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

/** A folder that lasts as long as the test. */
export function folderFor(test) {
  const folder = mkdtempSync(join(tmpdir(), "heapledger-page-"));
  test.after(() => rmSync(folder, { recursive: true }));
  return folder;
}

/** Runs an example for as long as the test. `after(text)` gives the rest of its next line that starts so. */
export function run(test, name, ...words) {
  const child = spawn(join(examples, name), words, { stdio: ["pipe", "pipe", "inherit"] });
  test.after(() => child.kill());
  const lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
  const after = async (start) => {
    const { value, done } = await lines.next();
    assert(!done, `${name} has ended`);
    return value.startsWith(start) ? value.slice(start.length) : after(start);
  };
  return { child, after };
}

/** Opens a page. The test fails if that throws, opens a dialog or asks for anything but its own addresses. */
export async function open(test, browser, address, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1400, height: 1000 }, ...options });
  const faults = [];
  page.setDefaultTimeout(90_000);
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("dialog", (dialog) => faults.push(`a dialog: ${dialog.message()}`));
  page.on("request", (request) => request.url().startsWith(address) || faults.push(`a request for ${request.url()}`));
  test.after(async () => {
    await page.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(address);
  return page;
}

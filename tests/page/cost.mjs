// What `inspect()` costs a process with 10,000 tenants whose profiler is recording, closed and open.

import { readFileSync } from "node:fs";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";

import { folderFor, launch, open, run } from "./support.mjs";

/** The share of a core that the process takes over the next seconds. Linux counts in hundredths of a second. */
async function share(child, seconds) {
  const ticks = () => readFileSync(`/proc/${child.pid}/stat`, "utf8").split(" ").slice(13, 15).reduce((sum, it) => sum + Number(it), 0);
  const before = ticks();
  await setTimeout(1000 * seconds);
  return `${((ticks() - before) / seconds).toFixed(2)}% of a core`;
}

test("the cost of the page", async (t) => {
  const crowd = run(t, "crowd", folderFor(t));
  const address = await crowd.after("the page is at ");
  console.log(`closed: ${await share(crowd.child, 10)}`);
  const browser = await launch();
  const page = await open(t, browser, address);
  t.after(() => browser.close());
  console.log(`open: ${await share(crowd.child, 60)}`);
  const redraw = () => {
    const start = performance.now();
    document.dispatchEvent(new Event("input"));
    return Math.round(performance.now() - start);
  };
  console.log(`redrawing the page: ${await page.evaluate(redraw)} ms`);
});

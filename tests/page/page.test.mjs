// The page in Chromium, live and from a dump. Build the examples first. SCREENSHOTS names a folder for pictures.

import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";

import { examples, folderFor, launch, open, run } from "./support.mjs";

const browser = await launch();
after(() => browser.close());

const leaks = readFileSync(join(import.meta.dirname, "../../shims/tower/examples/web/leaks.rs"), "utf8").split("\n");
const placeOf = (text) => `leaks.rs:${1 + leaks.findIndex((line) => line.includes(text))}`;
const LEAKS = [
  { list: "#retained", tracker: "tenant-7", place: placeOf("let session") },
  { list: "#running", tracker: "No scope", place: placeOf("let readings") },
];

const pageOf = (dump) => pathToFileURL(join(dump, "heap.html")).href;
const sees = (page, selector, hasText) => page.locator(selector, { hasText }).first().waitFor();

/** One click for each leak, from its row to its line. */
async function findLeaks(page) {
  for (const { list, tracker, place } of LEAKS) {
    await page.locator(`${list} tbody tr`, { hasText: tracker }).click();
    await sees(page, "#sites tbody tr", new RegExp(`${place}\\D.*${tracker}`));
    await sees(page, "#flame", place);
  }
}

async function photograph(page, name) {
  if (!process.env.SCREENSHOTS) return;
  for (const [colorScheme, width] of [["light", 1400], ["dark", 1400], ["light", 390], ["dark", 390]]) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize({ width, height: 1000 });
    await page.waitForTimeout(300);
    await page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}-${colorScheme}-${width}.png`), fullPage: true });
  }
  await page.setViewportSize({ width: 1400, height: 1000 });
}

test("each leak is two clicks from a process whose profiler is off", async (t) => {
  const web = run(t, "web", "--serve");
  const address = await web.after("the page is at ");
  const page = await open(t, browser, address);
  for (const { list, tracker } of LEAKS) await sees(page, `${list} tbody tr`, new RegExp(`${tracker}.*▲`));
  await photograph(page, "off");
  await page.getByRole("button", { name: "Start the profiler" }).click();
  await findLeaks(page);
  await sees(page, "#refusals", /tenant-0 POST \/json/);
  await sees(page, "#peaks", /tenant-0 POST \/json/);
  await photograph(page, "live");

  const top = execFileSync("go", ["tool", "pprof", "-top", "-lines", "-cum", "-sample_index=alloc_space", `${address}/debug/pprof/heap`], {
    env: { ...process.env, PPROF_TMPDIR: folderFor(t), no_proxy: "127.0.0.1" },
  });
  assert.match(top.toString(), new RegExp(`Type: alloc_space\nTime: .*${LEAKS[0].place}`, "s"));

  const marked = page.waitForRequest(/stacks\.json\?since=[1-9]/);
  await page.getByRole("button", { name: /^Mark/ }).click();
  await marked;
  await sees(page, "#marking", "Allocated since");

  web.child.kill();
  await sees(page, "#notices", "The connection is lost");
  await sees(page, "#retained", "tenant-7");
  await photograph(page, "lost");
});

test("a dump shows the same leaks with no server", async (t) => {
  const web = run(t, "web", "--serve", folderFor(t));
  const live = await open(t, browser, await web.after("the page is at "));
  for (const { list, place } of LEAKS) await sees(live, list, place);
  web.child.stdin.write("\n");
  const dump = await web.after("a dump is in ");
  web.child.kill();
  const page = await open(t, browser, pageOf(dump));
  await sees(page, "#status", "Written on request");
  await findLeaks(page);
  await photograph(page, "dump");
});

test("10,000 tenants can be searched and sorted, and a name stays text", async (t) => {
  const crowd = run(t, "crowd", folderFor(t));
  const name = "</script><!--<img src=x onerror=alert(1)>\"'&amp;\\n\\u{202e}evil";
  for (const address of [pageOf(await crowd.after("a dump is in ")), await crowd.after("the page is at ")]) {
    const page = await open(t, browser, address);
    await page.locator("#retained tbody tr", { hasText: name }).click();
    for (const place of ["#subject", "#tree", "#sites", "#flame"]) await sees(page, place, name);
    await sees(page, "#sites tbody tr", /crowd\.rs:\d+.*8\sMiB/);
    assert.equal(await page.locator("img").count(), 0);
    assert((await page.locator("*").count()) < 1000);
    await photograph(page, "crowd");

    await page.getByRole("searchbox").fill("tenant-999");
    await page.locator("#tree th", { hasText: "Tracker" }).getByRole("button").click();
    await page.getByRole("button", { name: "Show 1 more of 1" }).click();
    const expected = ["tenant-999", ...Array.from({ length: 10 }, (_, n) => `tenant-999${n}`)];
    assert.deepEqual(await page.locator("#tree .name").allTextContents(), expected);

    await page.setViewportSize({ width: 390, height: 800 });
    await page.waitForFunction(() => document.documentElement.scrollWidth <= innerWidth);
  }
});

test("a C++ program that dies of its limit leaves a page that names the function", async (t) => {
  const cwd = folderFor(t);
  const source = join(import.meta.dirname, "../../shims/malloc/tests/programs/dies.cpp");
  const die = async (how, ...flags) => {
    execFileSync("g++", ["-O1", ...flags, "-o", "dies", source], { cwd });
    const env = { LD_PRELOAD: join(examples, "../libheapledger_malloc.so"), HEAPLEDGER_LIMIT: "32M", HEAPLEDGER_REPORT: "heap.html" };
    assert.equal(spawnSync("./dies", [how], { cwd, env }).signal, "SIGABRT");
    return open(t, browser, pageOf(cwd));
  };
  const page = await die("grows", "-g");
  await sees(page, "#sites tbody tr", /dies\.cpp:11index_documents/);
  await photograph(page, "preload");
  await sees(await die("huge", "-g"), "#notices", "size_matrix() dies.cpp:15");
  await sees(await die("grows"), "#sites", /index_documents.*no debug information/);
  await sees(await die("grows", "-s"), "#sites", "There are no symbols");
});

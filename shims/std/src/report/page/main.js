// Starting the page, fetching from the server, and acting on clicks.

/** What a page that is a file was given, or null on a server. */
const dump = JSON.parse(byId("data").textContent);
const address = location.origin + location.pathname.replace(/\/$/, "");

/** What is wrong, by what was tried. */
const problems = new Map();

function showAll() {
  const { state } = model;
  const notices = [...new Set(problems.values())];
  if (state && !state.is_installed) notices.push("Allocations are not being counted, since heapledger’s Tracked is not this program’s global allocator.");
  if (state?.trackers.some((row) => row[2] === "merged")) notices.push("Memory is too short to list every tracker, so the small ones are summed up.");
  if (view.profile?.refused.length) {
    const call = ownCall(view.profile.refused);
    notices.push(["The last request that was refused came from ", code(`${call.function} ${placeOf(call)}`.trim()), "."]);
  }
  show("notices", notices.map((text) => element("p", { class: "notice" }, text)));
  document.querySelector("main").classList.toggle("stale", problems.has("state.json"));
  if (!state) return;
  document.title = `Memory of ${printable(state.program ?? "a process")}`;
  show("title", document.title);
  const when = dump ? `${dump.occasion}, ${new Date(state.time).toLocaleString()}` : `${problems.has("state.json") ? "Last heard from" : "Live,"} ${clock(state.time)}`;
  show("status", `Process ${state.pid} · ${when}`);
  showMemory();
  showGrowth("retained", "retainedHere");
  showGrowth("running", "own");
  showTree();
  showProfile();
  showRequests();
}

/** The server's answer, or null after the problem has been noted. */
async function request(name, query = "", method = "GET") {
  try {
    const answer = await fetch(`${address}/${name}${query}`, { method, signal: AbortSignal.timeout(20_000) });
    if (!answer.ok) throw new Error(`${answer.status} ${(await answer.text()).slice(0, 200)}`.trim());
    const cost = Number(answer.headers.get("server-timing")?.match(/heapledger;dur=([\d.]+)/)?.[1] ?? 0);
    const value = method === "GET" ? await answer.json() : null;
    problems.delete(name);
    return { value, cost };
  } catch (error) {
    const what = { "state.json": "The connection is lost, and the page keeps trying. The figures are the last that were seen", "stacks.json": "No profile could be taken" };
    problems.set(name, `${what[name] ?? "The profiler did not obey"} (${error.message}).`);
    return null;
  }
}

/** Repeats `work`, which returns the server's milliseconds, so that it takes 1/150 of a core at most. */
function repeat(shortestPause, work) {
  let timer;
  let latest = 0;
  return async function now() {
    const turn = ++latest;
    clearTimeout(timer);
    const cost = await work(() => turn === latest);
    if (turn !== latest) return;
    timer = setTimeout(now, Math.max(shortestPause, 150 * cost));
    showAll();
  };
}

const refreshProfile = repeat(2000, async (isLatest) => {
  const isRecording = (model.state?.mark ?? null) !== null && !problems.has("state.json");
  const answer = isRecording && (await request("stacks.json", `?since=${view.mark?.number ?? 0}`));
  if (answer && isLatest()) takeProfile(answer.value);
  return answer?.cost ?? 0;
});

const refreshState = repeat(1000, async (isLatest) => {
  const answer = await request("state.json");
  if (!answer || !isLatest()) return 0;
  const [before, state] = [model.state, answer.value];
  takeState(state);
  if (before?.pid !== state.pid || (before.mark === null) !== (state.mark === null)) {
    Object.assign(view, { profile: null, mark: null });
    refreshProfile();
  }
  return answer.cost;
});

const choose = (part) => (key) => {
  view.subject = { key, part };
  byId("subject").scrollIntoView({ block: "nearest" });
  byId("code").scrollIntoView({ block: "nearest" });
  if (!dump) refreshProfile();
};

const setMark = (mark) => Object.assign(view, { mark, profile: null }) && refreshProfile();

const ACTIONS = {
  all: choose("all"),
  own: choose("own"),
  retainedHere: choose("retainedHere"),
  sort: (column) => (tree.sortedBy = column),
  open: (key) => tree.listed.set(key, FIRST_ROWS),
  close: (key) => tree.listed.set(key, 0),
  more: (key) => tree.listed.set(key, listedOf(key, FIRST_ROWS) + MORE_ROWS),
  start: () => request("profiler/start", "", "POST").then(refreshState),
  stop: () => request("profiler/stop", "", "POST").then(refreshState),
  mark: () => refreshState().then(() => setMark({ number: model.state.mark, time: model.state.time })),
  unmark: () => setMark(null),
};

document.addEventListener("click", ({ target }) => {
  const { action, key } = target.closest("[data-action]")?.dataset ?? {};
  if (!action) return;
  ACTIONS[action](key);
  showAll();
});
document.addEventListener("input", showAll);
window.addEventListener("resize", showAll);

if (dump) {
  dump.states.forEach(takeState);
  takeProfile(dump.profile);
  showAll();
} else {
  const link = (path, text, file) => element("a", { href: `${address}/${path}`, ...(file && { download: file }) }, text);
  show("links", link("snapshot.json", "JSON"), link("metrics", "Metrics"), link("debug/pprof/heap", "pprof", "heap.pb.gz"));
  refreshState();
}

// Which code allocated the chosen tracker's bytes: a list of lines, and a flame graph.

const STANDARD_FILES = /^\/rustc\/|^\/rust\/deps\/|\/lib\/rustlib\/|\/include\/c\+\+\/|^\/usr\/(include|lib)\/|\/sysdeps\//;
const STANDARD_FUNCTIONS = /^(<|\S+ )?(std|core|alloc|hashbrown|__gnu_cxx|heapledger\w*)::|^(_start|__libc_start\w*|start_thread|_*clone3?|lib(c|stdc\+\+)\.so.*)$/;
const DEPENDENCY_FILES = /\/\.?cargo\/(registry|git)\//;

/** `subject.part` is "all", or the figure of the row that was clicked. `mark` has a number and a time. */
const view = { subject: { key: "root", part: "all" }, profile: null, mark: null, drawn: "", isZoomed: false };

function takeProfile(profile) {
  if (!profile) return (view.profile = null);
  // A dependency may have no debug information, except for the generic code that the program uses.
  const crateOf = (name) => profile.texts[name].match(/^<?(\w+)::/)?.[1];
  const dependencies = new Set(profile.calls.filter(([, file]) => DEPENDENCY_FILES.test(profile.texts[file])).map(([name]) => crateOf(name)));
  dependencies.add("tokio").delete(undefined);
  const calls = profile.calls.map(([name, fileIndex, line]) => {
    const [text, file] = [profile.texts[name], profile.texts[fileIndex] ?? ""];
    const isStandard = STANDARD_FILES.test(file) || STANDARD_FUNCTIONS.test(text);
    const isLibrary = isStandard || (file ? DEPENDENCY_FILES.test(file) : dependencies.has(crateOf(name)));
    return { function: printable(text), file: printable(file), line, isStandard, isLibrary };
  });
  const stacks = profile.stacks.map((stack) => stack.map((index) => calls[index]));
  const samples = profile.samples.map(([path, stack, size, retained]) => ({ path: wholePath(path), calls: stacks[stack], size, retained }));
  view.profile = { time: profile.time, interval: profile.interval, calls, samples, refused: profile.refused.map((index) => calls[index]) };
}

/** A long path has only its end. This finds the tracker whose path ends in the most of its start. */
function wholePath(path) {
  if (!path.startsWith("…")) return path;
  for (let end = path.length; end > 1; end = path.lastIndexOf("/", end - 1)) {
    const start = path.slice(1, end);
    for (const known of model.byPath.keys()) if (known.endsWith(start)) return known + path.slice(end);
  }
  return `root/${path}`;
}

/** The nearest running tracker above the one with this path. */
function runningAbove(path) {
  for (let end = path.lastIndexOf("/"); end > 0; end = path.lastIndexOf("/", end - 1)) {
    const tracker = model.byPath.get(path.slice(0, end));
    if (tracker) return tracker;
  }
}

/** The samples of a subject, each with the bytes that count. */
function samplesOf({ key, part }, isOnlyRetained) {
  const path = key.replaceAll("\n", "/");
  const sizeOf = (it) => {
    if (part === "own") return it.path === path ? it.size - it.retained : 0;
    if (it.path !== path && !it.path.startsWith(`${path}/`)) return 0;
    if (part === "retainedHere") return it.retained && runningAbove(it.path)?.key === key ? it.retained : 0;
    return isOnlyRetained ? it.retained : it.size;
  };
  return (view.profile?.samples ?? []).flatMap((it) => (sizeOf(it) > 0 ? [{ ...it, size: sizeOf(it) }] : []));
}

const NO_STACK = { function: "(no stack)", file: "", line: null };

/** The innermost of the calls that is in the program's own code, or the next best. */
const ownCall = (calls) => calls.find((it) => !it.isLibrary) ?? calls.find((it) => !it.isStandard) ?? calls[0] ?? NO_STACK;

/** Sums the samples by the program's own calls, largest first. */
function sitesOf(samples) {
  const sites = new Map();
  for (const { calls, size, path } of samples) {
    const call = ownCall(calls);
    const site = sites.get(call) ?? sites.set(call, { ...call, size: 0, paths: new Map() }).get(call);
    site.size += size;
    site.paths.set(path, (site.paths.get(path) ?? 0) + size);
  }
  return [...sites.values()].sort((one, other) => other.size - one.size);
}

const largestSite = (subject) => sitesOf(samplesOf(subject, false))[0];
const placeOf = ({ file, line }) => file && file.split(/[/\\]/).at(-1) + (line ? `:${line}` : "");

function showProfile() {
  const { subject, profile, mark } = view;
  const name = subject.key === "root" ? "the whole process" : shortPath(subject.key.replaceAll("\n", "/"));
  const own = subject.key === "root" ? "Code that allocated in no scope" : `Code behind what ${name} itself holds`;
  show("subject", { all: `Code behind ${name}`, own, retainedHere: `Code behind what ${name} left behind` }[subject.part]);
  const isRecording = !dump && model.state.mark !== null;
  show("profiler", (subject.key !== "root" || subject.part !== "all") && [button("", "all", "Whole process", "root"), " "],
    isRecording && button("", "stop", "Stop the profiler"));
  byId("filters").hidden = !profile;
  byId("only-retained").parentElement.hidden = subject.part !== "all";
  show("marking", isRecording && (mark ? [`Allocated since ${clock(mark.time)} and still live `, button("", "unmark", "Clear the mark")]
    : button("", "mark", "Mark: show only what is allocated from now on")));

  const samples = samplesOf(subject, byId("only-retained").checked);
  show("sites", samples.length ? [sitesTable(samples), symbolsAdvice()] : emptyProfile(isRecording));
  showFlame(samples, subject.key === "root" && subject.part === "own" ? "no scope" : name);
}

function emptyProfile(isRecording) {
  if (view.profile) {
    const wait = dump ? "" : " This updates by itself.";
    return paragraph(`No sample here. About one is taken for each ${bytes(view.profile.interval)}, of what is allocated after the ${view.mark ? "mark" : "profiler starts"} and is still live.${wait}`);
  }
  if (dump) return paragraph("The profiler was not recording when this was written.");
  if (isRecording) return paragraph("Taking a profile…");
  return [
    paragraph("The profiler is off. It samples allocations from the moment that it starts, so it finds the code behind whatever is still growing. It is made to run in production."),
    button("primary", "start", "Start the profiler"),
  ];
}

function sitesTable(samples) {
  const rows = sitesOf(samples).slice(0, 5).map((site) => {
    const [[path]] = [...site.paths].sort((one, other) => other[1] - one[1]);
    const others = site.paths.size > 1 && quiet(` and ${count(site.paths.size - 1)} more`);
    return element("tr", {},
      cell("", site.file && element("div", { title: site.file }, element("b", {}, code(placeOf(site)))), element("code", { class: site.file && "quiet" }, site.function)),
      cell("", path === "root" ? "No scope" : shortPath(path), others),
      cell("number", `≈ ${bytes(site.size)}`));
  });
  return table([[`Allocated at, as of ${clock(view.profile.time)}`], ["For"], ["Live", "number"]], rows);
}

function symbolsAdvice() {
  const own = view.profile.calls.filter((it) => !it.isLibrary);
  if (own.length === 0 || own.some((it) => it.line)) return false;
  const build = ["Build with ", code('debug = "limited"'), " in Cargo’s profile, or with ", code("-g"), "."];
  return element("p", { class: "notice" }, own.some((it) => !/\+0x[0-9a-f]+$/.test(it.function))
    ? ["The program has no debug information, so there are no files and lines. ", build]
    : ["There are no symbols, since the program is stripped or there was no room to read them. With an unstripped copy, Google’s standalone ", code("pprof PROGRAM heap.pb.gz"), " adds them."]);
}

function showFlame(samples, name) {
  const [flame, hasLibraries] = [byId("flame"), byId("libraries").checked];
  // A new profile does not redraw a graph that the reader has zoomed in on.
  const choice = JSON.stringify([view.subject, view.mark, hasLibraries, byId("only-retained").checked, flame.offsetWidth, samples.length > 0]);
  if (view.drawn.choice === choice && (view.isZoomed || view.drawn.profile === view.profile)) return;
  Object.assign(view, { drawn: { choice, profile: view.profile }, isZoomed: false });
  flame.replaceChildren();
  show("frame", samples.length > 0 && "Each bar is a call, beneath its caller, as wide as its live bytes. Orange is mostly left behind. Click to zoom.");
  if (samples.length === 0) return;

  const node = (label, call) => ({ name: label, call, value: 0, retained: 0, children: [], byCall: new Map() });
  const top = node(name);
  for (const { calls, size, retained } of samples) {
    const own = calls.filter((it) => hasLibraries || !it.isLibrary);
    const path = [top];
    for (const call of (own.length ? own : calls.filter((it) => !it.isStandard).slice(0, 1)).reverse()) {
      const { byCall, children } = path.at(-1);
      if (!byCall.has(call)) children.push(byCall.set(call, node(`${placeOf(call)} ${call.function}`.trim(), call)).get(call));
      path.push(byCall.get(call));
    }
    for (const it of path) Object.assign(it, { value: it.value + size, retained: it.retained + (view.subject.part === "own" ? 0 : retained) });
  }
  const describe = ({ data: { name, call, value } }) => `≈ ${bytes(value)}: ${call?.function ?? name}${call?.file ? ` at ${call.file}:${call.line ?? "?"}` : ""}`;
  const chart = d3.flamegraph().width(flame.clientWidth).cellHeight(20).inverted(true).sort(true).minFrameSize(2)
    .transitionDuration(0).resetHeightOnZoom(true).setLabelHandler(describe)
    .setColorMapper(({ data }) => (data.call?.isLibrary ? "#c3c9d2" : data.retained > data.value / 2 ? "#f3b768" : "#9cc2f7"))
    .onHover((it) => show("frame", describe(it))).onClick((it) => (view.isZoomed = it.depth > 0));
  d3.select(flame).datum(top).call(chart);
}

// Real memory, what is growing, and the lists of requests.

function showMemory() {
  const { used, limit, peak, fill } = model.root;
  const figure = element("span", { class: "figure" }, bytes(used), limit !== null && ` of ${bytes(limit)}`);
  // The root's own limit, where it has one, is most likely the one that is met first.
  const tracked = (limit !== null || !model.state.memory) && [
    element("div", {}, figure, limit === null ? " tracked" : ` tracked, ${Math.round(100 * fill)}% of the root’s limit`, quiet(` · the peak was ${bytes(peak)}`)),
    limit !== null && bar(Math.max(1, fill), [[fill > 0.9 ? "is-full" : "is-tracked", fill]]),
  ];
  show("memory", tracked, model.state.memory ? realMemory(model.state.memory, used) : paragraph(quiet("This system does not say how much real memory the process has.")));
}

function realMemory(memory, used) {
  // Bytes that were allocated and never touched are tracked, and are not in real memory.
  const tracked = Math.min(used, memory.resident);
  const waste = Math.min(memory.waste ?? 0, memory.resident - tracked);
  const untouched = used > tracked ? `, of which ${bytes(used - tracked)} is not resident` : "";
  const parts = [
    ["is-tracked", tracked, `${bytes(used)} tracked`, `allocated by the program${untouched}`],
    memory.waste !== null && ["is-waste", waste, `up to ${bytes(waste)} waste`, "free, but kept by the allocator"],
    ["is-rest", memory.resident - tracked - waste, `${bytes(memory.resident - tracked - waste)} other`,
      `${memory.waste === null ? "the allocator’s waste, " : ""}stacks, mappings and other allocators`],
  ].filter(Boolean);
  const pressure = { soft: ["warning", "Memory is short: caches are being shrunk"], hard: ["danger", "Memory is full: work is being refused and stopped"] }[memory.level];
  const whose = memory.level ? "the process’s limit" : "all that the container or machine has";
  const share = Math.round((100 * memory.resident) / memory.limit);
  return [
    element("div", { class: "heading" },
      element("span", {}, element("span", { class: "figure" }, `${bytes(memory.resident)} of ${bytes(memory.limit)}`), ` real memory in use, ${share}% of ${whose}`),
      pressure && element("span", { class: pressure[0] }, pressure[1])),
    bar(Math.max(memory.limit, memory.resident), parts),
    element("div", { class: "legend" }, parts.map(([kind, , size, meaning]) =>
      element("span", {}, element("span", { class: `swatch ${kind}` }), element("b", {}, size), " ", quiet(meaning)))),
  ];
}

/** The five trackers in which `figure` rises fastest, or else is largest. */
function showGrowth(id, figure) {
  const all = [...model.byKey.values()].filter((it) => it[figure] > 0).map((it) => [it, growth(it.history[figure])]);
  all.sort(([one, oneRate], [other, otherRate]) => otherRate - oneRate || other[figure] - one[figure]);
  const rows = all.slice(0, 5).map(([tracker, rate]) => {
    const site = largestSite({ key: tracker.key, part: figure });
    const name = tracker === model.root && figure === "own" ? "No scope" : shortPath(tracker.path);
    const trend = tracker.history[figure].length < 3 ? (dump ? "" : "watching…") : "not rising";
    const isChosen = view.subject.key === tracker.key && view.subject.part === figure;
    return element("tr", { "data-action": figure, "data-key": tracker.key, class: isChosen ? "chosen" : "" },
      cell("", element("button", { class: "plain name" }, name), site && [" ", quiet("from "), code(placeOf(site) || site.function)]),
      cell("number", bytes(tracker[figure])),
      cell("number", rate ? element("span", { class: "warning" }, `▲ ${bytes(rate * 60)}/min`) : quiet(trend)),
      cell("optional", sparkline(tracker.history[figure])));
  });
  const columns = [["Tracker"], ["Now", "number"], ["Growth", "number"], ["History", "optional"]];
  show(id, rows.length ? table(columns, rows) : paragraph("Nothing."));
}

function showRequests() {
  const row = (request, detail) => element("tr", {},
    cell("", element("b", {}, shortPath(request.tenant)), " ", code(printable(request.label)), detail && element("div", { class: "quiet" }, detail)),
    cell("number", bytes(request.peak)),
    cell("number quiet", clock(request.time)));
  const columns = [["Request"], ["Peak", "number"], ["Ended", "number"]];
  const { rejected, highest } = model.state;

  // A tracker's counts include its descendants', so only the deepest that has any is listed.
  const events = (it) => it.refusals + it.stops;
  const isSource = (it) => events(it) > it.children.reduce((sum, child) => sum + events(child), 0);
  const sources = [...model.byKey.values()].filter(isSource);
  sources.sort((one, other) => (other.lastEvent ?? 0) - (one.lastEvent ?? 0) || events(other) - events(one));
  const counts = sources.slice(0, 5).map((it) => element("tr", {},
    cell("", shortPath(it.path)), cell("number", count(it.refusals)), cell("number", count(it.stops)),
    cell("number quiet", it.lastEvent ? clock(it.lastEvent) : "earlier")));
  show("refusals",
    counts.length > 0 && table([["Since the start, in"], ["Refusals", "number"], ["Stops", "number"], ["Last", "number"]], counts),
    rejected.length > 0 && table(columns, rejected.map((it) => row(it, it.error))),
    counts.length + rejected.length === 0 && paragraph(quiet("Nothing has been refused or stopped.")));
  show("peaks", highest.length ? table(columns, highest.map((it) => row(it)))
    : paragraph(quiet("None yet. The requests that go through heapledger’s tower layer are listed here.")));
}

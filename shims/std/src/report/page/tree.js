// The tree of trackers. Only the rows that are asked for are made, so 10,000 tenants stay quick.

const FIRST_ROWS = 10;
const MORE_ROWS = 100;

/** A heading, a class, and the value that the column sorts by, largest first. */
const TREE_COLUMNS = {
  name: ["Tracker", ""],
  used: ["Holds", "number", (it) => it.used],
  fill: ["Of its limit", "", (it) => it.fill],
  retained: ["Left behind", "number optional", (it) => it.retained],
  peak: ["Peak", "number optional", (it) => it.peak],
  growth: ["History", "optional", (it) => (it.growth ??= growth(it.history.used))],
};

/** `listed` has how many children are shown of each tracker that has been opened or closed. */
const tree = { sortedBy: "used", listed: new Map() };

const listedOf = (key, otherwise) => tree.listed.get(key) ?? otherwise;

function sorted(trackers) {
  const value = TREE_COLUMNS[tree.sortedBy][2];
  const byName = new Intl.Collator(undefined, { numeric: true }).compare;
  return [...trackers].sort(value ? (one, other) => value(other) - value(one) : (one, other) => byName(one.path, other.path));
}

function treeRow(tracker, label, depth, isOpen) {
  const { key, used, retained, limit, fill } = tracker;
  const fold = element("button", { class: "plain fold", "data-action": isOpen ? "close" : "open", "data-key": key, "aria-label": "Children", "aria-expanded": !!isOpen }, isOpen ? "▾" : "▸");
  const note = [tracker.count > 1 && `×${tracker.count}`, tracker.status !== "merged" && tracker.status].filter(Boolean).join(", ");
  const left = used ? (fill * retained) / used : 0;
  const isChosen = view.subject.key === key && view.subject.part === "all";
  return element("tr", { "data-action": "all", "data-key": key, class: isChosen ? "chosen" : "" },
    cell("", element("div", { class: "branch", style: `padding-left:${12 * depth}px` },
      isOpen !== null && tracker.children.length ? fold : element("span", { class: "fold" }),
      element("span", {}, element("button", { class: "plain name" }, label), note && quiet(` ${note}`)))),
    cell("number", bytes(used)),
    limit === null ? cell("quiet", "no limit")
      : cell("", element("div", { class: "quiet number" }, `${Math.round(100 * fill)}% of ${bytes(limit)}`),
        bar(Math.max(1, fill), [["is-retained", left], [fill > 0.9 ? "is-full" : "is-tracked", fill - left]])),
    cell("number optional", retained ? bytes(retained) : quiet("–")),
    cell("number optional", bytes(tracker.peak)),
    cell("optional", sparkline(tracker.history.used)));
}

/** The rows of the first `most` trackers, and one that offers more. */
function someRows(key, trackers, most, rowsOf) {
  const rest = trackers.length - most;
  const more = element("td", { colspan: 6 }, button("plain quiet", "more", `Show ${Math.min(rest, MORE_ROWS)} more of ${count(rest)}`, key));
  return [sorted(trackers).slice(0, most).map(rowsOf), rest > 0 && element("tr", {}, more)];
}

function branchRows(tracker, depth) {
  const most = listedOf(tracker.key, depth === 0 ? FIRST_ROWS : 0);
  const children = most > 0 && someRows(tracker.key, tracker.children, most, (child) => branchRows(child, depth + 1));
  return [treeRow(tracker, tracker.name, depth, most > 0), children];
}

function showTree() {
  const heading = ([id, [text, kind]]) => [button("plain", "sort", tree.sortedBy === id ? `${text} ↓` : text, id), kind];
  const columns = Object.entries(TREE_COLUMNS).map(heading);
  const wanted = byId("search").value.toLowerCase();
  if (!wanted) return show("tree", table(columns, branchRows(model.root, 0)));
  const found = [...model.byKey.values()].filter((it) => shortPath(it.path).toLowerCase().includes(wanted));
  const rows = someRows("", found, listedOf("", FIRST_ROWS), (it) => treeRow(it, shortPath(it.path), 0, null));
  show("tree", found.length ? table(columns, rows) : paragraph("No running tracker has that in its path."));
}

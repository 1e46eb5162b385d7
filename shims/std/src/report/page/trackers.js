// The trackers and their history. The history is kept here, so a page that nobody opens costs nothing.

/** The figures of a row in `state.rs`. `own` and `retainedHere` leave out the listed children. */
const FIGURES = ["used", "retained", "own", "retainedHere", "peak", "refusals", "stops"];
const IN_HISTORY = ["used", "own", "retainedHere"];
const MOST_POINTS = 120;
const LONGEST_STEP = 30_000;
/** A smaller rise is taken for noise. */
const LEAST_RISE = 32 * 1024;

const model = { state: null, root: null, byKey: new Map(), byPath: new Map(), times: [], step: 900 };

/** Takes in a state. Siblings of one name, such as a tenant's requests, become one tracker. */
function takeState(state) {
  if (model.state && model.state.pid !== state.pid) Object.assign(model, { byKey: new Map(), times: [], step: 900 });
  const earlier = model.byKey;
  Object.assign(model, { state, byKey: new Map(), byPath: new Map() });
  const ofRow = [];
  for (const [parentIndex, givenName, status, limit, figures] of state.trackers) {
    const [parent, name] = [ofRow[parentIndex], printable(givenName)];
    const key = parent ? `${parent.key}\n${name}` : name;
    let tracker = model.byKey.get(key);
    if (!tracker) {
      const path = parent ? `${parent.path}/${name}` : name;
      const history = earlier.get(key)?.history ?? { used: [], own: [], retainedHere: [] };
      tracker = { key, path, name, parent, status, limit, history, children: [], count: 0, fill: 0 };
      model.byKey.set(key, tracker);
      model.byPath.set(path, tracker);
      parent?.children.push(tracker);
    }
    const add = (figure, index) => (figure === "peak" ? Math.max(tracker.peak ?? 0, figures[index]) : (tracker[figure] ?? 0) + figures[index]);
    FIGURES.forEach((figure, index) => (tracker[figure] = add(figure, index)));
    tracker.count += 1;
    if (limit !== null) tracker.fill = Math.max(tracker.fill, figures[0] / Math.max(1, limit));
    ofRow.push(tracker);
  }
  model.root = ofRow[0];
  for (const [key, tracker] of model.byKey) {
    const before = earlier.get(key);
    const hasRisen = before && tracker.refusals + tracker.stops > before.refusals + before.stops;
    tracker.lastEvent = hasRisen ? state.time : before?.lastEvent;
  }
  addPoint(state.time);
}

/** The history keeps a bounded number of points, and covers up to an hour by spacing them out. */
function addPoint(time) {
  const { times } = model;
  const series = [[times, time]];
  for (const tracker of model.byKey.values()) series.push(...IN_HISTORY.map((it) => [tracker.history[it], tracker[it]]));
  const isTooSoon = times.length > 1 && times.at(-1) - times.at(-2) < model.step;
  const thinsOut = !isTooSoon && times.length >= MOST_POINTS && model.step < LONGEST_STEP;
  for (const [values, value] of series) {
    if (isTooSoon) values.pop();
    values.push(value);
    if (thinsOut) values.splice(0, Infinity, ...values.filter((_, index) => (values.length - index) % 2));
    else if (values.length > MOST_POINTS) values.shift();
  }
  if (thinsOut) model.step *= 2;
}

/** Bytes a second, or 0 unless the lowest value rose in each third. Work that comes and goes has no such rise. */
function growth(values) {
  const third = Math.floor(values.length / 3);
  if (third === 0 || values.at(-1) < LEAST_RISE) return 0;
  const lowest = (back) => Math.min(...values.slice(values.length - back * third, values.length - (back - 1) * third));
  const [first, middle, last] = [3, 2, 1].map(lowest);
  const seconds = (model.times.at(-third) - model.times.at(-3 * third)) / 1000;
  return first < middle && middle < last && last - first >= LEAST_RISE && seconds > 0 ? (last - first) / seconds : 0;
}

/** The tracker's path without `root/`, which every path has. */
const shortPath = (path) => path.replace(/^root\//, "");

// Making elements and text. Names come from the program's users, so nothing here parses markup.

const byId = (id) => document.getElementById(id);

/** An element. Children that are strings become text, and those that are false are left out. */
function element(tag, attributes, ...children) {
  const isSvg = tag === "svg" || tag === "polyline";
  const made = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children.flat(Infinity).filter(Boolean));
  return made;
}

/** Gives the element with this id these children. */
const show = (id, ...children) => update(byId(id), element("div", {}, children));

/** Changes only what differs, so that a refresh keeps the focus, a selection and a click that has begun. */
function update(present, wanted) {
  const children = [...wanted.childNodes];
  children.forEach((child, index) => {
    const old = present.childNodes[index];
    if (!old) present.append(child);
    else if (old.nodeName !== child.nodeName) old.replaceWith(child);
    else if (old.nodeType === Node.TEXT_NODE) old.data === child.data || (old.data = child.data);
    else {
      for (const name of old.getAttributeNames()) child.hasAttribute(name) || old.removeAttribute(name);
      for (const { name, value } of child.attributes) old.setAttribute(name, value);
      update(old, child);
    }
  });
  while (present.childNodes.length > children.length) present.lastChild.remove();
}

const quiet = (...text) => element("span", { class: "quiet" }, text);
const paragraph = (...text) => element("p", {}, text);
const code = (text) => element("code", {}, text);
const cell = (kind, ...children) => element("td", { class: kind }, children);
const button = (kind, action, text, key = "") => element("button", { class: kind, "data-action": action, "data-key": key }, text);

/** `columns` has a heading and a class for each column. */
function table(columns, rows) {
  const headings = columns.map(([heading, kind = ""]) => element("th", { class: kind }, heading));
  return element("table", {}, element("thead", {}, element("tr", {}, headings)), element("tbody", {}, rows));
}

/** `parts` has a class and a number of bytes for each part. */
function bar(whole, parts) {
  const part = ([kind, size]) => element("span", { class: kind, style: `width:${(100 * size) / (whole || 1)}%` });
  return element("div", { class: "bar" }, parts.map(part));
}

/** A small chart from 0 to the highest of the values. A few bytes must not look like a steep rise. */
function sparkline(values) {
  const highest = Math.max(128 * 1024, ...values);
  const point = (value, index) => `${(72 * index) / Math.max(1, values.length - 1)},${19 - (18 * value) / highest}`;
  return element("svg", { class: "history", "aria-hidden": true }, element("polyline", { points: values.map(point).join(" ") }));
}

function bytes(size) {
  const power = Math.min(5, Math.floor(Math.log2(Math.max(1, size)) / 10));
  const number = size / 1024 ** power;
  return `${Number(number.toFixed(power && number < 100 ? 1 : 0))}\u00a0${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

const clock = (time) => new Date(time).toLocaleTimeString();
const count = (number) => number.toLocaleString();

/** Escapes what could hide or reorder text, in the way that a profile's paths have it escaped. */
function printable(text) {
  const escape = (it) => ({ "\n": "\\n", "\r": "\\r", "\t": "\\t" })[it] ?? `\\u{${it.codePointAt(0).toString(16)}}`;
  return text.replace(/[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu, escape);
}

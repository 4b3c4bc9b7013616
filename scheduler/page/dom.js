// Builds the page from nodes. Text is never parsed as HTML, so nothing that a job says can become markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") for (const [key, text] of Object.entries(value)) node.style.setProperty(key, text);
    else if (typeof value === "function") node.addEventListener(name, value);
    else if (value != null && value !== false) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return node;
}

export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const badge = (state) => html("span", { class: `badge ${state}` }, state);

export const meter = (fraction, colour) =>
  html("span", { class: "meter" }, html("span", { style: { width: `${100 * fraction}%`, background: colour ?? "" } }));

export const section = (title, note, ...body) =>
  html("section", { class: "card" }, html("h2", {}, title, note && html("small", {}, note)), body);

/** Each column is a title, a function of the row, and perhaps a class. */
export function table(columns, rows) {
  const head = html("tr", {}, columns.map(([title, , kind]) => html("th", { class: kind }, title)));
  const line = (row) => html("tr", {}, columns.map(([, cell, kind]) => html("td", { class: kind }, cell(row))));
  return html("table", {}, html("thead", {}, head), html("tbody", {}, rows.map(line)));
}

export const sum = (items, pick) => items.reduce((total, item) => total + pick(item), 0);

export const largest = (items, pick) => items.reduce((best, item) => (pick(item) > pick(best) ? item : best), items[0]);

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const count = (number) => compact.format(number);

export const percent = (fraction) => `${Math.round(100 * fraction)}%`;

export const plural = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(size, 1)) / 10));
  const value = size / 1024 ** power;
  return `${value.toFixed(power && value < 10 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  const minutes = Math.floor(seconds / 60);
  return minutes < 60 ? `${minutes} min ${Math.floor(seconds % 60)} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export const moment = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

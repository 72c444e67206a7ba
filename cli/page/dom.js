// Making elements, and spelling numbers. Text is only ever added as text.

export const byId = (id) => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const link = (onclick, ...children) =>
  html("button", { type: "button", class: "link", onclick }, children);

// Findings quote names in backticks.
export function prose(text) {
  const parts = text.split("`");
  if (parts.length % 2 === 0) return text;
  return parts.map((part, i) => (i % 2 ? html("code", {}, part) : part));
}

export function number(given) {
  const value = Number(given);
  const size = Math.abs(value);
  if (!Number.isFinite(value)) return Number.isNaN(value) ? "NaN" : `${value < 0 ? "-" : ""}inf`;
  if (size >= 100 && size < 1e6) return value.toFixed(0);
  const rounded = Number(value.toPrecision(3));
  return size === 0 || (size >= 1e-3 && size < 100)
    ? `${rounded}`
    : rounded.toExponential().replace("+", "");
}

export const bits = (headroom) => (Number.isFinite(headroom) ? `${headroom.toFixed(1)} bits` : "-");

export const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

// A table that makes its rows only as they are asked for.
export function longTable(header, items, rowOf, pageSize) {
  const body = html("tbody", {});
  const more = html("button", { type: "button", class: "more", onclick: () => show(500) });
  function show(count) {
    body.append(...items.slice(body.rows.length, body.rows.length + count).map(rowOf));
    more.textContent = `Show more (${items.length - body.rows.length} left)`;
    more.hidden = body.rows.length === items.length;
  }
  show(pageSize);
  return [html("table", {}, html("thead", {}, html("tr", {}, header)), body), more];
}

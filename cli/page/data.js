// The page's data (proto/page.proto), and what the reader has chosen to see of it.
import { byId, clamp } from "./dom.js";

export const page = JSON.parse(byId("data").textContent);
export const { edges, rows, lanes } = page.overview;
// What is outside any module is mostly the loss, so it comes last.
rows.sort((a, b) => !a.root - !b.root);
export const formats = Object.fromEntries(page.formats.map((format) => [format.name, format]));
export const stepCount = edges.at(-1) ?? 1;

export function decode(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new DataView(bytes.buffer);
}

export const Flag = { scanned: 1, nonzero: 2, infinite: 4, nan: 8 };
const cellBytes = 6;

function cellsOf(band) {
  band.view ??= decode(band.cells);
  return band.view;
}

export const flagsAt = (band, column) =>
  band?.cells ? cellsOf(band).getUint8(cellBytes * column + 5) : 0;
// These two are binary logarithms.
export const largestAt = (band, column) => cellsOf(band).getInt16(cellBytes * column, true) / 128;
export const smallestAt = (band, column) => cellsOf(band).getInt8(cellBytes * column + 4);
export const peakStepAt = (band, column) =>
  edges[column] + cellsOf(band).getUint16(cellBytes * column + 2, true);

export function columnOf(step) {
  const after = edges.findIndex((edge) => edge > step);
  return clamp((after < 0 ? edges.length : after) - 1, 0, edges.length - 2);
}

const severalRoots =
  new Set(rows.filter((row) => row.root).map((row) => `${row.root} ${row.root_ordinal}`)).size > 1;
for (const row of rows) {
  row.rootName = row.root_ordinal
    ? `${row.root}#${row.root_ordinal + 1}`
    : row.root || "(outside any module)";
  const needsRoot = severalRoots || /^\d/.test(row.module);
  row.name = row.module ? `${needsRoot ? `${row.rootName}.` : ""}${row.module}` : row.rootName;
}

export const rowOf = (place) =>
  rows.find((row) => row.root === (place.root ?? "") && row.module === (place.module ?? ""));

// `from` and `to` are steps; `to` is just past the last.
export const view = { from: 0, to: stepCount, row: undefined };
const watchers = [];

export function watch(draw) {
  watchers.push(draw);
}

export function change(changes = {}) {
  Object.assign(view, changes);
  view.from = clamp(Math.floor(view.from) || 0, 0, stepCount - 1);
  view.to = clamp(Math.ceil(view.to) || 0, view.from + 1, stepCount);
  for (const draw of watchers) draw();
}

export function openLayer(row) {
  change({ row });
  byId("layer").scrollIntoView({ block: "nearest" });
}

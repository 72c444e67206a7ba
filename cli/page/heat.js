// The heat map of headroom: layers down, steps across.
import { stepTicks } from "./chart.js";
import {
  change,
  columnOf,
  edges,
  Flag,
  flagsAt,
  formats,
  largestAt,
  openLayer,
  page,
  peakStepAt,
  rows,
  stepCount,
  view,
  watch,
} from "./data.js";
import { bits, byId, clamp, html, number } from "./dom.js";

const canvas = byId("map");
// No block is smaller, and each shows the worst that falls in it: so one bad step stays visible.
const blockWidth = 4;
const leastBlockHeight = 5;
const ampleBits = 16;
// A cell's score is its headroom, or one of these. The lowest is the worst.
const Score = { infinite: -3, nan: -2, past: -1, unseen: Infinity };

const shownRows = { from: 0, to: rows.length };
let cursor = { row: 0, column: 0 };
let layout;
let dragStart;
let picture;

const bandAt = (row) => rows[row][byId("phase").value];
const limitOf = (band) => Math.log2(formats[byId("against").value || band.dtype].limit);

function scoreAt(band, column, limit) {
  const flags = flagsAt(band, column);
  if (flags & Flag.infinite) return Score.infinite;
  if (flags & Flag.nan) return Score.nan;
  if (!(flags & Flag.nonzero)) return flags ? ampleBits : Score.unseen;
  const headroom = limit - largestAt(band, column);
  return headroom < 0 ? Score.past : headroom;
}

function makeLayout() {
  const count = shownRows.to - shownRows.from;
  const height = clamp(Math.floor(480 / count), leastBlockHeight, 18);
  const down = Math.min(count, Math.floor(560 / height));
  const left = Math.min(190, canvas.clientWidth / 3);
  const across = Math.max(1, Math.floor((canvas.clientWidth - left - 8) / blockWidth));
  const blockOfStep = (step) => Math.floor(((step - view.from) / (view.to - view.from)) * across);
  const blockOfRow = (row) => Math.floor(((row - shownRows.from) * down) / count);
  const spanOf = (column) => {
    const first = clamp(blockOfStep(edges[column]), 0, across - 1);
    return [first, clamp(blockOfStep(edges[column + 1]), first + 1, across)];
  };
  const scores = new Float32Array(across * down).fill(Score.unseen);
  const owners = new Int32Array(across * down).fill(-1);
  const [first, last] = [columnOf(view.from), columnOf(view.to - 1)];
  const spans = edges.map((_, column) => spanOf(column));
  for (let row = shownRows.from; row < shownRows.to; row++) {
    const band = bandAt(row);
    if (!band?.dtype) continue;
    const limit = limitOf(band);
    const start = blockOfRow(row) * across;
    for (let column = first; column <= last; column++) {
      const score = scoreAt(band, column, limit);
      for (let block = start + spans[column][0]; block < start + spans[column][1]; block++) {
        if (score >= scores[block]) continue;
        scores[block] = score;
        owners[block] = row * edges.length + column;
      }
    }
  }
  return { left, height, across, down, scores, owners, spans, blockOfRow, blockOfStep };
}

const themeColour = (name) => getComputedStyle(canvas).getPropertyValue(`--${name}`);

function makeRamp() {
  const channels = (name) =>
    themeColour(name)
      .match(/\w\w/g)
      .map((pair) => Number.parseInt(pair, 16));
  const [near, far] = [channels("near"), channels("far")];
  return Array.from({ length: 4 * ampleBits + 1 }, (_, i) => {
    return `rgb(${near.map((value, c) => Math.round(value + ((far[c] - value) * i) / (4 * ampleBits)))})`;
  });
}

function paintBlocks(context) {
  const { left, height, across, down, scores } = layout;
  const ramp = makeRamp();
  const [inf, nan] = [themeColour("inf"), themeColour("nan")];
  const colourOf = (score) => {
    if (score === Score.unseen) return undefined;
    if (score >= 0) return ramp[Math.round(4 * Math.min(score, ampleBits))];
    return score === Score.nan ? nan : inf;
  };
  context.textAlign = "center";
  for (let y = 0; y < down; y++) {
    for (let x = 0, end = 1; x < across; x = end++) {
      const colour = colourOf(scores[y * across + x]);
      while (end < across && colourOf(scores[y * across + end]) === colour) end++;
      if (!colour) continue;
      context.fillStyle = colour;
      context.fillRect(
        left + x * blockWidth,
        y * height,
        (end - x) * blockWidth,
        height - (height > 8 ? 1 : 0),
      );
      if (scores[y * across + x] >= 0 || height < 10 || end - x < 2) continue;
      context.fillStyle = "black";
      context.fillText(
        colour === inf ? "×" : "○",
        left + ((x + end) * blockWidth) / 2,
        (y + 0.5) * height,
      );
    }
  }
}

function paintAxes(context) {
  const { left, height, across, down, blockOfRow } = layout;
  context.fillStyle = themeColour("quiet");
  for (const step of stepTicks(across * blockWidth)) {
    const share = (step + 0.5 - view.from) / (view.to - view.from);
    context.fillText(`${step}`, left + share * across * blockWidth, down * height + 11);
  }
  context.textAlign = "right";
  const letters = Math.floor(left / 7);
  let free = 0;
  for (let row = shownRows.from; row < shownRows.to; row++) {
    const y = (blockOfRow(row) + 0.5) * height;
    if (y < free) continue;
    const { name } = rows[row];
    context.fillText(
      name.length > letters ? `…${name.slice(1 - letters)}` : name,
      left - 6,
      Math.max(y, 6),
    );
    free = y + (height < 12 ? 18 : 12);
  }
}

function drawMap() {
  byId("from").value = view.from;
  byId("to").value = view.to - 1;
  layout = makeLayout();
  const height = layout.down * layout.height + 20;
  canvas.style.height = `${height}px`;
  canvas.width = Math.max(1, canvas.clientWidth * devicePixelRatio);
  canvas.height = height * devicePixelRatio;
  const context = canvas.getContext("2d", { willReadFrequently: true });
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = "11px system-ui, sans-serif";
  context.textBaseline = "middle";
  paintBlocks(context);
  paintAxes(context);
  picture = context.getImageData(0, 0, canvas.width, canvas.height);
}

function outline(x, y, width, height) {
  const context = canvas.getContext("2d");
  context.putImageData(picture, 0, 0);
  for (const [colour, thickness] of [
    ["card", 4],
    ["ink", 2],
  ]) {
    context.strokeStyle = themeColour(colour);
    context.lineWidth = thickness;
    context.strokeRect(x, y, width, height);
  }
}

function describe({ row, column }) {
  const band = bandAt(row);
  const flags = flagsAt(band, column);
  const [first, last] = [edges[column], edges[column + 1] - 1];
  const parts = [first === last ? `step ${first}` : `steps ${first} to ${last}`];
  if (flags & Flag.nonzero) {
    const largest = largestAt(band, column);
    parts.push(
      `up to about ${number((2 ** largest).toPrecision(2))} at step ${peakStepAt(band, column)}`,
    );
    parts.push(`${bits(limitOf(band) - largest)} of ${byId("against").value || band.dtype} left`);
  }
  if (flags === 0) parts.push("nothing was scanned");
  const bad = [flags & Flag.infinite && "inf", flags & Flag.nan && "NaN"]
    .filter(Boolean)
    .join(" and ");
  return [
    html("strong", { class: "name" }, rows[row].name),
    `: ${parts.join(", ")} `,
    html("strong", { class: "bad" }, bad),
  ];
}

function pointAt(cell) {
  cursor = cell;
  const { left, height, spans, blockOfRow } = layout;
  const [first, end] = spans[cell.column];
  outline(
    left + first * blockWidth,
    blockOfRow(cell.row) * height,
    (end - first) * blockWidth,
    height,
  );
  byId("readout").replaceChildren(...describe(cell));
}

function placeOf(event) {
  const box = canvas.getBoundingClientRect();
  const [x, y] = [event.clientX - box.left, event.clientY - box.top];
  const shareAcross = clamp((x - layout.left) / (layout.across * blockWidth), 0, 0.99999);
  const shareDown = clamp(y / (layout.down * layout.height), 0, 0.99999);
  const step = Math.floor(view.from + shareAcross * (view.to - view.from));
  const row = Math.floor(shownRows.from + shareDown * (shownRows.to - shownRows.from));
  const owner =
    layout.owners[
      Math.floor(shareDown * layout.down) * layout.across + Math.floor(shareAcross * layout.across)
    ];
  const cell =
    owner < 0
      ? { row, column: columnOf(step) }
      : { row: Math.floor(owner / edges.length), column: owner % edges.length };
  return { x, y, step, row, cell };
}

const isDrag = (place) => dragStart && Math.hypot(place.x - dragStart.x, place.y - dragStart.y) > 8;

function onMove(event) {
  const place = placeOf(event);
  if (isDrag(place))
    outline(dragStart.x, dragStart.y, place.x - dragStart.x, place.y - dragStart.y);
  else pointAt(place.cell);
}

function onRelease(event) {
  const place = placeOf(event);
  if (isDrag(place)) {
    if (Math.abs(place.y - dragStart.y) > 24) {
      Object.assign(shownRows, {
        from: Math.min(place.row, dragStart.row),
        to: Math.max(place.row, dragStart.row) + 1,
      });
    }
    const wide = Math.abs(place.x - dragStart.x) > 8;
    change(
      wide
        ? {
            from: Math.min(place.step, dragStart.step),
            to: Math.max(place.step, dragStart.step) + 1,
          }
        : {},
    );
  } else if (dragStart) {
    openLayer(rows[place.cell.row]);
    pointAt(place.cell);
  }
  dragStart = undefined;
}

function showWhole() {
  Object.assign(shownRows, { from: 0, to: rows.length });
  change({ from: 0, to: stepCount });
}

// About the cursor. Rows are zoomed only while they are too many to have names.
function zoom(factor) {
  const around = (middle, span, total) => {
    const from = clamp(Math.round(middle - span / 2), 0, Math.max(total - span, 0));
    return { from, to: Math.min(from + span, total) };
  };
  const rowCount = Math.max(Math.ceil((shownRows.to - shownRows.from) * factor), 40);
  Object.assign(shownRows, around(cursor.row, rowCount, rows.length));
  const middle = (edges[cursor.column] + edges[cursor.column + 1]) / 2;
  change(around(middle, Math.ceil((view.to - view.from) * factor), stepCount));
}

function onKey(event) {
  const moves = {
    ArrowLeft: [0, -1],
    ArrowRight: [0, 1],
    ArrowUp: [-1, 0],
    ArrowDown: [1, 0],
    PageUp: [-20, 0],
    PageDown: [20, 0],
    Home: [0, -Infinity],
    End: [0, Infinity],
  };
  const actions = {
    Enter: () => openLayer(rows[cursor.row]),
    "+": () => zoom(0.5),
    "=": () => zoom(0.5),
    "-": () => zoom(2),
    0: showWhole,
  };
  if (event.ctrlKey || event.metaKey || event.altKey || !(moves[event.key] || actions[event.key]))
    return;
  event.preventDefault();
  actions[event.key]?.();
  const [down, across] = moves[event.key] ?? [0, 0];
  pointAt({
    row: clamp(cursor.row + down, shownRows.from, shownRows.to - 1),
    column: clamp(cursor.column + across, columnOf(view.from), columnOf(view.to - 1)),
  });
}

export function showHeat() {
  for (const name of new Set([
    "float16",
    "bfloat16",
    "float8_e4m3fn",
    "float8_e5m2",
    page.heat_dtype,
  ])) {
    if (name) byId("against").append(html("option", {}, name));
  }
  byId("against").value = page.heat_dtype;
  const [first] = page.findings;
  if (first?.path[0]?.phase === "backward") byId("phase").value = "backward";
  cursor = { row: Math.max(rows.indexOf(view.row), 0), column: columnOf(first?.step ?? 0) };

  const swatch = (kind, mark) => html("span", { class: `swatch ${kind}` }, mark);
  byId("legend").append(
    `${ampleBits}+ bits`,
    swatch("ramp"),
    "0",
    swatch("inf", "×"),
    "inf, or past the limit",
    swatch("nan", "○"),
    "NaN",
  );
  const form = canvas.parentElement.querySelector("form");
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("change", () =>
    change({ from: Number(byId("from").value), to: Number(byId("to").value) + 1 }),
  );
  byId("whole").addEventListener("click", showWhole);
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    dragStart = placeOf(event);
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointercancel", () => {
    dragStart = undefined;
  });
  canvas.addEventListener("pointermove", onMove);
  canvas.addEventListener("pointerup", onRelease);
  canvas.addEventListener("keydown", onKey);
  canvas.addEventListener("focus", () => pointAt(cursor));
  watch(drawMap);
}

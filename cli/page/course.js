// The course of training: each process's curves on one step axis, and the processes side by side.
import { Plot, widthOf } from "./chart.js";
import { decode, lanes, page, view } from "./data.js";
import { byId, html } from "./dom.js";

const wholeCurves = new Set(["skipped updates", "micro-batches"]);

// The least and the greatest of each bucket in view.
function pointsOf(lane, curve) {
  curve.view ??= decode(curve.ranges);
  const end = Math.min(curve.view.byteLength / 8, Math.ceil(view.to / lane.bucket_steps));
  const points = [];
  for (let bucket = Math.floor(view.from / lane.bucket_steps); bucket < end; bucket++) {
    const [low, high] = [0, 4].map((offset) => curve.view.getFloat32(8 * bucket + offset, true));
    const step = (bucket + 0.5) * lane.bucket_steps;
    if (low <= high) points.push([step, low]);
    if (low < high) points.push([step, high]);
  }
  return points;
}

// One for all lanes, so that they can be compared.
function scaleOf(name) {
  let [low, high] = name === "skipped updates" ? [0, 1] : [Infinity, -Infinity];
  let leastPositive = Infinity;
  for (const lane of lanes) {
    const curve = lane.curves.find((own) => own.name === name);
    for (const [, value] of curve ? pointsOf(lane, curve) : []) {
      [low, high] = [Math.min(low, value), Math.max(high, value)];
      if (value > 0) leastPositive = Math.min(leastPositive, value);
    }
  }
  if (low > high) return { low: 0, high: 1 };
  const logarithmic = low >= 0 && high > 100 * leastPositive;
  return logarithmic
    ? { low: Math.log2(leastPositive), high: Math.log2(high), logarithmic }
    : { low, high };
}

function curvePlot(lane, curve, scale, width) {
  const whole = wholeCurves.has(curve.name);
  const axis = curve === lane.curves.at(-1);
  const height = (whole ? 40 : 96) + (axis ? 16 : 0);
  const plot = new Plot({
    title: `${curve.name} of ${lane.label}, by step`,
    width,
    height,
    axis,
    whole,
    ...scale,
  });
  plot.path(
    "trace",
    pointsOf(lane, curve).map(([step, value]) => [
      step,
      scale.logarithmic ? Math.log2(value) : value,
    ]),
  );
  const badSteps = curve.non_finite.map((bucket) => (bucket + 0.5) * lane.bucket_steps);
  plot.crosses(badSteps.filter((step) => step >= view.from && step < view.to));
  return plot.element;
}

export function drawCourse() {
  const names = new Set(lanes.flatMap((lane) => lane.curves.map((curve) => curve.name)));
  const scales = new Map([...names].map((name) => [name, scaleOf(name)]));
  const columns = lanes.map((lane) =>
    html("div", { class: "lane" }, lanes.length > 1 && html("strong", {}, lane.label)),
  );
  byId("lanes").replaceChildren(...columns);
  const width = widthOf(columns[0]);
  lanes.forEach((lane, i) => {
    for (const curve of lane.curves) {
      const note = curve.non_finite.length > 0 ? " (× is inf or NaN)" : "";
      columns[i].append(
        html("h3", {}, curve.name + note),
        curvePlot(lane, curve, scales.get(curve.name), width),
      );
    }
  });
  const leftOut = page.overview.lanes_left_out;
  if (leftOut > 0)
    byId("lanes").append(
      html("p", { class: "quiet" }, `and ${leftOut} more processes; floatscope export has all`),
    );
}

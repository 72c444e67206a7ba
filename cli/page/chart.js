// A plot over the steps in view.
import { page, view } from "./data.js";
import { clamp, number, svg } from "./dom.js";

// Round numbers from `low` to `high`, about `count` of them.
export function ticksBetween(low, high, count, leastGap = 0) {
  const rough = Math.max((high - low) / count, leastGap, Number.MIN_VALUE);
  const unit = 10 ** Math.floor(Math.log10(rough));
  const gap = unit * [1, 2, 5, 10].find((factor) => factor * unit >= rough);
  const first = Math.ceil(low / gap);
  return Array.from({ length: Math.floor(high / gap) - first + 1 }, (_, i) => (first + i) * gap);
}

// A page that is being laid out can be without a width for a moment.
export const widthOf = (element) => Math.max(element.clientWidth, 200);

export const stepTicks = (width) => ticksBetween(view.from, view.to - 1, width / 90, 1);

export const line = (kind, x1, y1, x2, y2) => svg("line", { class: kind, x1, y1, x2, y2 });

export const label = (text, x, y, anchor = "start") =>
  svg("text", { x, y, "text-anchor": anchor }, text);

export class Plot {
  // With `logarithmic`, `low`, `high` and all values are binary logarithms.
  constructor({ title, width, height, low, high, logarithmic, axis = true, whole }) {
    const margin = (high - low) * 0.08 || Math.abs(high) * 0.1 || 1;
    Object.assign(this, { left: 56, right: width - 8, top: 12, bottom: height - (axis ? 20 : 4) });
    Object.assign(this, { low: low - margin, high: high + margin });
    this.element = svg("svg", { width, height, role: "img", "aria-label": title });

    const decade = Math.log2(10);
    const count = Math.max(2, (this.bottom - this.top) / 20);
    const ticks = logarithmic
      ? ticksBetween(this.low / decade, this.high / decade, count, 1).map((power) => power * decade)
      : ticksBetween(this.low, this.high, count, whole ? 1 : 0);
    for (const tick of ticks.length > 0 ? ticks : [high]) {
      this.add(line("grid", this.left, this.y(tick), this.right, this.y(tick)));
      this.add(
        label(number(logarithmic ? 2 ** tick : tick), this.left - 6, this.y(tick) + 4, "end"),
      );
    }
    for (const step of axis ? stepTicks(width) : []) {
      this.add(label(`${step}`, this.x(step + 0.5), height - 5, "middle"));
    }
    const step = page.findings[0]?.step;
    if (step >= view.from && step < view.to) {
      this.add(line("event", this.x(step + 0.5), this.top, this.x(step + 0.5), this.bottom));
    }
  }

  x(step) {
    return (
      this.left + clamp((step - view.from) / (view.to - view.from), 0, 1) * (this.right - this.left)
    );
  }

  y(value) {
    return (
      this.bottom -
      clamp((value - this.low) / (this.high - this.low), 0, 1) * (this.bottom - this.top)
    );
  }

  add(element) {
    this.element.append(element);
  }

  // `points` are pairs of a step and a value. A lone one is a dot.
  path(kind, points) {
    const places = points.map(
      ([step, value]) => `${this.x(step).toFixed(1)} ${this.y(value).toFixed(1)}`,
    );
    if (places.length > 0) this.add(svg("path", { class: kind, d: `M${places.join("L")}h0` }));
  }

  // Along the top, at each of the steps.
  crosses(steps) {
    const places = new Set(steps.map((step) => Math.round(this.x(step))));
    const marks = [...places].map((x) => `M${x - 3} 2l6 6m0 -6l-6 6`);
    if (marks.length > 0) this.add(svg("path", { class: "cross", d: marks.join("") }));
  }

  bound(value, name) {
    if (value < this.low || value > this.high) return;
    this.add(line("bound", this.left, this.y(value), this.right, this.y(value)));
    this.add(label(name, this.left + 4, this.y(value) - 3));
  }
}

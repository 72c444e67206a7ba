// Puts the page together.
import { drawCourse } from "./course.js";
import { change, lanes, page, rowOf, rows, view, watch } from "./data.js";
import { byId } from "./dom.js";
import { showFindings } from "./findings.js";
import { showHeat } from "./heat.js";
import { drawLayer, headroomOf } from "./layer.js";
import { showTree } from "./tree.js";

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  change();
}

function hide(...ids) {
  for (const id of ids) {
    byId(id).hidden = true;
    document.querySelector(`nav a[href="#${id}"]`)?.remove();
  }
}

// That of the first finding, or else the one with the least headroom.
function firstLayer() {
  const blamed = page.findings[0]?.module !== undefined && rowOf(page.findings[0]);
  const headroom = (row) => (row.root && row.forward?.dtype ? headroomOf(row.forward) : Infinity);
  return blamed || rows.reduce((worst, row) => (headroom(row) < headroom(worst) ? row : worst));
}

showFindings();
if (rows.length > 0) {
  view.row = firstLayer();
  showHeat();
  watch(drawLayer);
  showTree();
} else {
  hide("heat", "layer", "modules");
}
if (lanes.some((lane) => lane.curves.length > 0)) watch(drawCourse);
else hide("course");

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));
byId("theme").addEventListener("click", () =>
  setTheme(document.documentElement.dataset.theme !== "dark"),
);
addEventListener("resize", () => change());
setTheme(prefersDark.matches);

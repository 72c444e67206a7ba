// The modules as a tree, which a search prunes and a column's heading sorts.
import { edges, Flag, flagsAt, openLayer, rows } from "./data.js";
import { bits, byId, html, link, longTable, number } from "./dom.js";
import { headroomOf } from "./layer.js";

const newNode = (name, depth) => ({
  name,
  depth,
  children: new Map(),
  flags: 0,
  headroom: Infinity,
});

// Each node has the forward figures of the worst module under it.
function makeTree() {
  const top = newNode("", -1);
  for (const row of rows) {
    let flags = 0;
    for (let column = 0; column + 1 < edges.length; column++) flags |= flagsAt(row.forward, column);
    const headroom = row.forward?.dtype ? headroomOf(row.forward) : Infinity;
    let node = top;
    for (const part of [row.rootName, ...(row.module ? row.module.split(".") : [])]) {
      if (!node.children.has(part)) node.children.set(part, newNode(part, node.depth + 1));
      node = node.children.get(part);
      node.open = rows.length <= 100 || node.depth === 0;
      node.flags |= flags & (Flag.infinite | Flag.nan);
      if (headroom < node.headroom || !node.worst)
        Object.assign(node, { headroom, worst: row.forward });
    }
    node.row = row;
  }
  return top;
}

const badValuesIn = (node) =>
  [node.flags & Flag.infinite && "inf", node.flags & Flag.nan && "NaN"].filter(Boolean).join(", ");

const treeColumns = [
  { title: "module", key: (node) => node.name },
  { title: "type", key: (node) => node.row?.type ?? "" },
  { title: "dtype", key: (node) => node.worst?.dtype ?? "" },
  { title: "max |x|", key: (node) => node.worst?.max_abs ?? 0, spell: number },
  { title: "headroom", key: (node) => node.headroom, spell: bits },
  { title: "at step", key: (node) => node.worst?.step ?? 0, spell: String },
  { title: "not finite", key: badValuesIn },
];
const tree = makeTree();
const sorting = { column: undefined, sign: 1 };

function compareNodes(a, b) {
  const [x, y] = [sorting.column.key(a), sorting.column.key(b)];
  return (
    sorting.sign *
    (typeof x === "string" ? x.localeCompare(y, "en", { numeric: true }) : (x > y) - (x < y))
  );
}

// Those to show, in order. A search opens the way to whatever it finds.
function visibleUnder(node, query) {
  const children = [...node.children.values()];
  if (sorting.column) children.sort(compareNodes);
  return children.flatMap((child) => {
    const below = query || child.open ? visibleUnder(child, query) : [];
    const found = child.row && `${child.row.name} ${child.row.type}`.toLowerCase().includes(query);
    return !query || found || below.length > 0 ? [child, ...below] : [];
  });
}

// The keyboard's place must survive the redrawing.
function redrawFrom(event) {
  const controls = () => [...byId("tree").querySelectorAll("button")];
  const place = controls().indexOf(event.currentTarget);
  drawTree(byId("tree").querySelectorAll("tbody tr").length);
  controls()[place]?.focus();
}

function treeRow(node) {
  const onclick = (event) => {
    node.open = !node.open;
    redrawFrom(event);
  };
  const fold =
    node.children.size > 0
      ? html(
          "button",
          {
            type: "button",
            class: "link fold",
            "aria-expanded": String(node.open),
            "aria-label": `Children of ${node.name}`,
            onclick,
          },
          node.open ? "▾" : "▸",
        )
      : html("span", { class: "fold", style: "display: inline-block" });
  const name = node.row ? link(() => openLayer(node.row), node.name) : node.name;
  return html(
    "tr",
    {},
    html("td", { class: "name", style: `padding-left: ${8 + 16 * node.depth}px` }, fold, name),
    treeColumns
      .slice(1)
      .map(({ key, spell }) =>
        html(
          "td",
          { class: spell ? "number" : key === badValuesIn && "bad" },
          spell ? spell(key(node)) : key(node),
        ),
      ),
  );
}

function headingOf(column) {
  // Up, then down, then back to the model's order.
  const sort = (event) => {
    if (sorting.column !== column) Object.assign(sorting, { column, sign: 1 });
    else if (sorting.sign > 0) sorting.sign = -1;
    else sorting.column = undefined;
    redrawFrom(event);
  };
  const order = sorting.column === column && (sorting.sign > 0 ? "ascending" : "descending");
  return html(
    "th",
    { class: Boolean(column.spell) && "number", "aria-sort": order },
    link(sort, column.title),
  );
}

function drawTree(leastRows = 0) {
  const nodes = visibleUnder(tree, byId("search").value.trim().toLowerCase());
  const table = longTable(treeColumns.map(headingOf), nodes, treeRow, Math.max(leastRows, 150));
  byId("tree").replaceChildren(...(nodes.length > 0 ? table : ["No module matches."]));
}

export function showTree() {
  byId("search").addEventListener("input", () => drawTree());
  drawTree();
}

// The verdict, the findings, and the tables of check, forecast and diff.
import { openLayer, page, rowOf, rows } from "./data.js";
import { byId, html, link, longTable, number, prose } from "./dom.js";

function listingOf(listing) {
  const indents = listing.lines.filter((text) => text.trim()).map((text) => text.search(/\S/));
  const lines = listing.lines.map((text, i) => {
    const at = listing.first_line + i;
    const shown = `${String(at).padStart(4)}  ${text.slice(Math.min(...indents))}`;
    return html("span", { class: at === listing.blamed_line && "blamed" }, shown);
  });
  return [
    html("h3", { class: "name" }, listing.title),
    lines.length > 0 && html("pre", { class: "listing" }, lines),
  ];
}

function statisticsOf(tensor) {
  const bad = [
    tensor.inf_values && `${tensor.inf_values} inf`,
    tensor.nan_values && `${tensor.nan_values} NaN`,
  ];
  const hasFinite = tensor.inf_values + tensor.nan_values < tensor.count;
  return [
    html("div", { class: "quiet" }, `${tensor.dtype}[${tensor.shape.join(", ")}]`),
    hasFinite && `${number(tensor.min)} to ${number(tensor.max)} `,
    html("strong", { class: "bad" }, bad.filter(Boolean).join(", ")),
  ];
}

function callNode(call, isOrigin) {
  const row = rowOf(call);
  const name = call.module === undefined ? "" : (row?.name ?? call.module);
  const tensor = call.outputs[0] ?? call.inputs[0];
  return html(
    "div",
    {
      class: isOrigin ? "node origin" : "node",
      title: call.source ? `${call.source.file}:${call.source.line}` : false,
    },
    row && name ? link(() => openLayer(row), html("strong", {}, name)) : name,
    ` ${call.op.replace("aten::", "")}`,
    call.phase !== "forward" && ` (${call.phase})`,
    call.outputs.length === 0 && ` reads ${tensor.name}`,
    statisticsOf(tensor),
  );
}

function pathOf(finding) {
  const [origin] = finding.path;
  if (!origin) return undefined;
  const operands = origin.outputs.length > 0 ? origin.inputs : [];
  const boxes = operands.map((tensor) =>
    html(
      "div",
      { class: "node" },
      html("strong", {}, tensor.name === "self" ? "input" : tensor.name),
      statisticsOf(tensor),
    ),
  );
  const stages = [
    boxes.length > 0 && html("div", { class: "operands" }, boxes),
    ...finding.path.flatMap((call) => [
      call.left_out_before > 0 && html("span", { class: "quiet" }, `${call.left_out_before} more`),
      callNode(call, call === origin),
    ]),
    html("div", { class: "node harm" }, "harm: ", html("strong", {}, finding.spread.at(-1))),
  ];
  const items = stages.filter(Boolean).map((stage) => html("li", {}, stage));
  return [html("h3", {}, "From the origin to the harm"), html("ol", { class: "path" }, items)];
}

function fixesOf(finding, wording, next) {
  const items = finding.fixes.map((fix, i) =>
    html("li", {}, prose(wording.helps[i]), fix.code && html("pre", {}, fix.code)),
  );
  return [
    items.length > 0 && [html("h3", {}, "What to do"), html("ol", { class: "fixes" }, items)],
    next && [html("h3", {}, "Next"), html("pre", { class: "command" }, next)],
  ];
}

function findingOf(finding, index) {
  const wording = page.wordings[index];
  const row = finding.module !== undefined && rowOf(finding);
  const lines = [
    ...(finding.gate ? [{ label: finding.gate, text: finding.gate_reason }] : []),
    ...finding.evidence,
  ];
  const evidence = lines.map(({ label, text }) => [
    html("dt", {}, label),
    html("dd", { class: text.includes("  ") && "aligned" }, prose(text)),
  ]);
  const likely = finding.confidence === "likely" ? " (likely)" : "";
  return html(
    "details",
    { class: `finding ${finding.severity}`, open: index === 0 && finding.severity !== "note" },
    html(
      "summary",
      {},
      html("span", { class: "tag" }, `${finding.severity}: ${finding.kind}${likely}`),
      prose(wording.headline),
    ),
    html(
      "div",
      { class: "columns" },
      html("div", {}, wording.listings.map(listingOf), html("dl", {}, evidence)),
      html(
        "div",
        {},
        fixesOf(finding, wording, index === 0 && page.next),
        row &&
          html(
            "p",
            {},
            link(() => openLayer(row), `Show the range of ${row.name}`),
          ),
      ),
    ),
    pathOf(finding),
  );
}

function sectionOf(section) {
  const named = new Map(rows.map((row) => [row.name, row]));
  const cell = (tag, content, i) =>
    html(tag, { class: i >= section.first_number && "number" }, content);
  const tableRow = ({ cells }) => {
    const row = named.get(cells[0]);
    return html(
      "tr",
      {},
      cells.map((text, i) =>
        cell("td", i === 0 && row ? link(() => openLayer(row), text) : text, i),
      ),
    );
  };
  const header = section.header.map((text, i) => cell("th", text, i));
  return html(
    "section",
    {},
    html("h2", {}, section.title),
    section.lines.map((text) => html("div", {}, prose(text))),
    section.rows.length > 0 &&
      html("div", { class: "scrolls" }, longTable(header, section.rows, tableRow, 10)),
  );
}

export function showFindings() {
  document.title = `floatscope ${page.subcommand}: ${page.verdict}`;
  byId("brand").append(` ${page.subcommand}`);
  byId("command").append(page.command);
  byId("verdict").replaceChildren(page.verdict);
  byId("verdict").className = page.tone;
  byId("checked").append(page.coverage[0] ?? "");
  byId("findings").append(...page.findings.map(findingOf));
  if (page.findings_left_out > 0) {
    byId("findings").append(
      html("p", {}, `and ${page.findings_left_out} more; --format json has all`),
    );
  }
  byId("tables").append(...page.sections.map(sectionOf));
  byId("coverage-lines").append(...page.coverage.map((text) => html("li", {}, prose(text))));
}

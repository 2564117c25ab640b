"use strict";
// Names and paths reach the page only through append() and attributes, never as markup.
const { rows, curves, pageRows } = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const body = document.querySelector("#kernels tbody");
const headings = [...document.querySelectorAll("#kernels th")];
const TEXT_KEYS = ["name", "source", "arch"];
const view = { sorted: rows, matching: rows, shown: 0, chosen: null };

function element(tag, attributes, ...children) {
  const isSvg = ["svg", "line", "path", "circle", "text"].includes(tag);
  const made = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const percent = (fraction) => `${Math.round(fraction * 100)}%`;
const archNumber = (arch) => parseInt((arch ?? "").slice(3), 10) || 0;

function cell(row, key) {
  if (key === "name") {
    const button = element("button", { type: "button", title: row.name }, row.short);
    button.addEventListener("click", () => choose(row, button.closest("tr")));
    return element("td", {}, button);
  }
  const value = row[key];
  const inCallees = key.startsWith("spill_") ? row.callees.reduce((sum, callee) => sum + callee[key], 0) : 0;
  const text = value == null ? "-" : key === "occupancy" ? percent(value) : String(value);
  return element("td", {}, inCallees ? `${text} + ${inCallees} in callees` : text);
}

function showMore() {
  for (const row of view.matching.slice(view.shown, view.shown + pageRows)) {
    const line = element("tr", row.spill ? { class: "spills" } : {}, ...headings.map((h) => cell(row, h.dataset.key)));
    if (row === view.chosen) line.setAttribute("aria-current", "true");
    body.append(line);
  }
  view.shown = body.rows.length;
  byId("more").hidden = view.shown >= view.matching.length;
  byId("count").value = `${view.shown} shown of ${view.matching.length} matching`;
}

function filter() {
  const [name, source] = ["name", "source"].map((id) => byId(id).value.toLowerCase());
  const arch = byId("arch").value;
  view.matching = view.sorted.filter((row) =>
    (row.lowered ??= row.name.toLowerCase()).includes(name) &&
    (row.source ?? "").toLowerCase().includes(source) && (!arch || row.arch === arch));
  body.replaceChildren();
  view.shown = 0;
  showMore();
}

function sortValue(row, key) {
  if (key === "arch") return archNumber(row.arch);
  if (TEXT_KEYS.includes(key)) return row[key] ?? "";
  const parts = key.startsWith("spill_") ? [row, ...row.callees] : [row];
  return parts.reduce((sum, part) => sum + (part[key] ?? -1), 0);
}

function sortBy(heading) {
  const key = heading.dataset.key;
  const previous = heading.getAttribute("aria-sort");
  const ascending = previous ? previous === "descending" : TEXT_KEYS.includes(key);
  for (const other of headings) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");
  view.sorted = rows.map((row) => [sortValue(row, key), row])
    .sort(([a], [b]) => ((a > b) - (a < b)) * (ascending ? 1 : -1)).map(([, row]) => row);
  filter();
}

function plot(row) {
  const x = (registers) => 42 + registers * 1.15;
  const y = (fraction) => 150 - fraction * 138;
  const steps = curves[row.curve];
  const svg = element("svg", { viewBox: "0 0 350 188", role: "img", "aria-label": "Occupancy against registers" });
  for (const fraction of [0, 0.25, 0.5, 0.75, 1]) {
    svg.append(element("line", { x1: x(0), x2: x(255), y1: y(fraction), y2: y(fraction) }),
      element("text", { x: 36, y: y(fraction) + 4, "text-anchor": "end" }, percent(fraction)));
  }
  for (const registers of [0, 32, 64, 96, 128, 168, 255]) {
    svg.append(element("text", { x: x(registers), y: 166, "text-anchor": "middle" }, String(registers)));
  }
  const path = `M${x(0)} ${y(steps[0][1])}` + steps.map(([most, fraction]) => `V${y(fraction)}H${x(most)}`).join("");
  svg.append(element("path", { d: path }), element("circle", { cx: x(row.registers), cy: y(row.occupancy), r: 4.5 }),
    element("text", { x: x(128), y: 183, "text-anchor": "middle" }, "occupancy against registers per thread"));
  return svg;
}

function choose(row, line) {
  view.chosen = row;
  body.querySelector("[aria-current]")?.removeAttribute("aria-current");
  line.setAttribute("aria-current", "true");
  const known = row.occupancy != null;
  const facts = [
    ["source", row.source], ["target", row.target], ["arch", row.arch],
    ["occupancy", known ? `${percent(row.occupancy)}, limited by ${row.occupancy_limited_by.join(" and ")}` : "unknown"],
    ["block", known ? `${row.block_size} threads (${row.block_size_from})` : null],
    ["spare registers", row.registers_to_next_step], ["largest block", row.max_block_size],
    ["spilled into shared memory", row.shared_spill_bytes ? `${row.shared_spill_bytes} bytes` : null],
    ["constant bytes", row.constant_bytes], ["barriers", row.barriers],
    ...row.callees.map((c) => ["calls", `${c.name}: spills ${c.spill_store_bytes}/${c.spill_load_bytes} bytes`]),
    ...row.findings.map((finding) => ["gate", finding]),
  ].filter(([, value]) => value != null);
  const list = element("dl", {}, ...facts.flatMap(([term, value]) => [element("dt", {}, term), element("dd", {}, String(value))]));
  byId("detail").replaceChildren(element("code", {}, row.name), list, ...(known ? [plot(row)] : []));
  byId("detail").hidden = false;
}

const archs = [...new Set(rows.map((row) => row.arch).filter(Boolean))].sort((a, b) => archNumber(a) - archNumber(b));
byId("arch").append(...archs.map((arch) => element("option", {}, arch)));
for (const heading of headings) heading.firstElementChild.addEventListener("click", () => sortBy(heading));
byId("filters").addEventListener("input", filter);
byId("filters").addEventListener("submit", (event) => event.preventDefault());
byId("more").addEventListener("click", showMore);
byId("theme").addEventListener("click", () => {
  const style = document.documentElement.style;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
});
byId("filters").hidden = byId("theme").hidden = false;
filter();
if (rows.length) choose(rows[0], body.rows[0]);

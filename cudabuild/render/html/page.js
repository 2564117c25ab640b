"use strict";
// Names and paths reach the page only through append() and attributes, never as markup.
const { rows, curves, pageRows, explain } = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const body = document.querySelector("#kernels tbody");
const headings = [...document.querySelectorAll("#kernels th")];
const FILTERS = ["name", "source", "target", "arch", "show"];
const TEXT_KEYS = ["name", "source", "target", "arch"];
const naturally = new Intl.Collator("en", { numeric: true }).compare;
// The address holds all that the reader chose, so a link, a reload and Back agree with the table.
let state = new URLSearchParams();
const view = { sort: "", sorted: rows, matching: rows, first: 0, end: 0 };

function element(tag, attributes, ...children) {
  const isSvg = ["svg", "line", "path", "circle", "text"].includes(tag);
  const made = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function change(values, { isTyping = false } = {}) {
  for (const [key, value] of Object.entries(values)) value ? state.set(key, value) : state.delete(key);
  const address = `#${state.size ? state : "show="}`; // a bare # would scroll to the top
  isTyping ? location.replace(address) : location.assign(address);
}

function follow() {
  const hash = location.hash.slice(1);
  state = new URLSearchParams(/^k[0-9a-f]{8}/.test(hash) ? { open: hash } : hash.includes("=") ? hash : "");
  for (const key of FILTERS) if (byId(key).value !== (state.get(key) ?? "")) byId(key).value = state.get(key) ?? "";
  for (const key of FILTERS) if (byId(key).selectedIndex < 0) byId(key).value = "";
}

function sort() {
  const wanted = state.get("sort") ?? "";
  const [key, sign] = wanted.startsWith("-") ? [wanted.slice(1), -1] : [wanted, 1];
  for (const heading of headings) {
    if (heading.dataset.key === key) heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    else heading.removeAttribute("aria-sort");
  }
  if (wanted === view.sort) return;
  const compare = TEXT_KEYS.includes(key) ? (a, b) => naturally(a ?? "", b ?? "") : (a, b) => (a ?? -1) - (b ?? -1);
  const isKnown = headings.some((heading) => heading.dataset.key === key);
  view.sorted = isKnown ? [...rows].sort((a, b) => sign * compare(a[key], b[key])) : rows;
  view.sort = wanted;
}

const squeezed = (text) => (text ?? "").toLowerCase().replace(/\s+/g, "");

function holdsInOrder(text, pieces) {
  let at = 0;
  return pieces.every((piece) => (at = text.indexOf(piece, at)) >= 0 && (at += piece.length) >= 0);
}

// A name or label as it is shown, with * for anything; or else its words, in any order.
function matcher(text) {
  const whole = squeezed(text).split("*");
  const words = text.toLowerCase().split(/\s+/).map((word) => word.split("*"));
  return (subject) => holdsInOrder(subject, whole) || words.every((pieces) => holdsInOrder(subject, pieces));
}

function filter() {
  const [hasName, hasSource] = ["name", "source"].map((id) => matcher(byId(id).value));
  const [target, arch, show] = ["target", "arch", "show"].map((id) => byId(id).value);
  const typed = squeezed(byId("name").value);
  // A whole label means that kernel alone, although its words may fit many.
  const labelled = rows.some((row) => (row.label ??= squeezed(row.cells[0])) === typed);
  view.matching = view.sorted.filter((row) =>
    (labelled ? (row.label ??= squeezed(row.cells[0])) === typed
      : hasName((row.words ??= [row.name, row.cells[0], row.variant].map(squeezed).join("\n")))) &&
    hasSource(squeezed(row.cells[1])) && (!target || row.target === target) && (!arch || row.arch === arch) &&
    (!show || (show === "regressed" ? row.state === show : row.stores || row.loads)));
}

function line(row) {
  const [label, ...rest] = row.cells;
  const button = element("button", { type: "button", "aria-expanded": "false" }, element("code", {}, label));
  button.addEventListener("click", () => {
    change({ open: state.get("open") === row.id ? "" : row.id });
    showDetail();
  });
  const badge = row.state ? [" ", element("span", { class: "badge" }, row.state)] : [];
  return element("tr", { id: row.id, class: row.state }, element("td", {}, button, ...badge),
    ...rest.map((text) => element("td", {}, text)));
}

function showRows(first, end) {
  Object.assign(view, { first: Math.max(first, 0), end: Math.min(end, view.matching.length) });
  body.replaceChildren(...view.matching.slice(view.first, view.end).map(line));
  byId("earlier").hidden = !view.first;
  byId("more").hidden = view.end >= view.matching.length;
  byId("count").value = `${view.end - view.first} shown of ${view.matching.length} matching`;
  showDetail();
}

function render({ reveal = false } = {}) {
  sort();
  filter();
  const wanted = state.get("open");
  const opened = view.matching.findIndex((row) => row.id === wanted);
  const first = reveal ? Math.floor(Math.max(opened, 0) / pageRows) * pageRows : 0;
  showRows(first, first + pageRows);
  const isMissing = wanted && !rows.some((row) => row.id === wanted);
  byId("notice").textContent = isMissing ? "The kernel of this link is not in this report. It may have been renamed or removed." : "";
  const chosen = reveal && byId("detail")?.previousElementSibling;
  if (chosen) {
    chosen.scrollIntoView();
    chosen.querySelector("button").focus({ preventScroll: true });
  } else if (reveal ? isMissing : byId("kernels").getBoundingClientRect().top < 0) {
    byId("filters").scrollIntoView();
  }
}

// The place on the page belongs to the entry in the history, not to the address.
function rememberPlace() {
  try {
    history.replaceState({ top: scrollY, first: view.first, end: view.end }, "");
  } catch {} // a browser may limit how often
}

function arrive() {
  const place = history.state;
  follow();
  render({ reveal: true });
  const isReload = !view.hasArrived && performance.getEntriesByType("navigation")[0]?.type === "reload";
  view.hasArrived = true;
  if (place && !(isReload && byId("detail"))) {
    showRows(place.first, place.end);
    scrollTo(0, place.top);
  }
}

function showMore(first, end, firstNew) {
  showRows(first, end);
  byId(view.matching[Math.max(firstNew, 0)].id).querySelector("button").focus();
  rememberPlace();
}

function copyable(pre) {
  const button = element("button", { type: "button", "aria-live": "polite" }, "Copy");
  button.addEventListener("click", async () => {
    getSelection().selectAllChildren(pre);
    // The clipboard's own interface is missing on plain http, where CI servers often show the page.
    const copied = await navigator.clipboard?.writeText(pre.textContent).then(() => true, () => false);
    button.textContent = copied || document.execCommand("copy") ? "Copied" : "Selected";
  });
  return element("div", { class: "command" }, pre, button);
}

function setTheme(theme) {
  try {
    if (theme) localStorage.setItem("cudabuild-theme", theme);
    theme = localStorage.getItem("cudabuild-theme");
  } catch {} // a sandboxed page has no storage
  document.documentElement.style.colorScheme = theme ?? "";
}

function plot(row) {
  const x = (registers) => 42 + registers * 1.15;
  const y = (fraction) => 150 - fraction * 138;
  const steps = curves[row.curve];
  const svg = element("svg", { viewBox: "0 0 350 188", role: "img", "aria-label": "Occupancy against registers" });
  for (const fraction of [0, 0.25, 0.5, 0.75, 1]) {
    svg.append(element("line", { x1: x(0), x2: x(255), y1: y(fraction), y2: y(fraction) }),
      element("text", { x: 36, y: y(fraction) + 4, "text-anchor": "end" }, `${fraction * 100}%`));
  }
  for (const registers of [0, 32, 64, 96, 128, 168, 255]) {
    svg.append(element("text", { x: x(registers), y: 166, "text-anchor": "middle" }, String(registers)));
  }
  const path = `M${x(0)} ${y(steps[0][1])}` + steps.map(([most, fraction]) => `V${y(fraction)}H${x(most)}`).join("");
  svg.append(element("path", { d: path }), element("circle", { cx: x(row.registers), cy: y(row.occupancy), r: 4.5 }),
    element("text", { x: x(128), y: 183, "text-anchor": "middle" }, "occupancy against registers per thread"));
  if (row.next.at) svg.append(element("circle", { class: "goal", cx: x(row.next.at[0]), cy: y(row.next.at[1]), r: 4.5 }));
  return element("figure", {}, element("figcaption", {}, row.next.text), svg);
}

const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`);

function showDetail() {
  byId("detail")?.remove();
  body.querySelector("button[aria-expanded=true]")?.setAttribute("aria-expanded", "false");
  const index = view.matching.slice(view.first, view.end).findIndex((row) => row.id === state.get("open"));
  if (index < 0) return;
  const [row, above] = [view.matching[view.first + index], body.rows[index]];
  const facts = element("dl", {}, ...row.facts.flatMap(([term, text]) => [element("dt", {}, term), element("dd", {}, text)]));
  const place = [["--source", row.source ?? row.target], ["--arch", row.arch], ["--variant", row.variant]].filter(([, value]) => value).flat();
  const command = explain && element("pre", {}, ["cudabuild", "explain", row.name, ...explain, ...place].map(quoted).join(" "));
  const words = element("div", {}, element("code", {}, row.name), facts, command ? copyable(command) : "");
  above.after(element("tr", { id: "detail" }, element("td", {}, words, ...(row.next ? [plot(row)] : []))));
  above.querySelector("button").setAttribute("aria-expanded", "true");
}

for (const key of ["target", "arch"]) {
  const values = [...new Set(rows.map((row) => row[key]).filter(Boolean))].sort(naturally);
  byId(key).append(...values.map((value) => element("option", { value }, value)));
}
for (const heading of headings) {
  const key = heading.dataset.key;
  const [usual, reversed] = TEXT_KEYS.includes(key) ? [key, `-${key}`] : [`-${key}`, key];
  heading.replaceChildren(element("button", { type: "button" }, heading.textContent));
  heading.firstChild.addEventListener("click", () => {
    change({ sort: state.get("sort") === usual ? reversed : usual });
    render();
  });
}
byId("filters").addEventListener("input", ({ target }) => {
  change({ [target.id]: target.value }, { isTyping: target.type === "search" });
  render();
});
byId("filters").addEventListener("submit", (event) => event.preventDefault());
byId("more").addEventListener("click", () => showMore(view.first, view.end + pageRows, view.end));
byId("earlier").addEventListener("click", () => showMore(view.first - pageRows, view.end, view.first - 1));
byId("theme").addEventListener("click", () => {
  const style = document.documentElement.style;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  setTheme(isDark ? "light" : "dark");
});
for (const link of document.querySelectorAll("nav a")) {
  link.addEventListener("click", (event) => {
    event.preventDefault(); // or the address would lose the filters
    const section = document.querySelector(link.hash);
    section.tabIndex = -1;
    section.focus({ preventScroll: true });
    section.scrollIntoView();
  });
}
addEventListener("hashchange", () => {
  if (location.hash === `#${state.size ? state : "show="}`) return; // our own change
  arrive();
});
addEventListener("pageshow", arrive);
for (const kind of ["click", "input", "scrollend"]) addEventListener(kind, rememberPlace, { capture: true });
for (const pre of document.querySelectorAll("#steps pre")) pre.parentElement.append(copyable(pre));
setTheme();
byId("filters").hidden = byId("theme").hidden = false;
byId("cut")?.remove();
history.scrollRestoration = "manual"; // a reload returns to the open kernel

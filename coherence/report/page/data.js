"use strict";
// Reads what page_data.py wrote. Text from results enters the page as text nodes alone.
const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);

function unpack(place) {
  const value = data.pool[place];
  return Array.isArray(value) ? value.map(unpack) : value;
}

const rows = data.rows.map((place, at) => {
  const [id, hash, peers, family, changed, notes, source, name, promise, origin,
    doc = "", setup = [], steps = [], derivedFrom, controls = [], fix] = unpack(place);
  const outcomes = data.cells[at].map((cell) => data.pool[cell] && data.pool[data.pool[cell][0]]);
  return { at, id, hash, peers, family, changed, notes, source, name, promise, origin,
    doc, setup, steps, derivedFrom, controls, fix, outcomes };
});

function cellOf(row, column) {
  const [outcome, , [reason, shares, milder, known, vendorBugs, file],
    [advice, waitedIn, bound, conflicts = [], delayed = "the GPU"] = [],
    [made = [], saw = [], hosts = []] = [], wrong] = unpack(data.cells[row.at][column]);
  return { outcome, reason, shares, milder, known, vendorBugs, file, advice, waitedIn, bound, conflicts, delayed,
    made, saw, hosts, wrong };
}

function tallies(row, column) {
  const cell = data.pool[data.cells[row.at][column]];
  const [delayed, delayedWrong, ordinary, ordinaryWrong] = cell ? unpack(cell[1]) : [0, 0, 0, 0];
  return { delayed: [delayedWrong, delayed], ordinary: [ordinaryWrong, ordinary] };
}

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

const h = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const p = (...text) => h("p", {}, ...text);
const code = (text) => h("code", {}, text);
const number = (n) => n.toLocaleString("en");
const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
const mark = (text) => [" ", h("span", { class: "mark" }, text)];
const chipClass = (outcome) => `chip ${outcome.replace(" ", "-")}`;
const chip = (outcome, text = outcome) =>
  h("span", { class: chipClass(outcome) }, `${data.signs[outcome]} ${text}`);
const roleOf = (row) => row.derivedFrom && (/~fix[^~]*$/.test(row.id) ? "fix" : "control");
const columnTitle = ({ name, marks }) => (marks.length ? `${name} (${marks.join(", ")})` : name);
const columnNamed = (name) => data.columns.findIndex((column) => column.name === name);

// Never rounds to all or to none.
function percent([wrong, trials]) {
  if (wrong === 0 || wrong === trials) return wrong ? "100%" : "0%";
  return `${Number(Math.min((100 * wrong) / trials, 99).toPrecision(2))}%`;
}


const ALARMS = ["violation", "crashed", "hung", "error"];
// With many columns a cell has room for its sign alone; the style sheet decides by the width.
const density = data.columns.length > 8 ? "crowded" : data.columns.length > 4 ? "full" : "roomy";

const nounFor = (shown) => (shown.length && shown.every((row) => row.promise) ? "call" : "test");

function cell(row, outcome, column) {
  const { short } = data.columns[column];
  const where = data.columns.length > 1 && h("small", { class: "where" }, short);
  const same = column && outcome === row.outcomes[column - 1] ? "same" : "";
  if (!outcome) return h("td", { class: "quiet absent" }, h("span", { class: "word" }, "not run"), " ", where);
  const { known } = cellOf(row, column);
  const title = [`${outcome} in ${columnTitle(data.columns[column])}`, known].filter(Boolean).join(", ");
  const button = { class: chipClass(outcome), title, "aria-label": title, tabindex: -1,
    "data-cell": `${row.at} ${column}`, click: () => openCell(row, column) };
  return h("td", { class: same }, h("button", button, data.signs[outcome],
    h("span", { class: "word" }, ` ${outcome}`), known && h("small", {}, " known"), where));
}

function rowName(row) {
  const tags = [roleOf(row), row.peers !== "node" && row.peers,
    ...(row.promise ? [] : row.notes.map((note) => data.tags[note]))];
  return h("th", { scope: "row" }, row.name && h("span", {}, row.name),
    !row.promise && h("span", { class: row.name ? "id quiet below" : "id" }, row.id),
    tags.filter(Boolean).map(mark));
}

function table(shown) {
  const calls = shown.every((row) => row.promise);
  const line = (row) => h("tr", {}, rowName(row),
    calls && h("td", { class: "promise" }, h("span", { class: "where" }, "Docs promise: "), row.promise),
    row.outcomes.map((outcome, column) => cell(row, outcome, column)));
  const heading = ({ short, marks }) => h("th", { scope: "col", class: "column" }, h("span", {}, short, marks.map(mark)));
  const made = h("table", { class: `rows stacked ${density}` },
    h("thead", {}, h("tr", {},
      h("th", { scope: "col" }, calls ? "Call" : "Test", data.prefix && h("span", { class: "prefix" }, data.prefix)),
      calls && h("th", { scope: "col" }, "Docs promise"),
      data.columns.map(heading))),
    h("tbody", {}, shown.map(line)));
  return h("div", { class: "scroll" }, withArrowKeys(made));
}

// A table is built when its fold first opens, which keeps a large page quick.
const unbuilt = new WeakMap();
function build(fold) {
  if (!fold.open || !unbuilt.has(fold)) return;
  fold.append(table(unbuilt.get(fold)));
  unbuilt.delete(fold);
}
function lazily(fold, shown) {
  unbuilt.set(fold, shown);
  fold.addEventListener("toggle", () => build(fold));
  build(fold);
  return fold;
}

// Counts are of one column, so that they add up to the rows, and agree with the other sections.
function family(name, shown, open) {
  const counted = shown.map((row) => row.outcomes[data.newest]);
  const counts = Object.keys(data.signs).map((outcome) => {
    const found = counted.filter((one) => one === outcome).length;
    return found && chip(outcome, `${number(found)} ${outcome}`);
  });
  const absent = counted.filter((one) => !one).length;
  const changed = shown.filter((row) => row.changed).length;
  const fold = h("details", { class: "family" }, h("summary", {},
    h("b", {}, name), " ", h("span", { class: "quiet" }, count(shown.length, nounFor(shown))), counts,
    absent && h("span", { class: "chip quiet" }, `${number(absent)} not run`),
    changed && mark(`${number(changed)} changed`)));
  fold.open = open;
  return lazily(fold, [...shown].sort((a, b) => b.changed - a.changed));
}

function describeFilter({ q, verdict, changed }) {
  const parts = [q.trim() && `the search “${q.trim()}”`, verdict && `${verdict} in any column`, changed && "changed tests only"];
  return parts.filter(Boolean).join("; ");
}

const passesFilters = (row, { verdict, changed }) => (!verdict || row.outcomes.includes(verdict)) && (!changed || row.changed);

function fillSection(folds, status, among, view) {
  const found = matcher(view.q);
  const matching = among.filter((row) => passesFilters(row, view) && found(row));
  const tests = matching.filter((row) => !row.derivedFrom || row.outcomes.some((one) => ALARMS.includes(one)));
  const shown = view.checks || !tests.length ? matching : tests;
  const groups = new Map();
  for (const row of shown) {
    if (!groups.has(row.family)) groups.set(row.family, []);
    groups.get(row.family).push(row);
  }
  const filter = describeFilter(view);
  const open = shown.length <= (filter ? 400 : 40);
  folds.replaceChildren(...[...groups].map(([name, own]) => family(name, own, open)));
  const own = (some) => some.filter((row) => !row.derivedFrom).length;
  const [derived, hidden] = [shown.length - own(shown), matching.length - shown.length];
  status.replaceChildren(filter && h("b", {}, `Filter: ${filter}. `),
    `${number(own(shown))} of ${count(own(among), nounFor(among))}.`,
    derived || hidden ? ` Controls and fixes: ${number(derived)} shown, ${number(hidden)} hidden.` : "");
  return shown.length;
}

let shownFilter;
function showRows(view) {
  const filter = JSON.stringify([view.q, view.verdict, view.changed, view.checks]);
  if (filter === shownFilter) return; // or open folds would close
  shownFilter = filter;
  if ($("search").value !== view.q) $("search").value = view.q;
  $("outcome").value = view.verdict;
  $("changed").checked = Boolean(view.changed);
  $("checks").checked = Boolean(view.checks);
  const shown = fillSection($("families"), $("shown"), rows.filter((row) => !row.promise), view);
  if (!shown && describeFilter(view)) $("families").append(h("p", { class: "notice" }, searchHelp(view)));
  if ($("calls")) fillSection($("by-call"), $("calls-shown"), rows.filter((row) => row.promise), view);
}

function focusCell({ row, column }) {
  const fold = [...document.querySelectorAll(".family")].find((one) => unbuilt.get(one)?.includes(row));
  if (fold) {
    fold.open = true;
    build(fold);
  }
  document.querySelector(`.family [data-cell="${row.at} ${column}"]`)?.focus();
}

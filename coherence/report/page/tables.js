
// With many columns a cell has room for its sign alone.
const narrow = data.columns.length > 8;
const ALARMS = ["violation", "crashed", "hung", "error"];

function cell(row, outcome, column) {
  if (!outcome) return h("td", { class: "quiet" }, narrow ? "" : "not run");
  const { natural } = tallies(row, column);
  const rate = data.columns.length < 5 && natural[0] && h("small", {}, ` ${percent(natural)} natural`);
  const title = `${outcome} in ${columnTitle(data.columns[column])}`;
  const button = { class: chipClass(outcome), title, "aria-label": title, click: () => showEvidence(row, column) };
  return h("td", {}, h("button", button, data.signs[outcome], !narrow && ` ${outcome}`, rate));
}

function table(shown) {
  const calls = shown.every((row) => row.promise);
  const line = (row) => h("tr", { class: row.twinOf ? "twin" : "" },
    h("th", { scope: "row", class: calls ? "" : "id" }, row.name,
      row.peers !== "node" && mark(row.peers),
      !calls && row.notes.map((note) => mark(data.tags[note]))),
    calls && h("td", { class: "promise" }, row.promise),
    row.outcomes.map((outcome, column) => cell(row, outcome, column)));
  return h("div", { class: "scroll" }, h("table", { class: narrow ? "rows narrow" : "rows" },
    h("thead", {}, h("tr", {},
      h("th", { scope: "col" }, calls ? "Does this call wait?" : "Variant"),
      calls && h("th", { scope: "col" }, "Docs promise"),
      data.columns.map(({ name, marks }) => h("th", { scope: "col", class: "column" }, name, marks.map(mark))))),
    h("tbody", {}, shown.map(line))));
}

// A table is built when its fold first opens, which keeps a large page quick.
const builders = new WeakMap();
function build(fold) {
  if (!fold.open || !builders.has(fold)) return;
  fold.append(table(builders.get(fold)));
  builders.delete(fold);
}
function lazily(fold, shown) {
  builders.set(fold, shown);
  fold.addEventListener("toggle", () => build(fold));
  build(fold);
  return fold;
}

function family(name, shown, open) {
  const outcomes = Object.keys(data.signs).map((outcome) => {
    const found = shown.filter((row) => row.outcomes.includes(outcome)).length;
    return found && chip(outcome, `${number(found)} ${outcome}`);
  });
  const changed = shown.filter((row) => row.changed).length;
  const fold = h("details", { class: "family" }, h("summary", {},
    h("b", {}, name), " ", h("span", { class: "quiet" }, count(shown.length, "row")), outcomes,
    changed && mark(`${number(changed)} changed`)));
  fold.open = open;
  return lazily(fold, [...shown].sort((a, b) => b.changed - a.changed));
}

function filter() {
  const terms = $("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const [outcome, changed, twins] = [$("outcome").value, $("changed").checked, $("twins").checked];
  const matching = rows.filter((row) =>
    terms.every((term) => row.text.includes(term)) &&
    (!outcome || row.outcomes.includes(outcome)) && (!changed || row.changed));
  const shown = matching.filter((row) =>
    twins || !row.twinOf || row.outcomes.some((one) => ALARMS.includes(one)));
  const families = new Map();
  for (const row of shown) {
    if (!families.has(row.family)) families.set(row.family, []);
    families.get(row.family).push(row);
  }
  const open = shown.length <= (terms.length || outcome || changed ? 400 : 40);
  $("families").replaceChildren(...[...families].map(([name, found]) => family(name, found, open)));
  const left = matching.length - shown.length;
  $("shown").textContent = `${number(shown.length)} of ${count(rows.length, "row")}` +
    (left ? `; ${count(left, "derived twin")} left out` : "") + ". A cell opens its evidence.";
}

for (const fold of document.querySelectorAll("[data-rows]")) {
  lazily(fold, fold.dataset.rows.trim().split(" ").map((at) => rows[at]));
}
$("filters").hidden = false;
$("filters").addEventListener("input", filter);
filter();

let openedToPrint = [];
addEventListener("beforeprint", () => {
  openedToPrint = [...document.querySelectorAll(".family:not([open]), .fold:not([open])")];
  for (const fold of openedToPrint) {
    fold.open = true;
    build(fold);
  }
});
addEventListener("afterprint", () => openedToPrint.forEach((fold) => (fold.open = false)));


function show() {
  const view = readAddress();
  showRows(view);
  showPlots(view);
  showEvidence(addressedCell(view));
  // A link to a section keeps the filter.
  for (const link of document.querySelectorAll("a[data-section]")) {
    link.href = addressOf({ ...view, ...NO_CELL, section: link.dataset.section });
  }
}

let shownSection;
function arrive() {
  show();
  const { section } = readAddress();
  if (section !== shownSection) $(section)?.scrollIntoView();
  shownSection = section;
}

// One search is one step of the history, however many keys it took.
let typing = false;
$("filters").addEventListener("input", ({ target }) => {
  const flag = (id) => ($(id).checked ? "1" : "");
  const filter = { q: $("search").value, verdict: $("outcome").value, changed: flag("changed"), checks: flag("checks") };
  shownSection = "matrix";
  go({ ...filter, section: "matrix" }, { replace: typing && target === $("search") });
  typing = target === $("search");
});
$("search").addEventListener("change", () => (typing = false));
$("filters").hidden = false;

$("plotted")?.addEventListener("change", ({ target }) => {
  shownSection = "sweeps";
  go({ section: "sweeps", plot: data.columns[target.selectedIndex].name });
});
$("more-plots")?.addEventListener("click", drawAllPlots);

for (const fold of document.querySelectorAll("[data-rows]")) {
  lazily(fold, fold.dataset.rows.trim().split(" ").map((at) => rows[at]));
}
for (const link of document.querySelectorAll("a[data-section]")) {
  link.addEventListener("click", () => $(link.dataset.section).scrollIntoView());
}
addEventListener("popstate", () => {
  typing = false;
  arrive();
});
arrive();

let openedToPrint = [];
addEventListener("beforeprint", () => {
  if ($("evidence").open) return; // it prints alone
  drawAllPlots();
  openedToPrint = [...document.querySelectorAll(".family:not([open]), .fold:not([open])")];
  for (const fold of openedToPrint) {
    fold.open = true;
    build(fold);
  }
});
addEventListener("afterprint", () => openedToPrint.splice(0).forEach((fold) => (fold.open = false)));


let shownSection = "";
function show() {
  const view = readAddress();
  shownSection = view.section;
  showRows(view);
  showPlots(view);
  showEvidence(view);
  // A link to a section keeps the filter.
  for (const link of document.querySelectorAll("a[data-section]")) {
    link.href = addressOf({ ...view, ...NO_CELL, section: link.dataset.section });
  }
}

function arrive() {
  const left = shownSection;
  history.replaceState(enter(history.state), "");
  show();
  if (scrollPositions.has(entry)) scrollTo(0, scrollPositions.get(entry));
  else if (shownSection !== left) scrollToSection();
}

// One search is one step of the history, however many keys it took.
let typing = false;
$("filters").addEventListener("input", ({ target }) => {
  const flag = (id) => ($(id).checked ? "1" : "");
  const filter = { q: $("search").value, verdict: $("outcome").value, changed: flag("changed"), checks: flag("checks") };
  go({ ...filter, section: "matrix" }, { replace: typing && target === $("search") });
  typing = target === $("search");
});
$("search").addEventListener("change", () => (typing = false));
$("filters").hidden = false;

$("plotted")?.addEventListener("change", ({ target }) =>
  go({ section: "sweeps", plot: data.columns[target.selectedIndex].name }));
$("more-plots")?.addEventListener("click", drawAllPlots);

for (const fold of document.querySelectorAll("[data-rows]")) {
  lazily(fold, fold.dataset.rows.trim().split(" ").map((at) => rows[at]));
}
for (const link of document.querySelectorAll("a[data-section]")) {
  link.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return; // opens in another tab or window
    event.preventDefault();
    jump({ section: link.dataset.section });
    $(link.dataset.section).querySelector("h2 a")?.focus({ preventScroll: true });
  });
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

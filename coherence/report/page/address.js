
// The address holds the whole view, as in #matrix?q=memset&verdict=exposed. Controls only change
// the address, and show() alone changes the page, so a reload and Back cannot disagree with it.
const FIELDS = ["q", "verdict", "changed", "checks", "plot", "row", "column", "program", "peers"];

function readAddress() {
  const [section, ...query] = location.hash.slice(1).split("?");
  const given = new URLSearchParams(query.join("?"));
  return { section, ...Object.fromEntries(FIELDS.map((name) => [name, given.get(name) ?? ""])) };
}

function addressOf(view) {
  const query = new URLSearchParams(FIELDS.map((name) => [name, view[name]]).filter(([, value]) => value));
  return `#${view.section}${String(query) && `?${query}`}`;
}

// The page keeps each history entry's scroll position: Chromium would go to the section's top.
history.scrollRestoration = "manual";
const scrollPositions = new Map();
let entry;
function enter(next) {
  scrollPositions.set(entry, scrollY);
  entry = next ?? Math.random();
  return entry;
}

function go(changes, { replace = false } = {}) {
  const address = addressOf({ ...readAddress(), ...changes });
  if (replace) history.replaceState(entry, "", address);
  else if (address !== location.hash) history.pushState(enter(), "", address);
  show();
}

const scrollToSection = () => ($(readAddress().section) ?? document.body).scrollIntoView();

function jump(changes) {
  go({ ...NO_CELL, ...changes });
  scrollToSection();
}

const NO_CELL = { row: "", column: "", program: "", peers: "" };
const NO_FILTER = { q: "", verdict: "", changed: "" };

// The program and the peers are named only where the id alone is not enough.
function openCell(row, column) {
  const shared = rows.some((other) => other !== row && other.id === row.id);
  const which = shared && { program: row.hash, peers: row.peers };
  go({ ...NO_CELL, row: row.id, column: data.columns[column].name, ...which });
}

function addressedCell(view) {
  const column = columnNamed(view.column);
  const row = rows.find((one) => one.id === view.row && one.outcomes[column] &&
    (!view.program || one.hash === view.program) && (!view.peers || one.peers === view.peers));
  return row && { row, column };
}

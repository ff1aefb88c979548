
const part = (title, ...body) => body.flat(Infinity).some(Boolean) && [h("h3", {}, title), body];
const sentence = (text) => text.replace(/^[a-z](?=[a-z]*[ ,:])/, (first) => first.toUpperCase()).replace(/\.?$/, ".");
const cited = (text) =>
  /^https?:\/\/\S+$/.test(text) ? h("a", { href: text, rel: "noreferrer" }, text) : text;

function trials(row, column, { delayed: held, bound, waitedIn }) {
  const { delayed, ordinary } = tallies(row, column);
  const tally = (name, [bad, all], what) =>
    all && p(`${name}: ${number(bad)} of ${number(all)} ${what} (${percent([bad, all])})`);
  return [
    tally(`With ${held} delayed`, delayed, row.promise ? "returned early" : "wrong"),
    tally("With no delay", ordinary, "wrong"),
    delayed[0] && ordinary[1] && !ordinary[0] &&
      p("It did not show without the delay, so ordinary tests will miss it. A busy machine can cause such a delay."),
    bound && p(`With no delay, it is wrong in under ${Number((100 * bound).toPrecision(2))}% of trials, with 95% confidence.`),
    waitedIn && p("The wait was in ", code(waitedIn), "."),
  ];
}

function conflict([text, ordered, rule, grade, source, all, bad]) {
  return h("li", {}, sentence(text), all && ` Wrong in ${number(bad)} of ${count(all, "delayed trial")}.`,
    rule && h("p", { class: "quiet" }, ordered ? "Safe because " : "It would be safe if ",
      rule, grade && ` (${grade})`, source && [". ", cited(source)]));
}

function related(row, column, role, id) {
  const other = rows.find((one) => one.id === id && one.peers === row.peers && one.outcomes[column]);
  if (!other) return id && p(`${role}: `, code(id), " (not in this column)");
  const link = h("button", { class: "link id", click: () => openCell(other, column) }, id);
  return p(`${role}: `, link, " ", chip(other.outcomes[column]));
}

function evidence(row, column) {
  const cell = cellOf(row, column);
  const { outcome, reason, shares, milder, known, vendorBugs, advice, conflicts, made, saw, hosts, wrong } = cell;
  const notice = (text) => h("p", { class: "notice" }, text);
  return [
    h("h2", {}, row.name || row.id),
    h("p", { class: "quiet id" }, row.id),
    p(chip(outcome), " in ", h("b", {}, columnTitle(data.columns[column]))),
    h("p", { class: "quiet" }, data.meanings[outcome]),
    reason && p(sentence(reason)),
    vendorBugs.map(([name, ...facts]) => h("div", { class: "notice vendor" }, p(h("b", {}, name)), facts.map((fact) => p(fact)))),
    known && notice(sentence(known)),
    row.notes.map((note) => notice(`Note: ${note}.`)),
    milder.length && notice(`Another run of this column found: ${milder.join(", ")}.`),
    part("What the docs promise", row.promise && p(row.promise)),
    part("Fix", advice && p(advice), related(row, column, "With the fix", row.fix)),
    part("Steps",
      row.doc && p(row.doc),
      row.setup.length && h("p", { class: "quiet id" }, row.setup.join("; ")),
      row.steps.length && h("ol", {}, row.steps.map((step) => h("li", {}, code(step))))),
    part("Trials", trials(row, column, cell)),
    part("First wrong value", wrong && [
      p(sentence(wrong[5])),
      p(`In ${wrong[2]}, on rank ${wrong[0]} (${wrong[1]}): expected `, code(wrong[3]), ", found ", code(wrong[4]))]),
    part("Ranks and hosts",
      made.length && p(`The wrong data came from ranks ${made.join(", ")}`),
      saw.length && p(`Seen by ranks ${saw.join(", ")}`, hosts.length && ` on ${hosts.join(", ")}`),
      shares.length > 1 && shares.map(([name, ranks, where]) =>
        p(`${name}: ${count(ranks, "rank")}`, where.length && ` on ${where.join(", ")}`))),
    part("Commands", commandsFor(row, column).map(command)),
    part("Steps that touch the same bytes", conflicts.length && h("ul", {}, conflicts.map(conflict))),
    part("Controls and fixes",
      related(row, column, `This is a ${roleOf(row)} of`, row.derivedFrom),
      row.controls.map((id) => related(row, column, "Its control, with a synchronization taken out", id))),
    part("Source", row.source && p(cited(row.source))),
    h("p", { class: "quiet id" }, h("br", {}), `program ${row.hash} · peers ${row.peers}`)];
}

// For a link from another report, or from an earlier version of this one.
function missingCell({ row: id, column: name }) {
  const others = rows.filter((row) => row.id === id).flatMap((row) => row.outcomes.map((outcome, column) =>
    outcome && p(h("button", { class: "link", click: () => openCell(row, column) }, columnTitle(data.columns[column])), " ", chip(outcome))));
  const caseName = id.split(/[[~]/)[0];
  const hasCase = rows.some(matcher(caseName));
  const why = !others.length ? "This report has no test with this id."
    : columnNamed(name) < 0 ? `This report has no column “${name}”.` : `This test, as the link names it, did not run in ${name}.`;
  return [
    h("h2", {}, "The linked result is not in this report"),
    h("p", { class: "quiet id" }, id),
    p(why),
    part("Its other results", others),
    p(viewButton(hasCase ? `Search for “${caseName}”` : "Show all tests", { ...NO_FILTER, q: hasCase ? caseName : "", section: "matrix" }))];
}

const dialog = $("evidence");
let [shownLink, shownCell] = ["", null];
function showEvidence(view) {
  const link = view.row && JSON.stringify([view.row, view.column, view.program, view.peers]);
  const cell = addressedCell(view);
  if (link && (link !== shownLink || !dialog.open)) {
    const close = h("button", { class: "close plain", click: () => go(NO_CELL) }, "Close");
    dialog.replaceChildren(h("div", {}, close, cell ? evidence(cell.row, cell.column) : missingCell(view)));
    if (!dialog.open) dialog.showModal();
    close.focus();
  } else if (!link && shownLink) {
    dialog.close();
    // After a reload, no cell has had the focus that the browser could give back.
    if (shownCell && !document.activeElement.closest("main")) focusCell(shownCell);
  }
  [shownLink, shownCell] = [link, cell];
}

// A drag that selects text and crosses the edge is a click on the dialog too, and must not close it.
function isOutside({ clientX: x, clientY: y }) {
  const { left, right, top, bottom } = dialog.getBoundingClientRect();
  return x < left || x > right || y < top || y > bottom;
}
let pressedOutside = false;
dialog.addEventListener("pointerdown", (event) => (pressedOutside = isOutside(event)));
dialog.addEventListener("click", (event) => event.target === dialog && pressedOutside && isOutside(event) && go(NO_CELL));
dialog.addEventListener("close", () => shownLink && !dialog.open && go(NO_CELL));

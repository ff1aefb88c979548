
function showEvidence(row, column) {
  const [outcome, , [reason, shares, milder], [advice, waitedIn, bound, conflicts = []] = [],
    [made = [], saw = [], hosts = []] = [], wrong] = unpack(data.cells[row.at][column]);
  const { gated, natural } = tallies(row, column);
  const part = (title, ...body) => body.flat(2).some(Boolean) && [h("h3", {}, title), body];
  const p = (...text) => h("p", {}, ...text);
  const code = (text) => h("code", {}, text);
  const tally = (name, [bad, all], what) =>
    all && p(`${name}: ${number(bad)} of ${number(all)} ${what} (${percent([bad, all])})`);
  const source = (text) =>
    /^https?:\/\/\S+$/.test(text) ? h("a", { href: text, rel: "noreferrer" }, text) : text;
  const twin = (role, id) => {
    const other = rows.find((one) => one.id === id && one.peers === row.peers && one.outcomes[column]);
    if (!other) return id && p(`${role}: `, code(id), " (not in this column)");
    const open = () => showEvidence(other, column);
    return p(`${role}: `, h("button", { class: "link id", click: open }, id), " ", chip(other.outcomes[column]));
  };
  const conflict = ([text, ordered, rule, grade, cited, trials, bad]) =>
    h("li", {}, text, trials && ` (${number(bad)} of ${number(trials)} gated trials wrong)`,
      rule && h("p", { class: "quiet" }, ordered ? "Ordered by: " : "Would be ordered by: ",
        rule, grade && ` (${grade})`, cited && [". ", source(cited)]));

  const dialog = $("evidence");
  dialog.replaceChildren(h("div", {},
    h("button", { class: "close", click: () => dialog.close() }, "Close"),
    h("h2", {}, row.name),
    p(chip(outcome), " in ", h("b", {}, columnTitle(data.columns[column]))),
    h("p", { class: "quiet" }, data.meanings[outcome]),
    reason && p(reason),
    row.notes.map((note) => h("p", { class: "notice" }, `Note: ${note}.`)),
    milder.length && h("p", { class: "notice" }, `Another run of this column found: ${milder.join(", ")}.`),
    part("What the docs promise", row.promise && p(row.promise)),
    part("Steps",
      row.doc && p(row.doc),
      row.setup.length && h("p", { class: "quiet id" }, row.setup.join("; ")),
      row.steps.length && h("ol", {}, row.steps.map((step) => h("li", {}, code(step))))),
    part("Trials",
      tally("Gated", gated, row.promise ? "returned early" : "wrong"),
      tally("Natural", natural, "wrong"),
      bound && p(`The natural rate is below ${Number((100 * bound).toPrecision(2))}%, with 95% confidence.`),
      waitedIn && p("The wait was in ", code(waitedIn), ".")),
    part("First wrong value", wrong && [
      p(wrong[5]),
      p(`In ${wrong[2]}, on rank ${wrong[0]} (${wrong[1]}): expected `, code(wrong[3]), ", found ", code(wrong[4]))]),
    part("Ranks and hosts",
      made.length && p(`Made by ranks ${made.join(", ")}`),
      saw.length && p(`Seen by ranks ${saw.join(", ")}`, hosts.length && ` on ${hosts.join(", ")}`),
      shares.length > 1 && shares.map(([name, ranks, where]) =>
        p(`${name}: ${count(ranks, "rank")}`, where.length && ` on ${where.join(", ")}`))),
    part("Fix", advice && p(advice), twin("With the fix", row.fix)),
    part("Conflicts", conflicts.length && h("ul", {}, conflicts.map(conflict))),
    part("Twins", twin("Derived from", row.twinOf), row.controls.map((id) => twin("Control", id))),
    part("Source", row.source && p(source(row.source))),
    h("p", { class: "quiet id" }, h("br", {}), `${row.id} · program ${row.hash} · peers ${row.peers}`)));
  if (!dialog.open) dialog.showModal();
  dialog.querySelector(".close").focus();
}

$("evidence").addEventListener("click", ({ target }) => target === $("evidence") && target.close());

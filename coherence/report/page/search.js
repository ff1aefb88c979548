
// The rules and the tables are those of `coherence list --search`, in coherence/search.py.
const spellings = Object.entries(data.search.spellings).map(([pattern, spelling]) => [new RegExp(pattern, "g"), spelling]);
const synonyms = new Map(Object.entries(data.search.synonyms));
const folded = (text) => spellings.reduce((result, rule) => result.replace(...rule), text.toLowerCase());
const wordsOf = (text) =>
  text.replace(new RegExp(data.search.issueUrl, "g"), "$1 $2").match(/[\p{L}\p{N}_]+(?:[.=][\p{L}\p{N}_]+)*/gu) ?? [];

function textOf(row) {
  const cells = row.outcomes.flatMap((outcome, column) => (outcome ? [cellOf(row, column)] : []));
  const findings = new Set(cells.flatMap(({ reason, wrong, vendorBugs }) => [reason, wrong?.[5], ...vendorBugs.flat()]));
  return [row.id, row.name, row.family, row.doc, row.source, ...row.setup, ...row.steps, ...findings].join(" ");
}

function patternOf(typed) {
  const word = folded(typed);
  const literal = (text) => text.replaceAll(".", "\\.");
  if (/^\d/.test(word)) return new RegExp(`(?<![\\d.])${literal(word)}(?!\\d)`);
  const singular = word.replace(/(?<=[a-z]{3}[^s])s$/, "");
  const others = synonyms.get(word) ?? synonyms.get(singular);
  return new RegExp(literal(singular) + (others ? `|${others}` : ""));
}

function matcher(query) {
  const patterns = wordsOf(query).map(patternOf);
  return (row) => patterns.every((pattern) => pattern.test((row.text ??= folded(textOf(row)))));
}

// The word of this report that shares most pairs of letters with a mistyped one.
let vocabulary;
function closestWord(typed) {
  if (/^\d/.test(typed)) return null; // a similar number is a different issue
  const pairsOf = (word) => new Set(` ${folded(word)} `.split("").map((letter, at, all) => letter + all[at + 1]));
  vocabulary ??= new Set(rows.flatMap((row) => textOf(row).match(/[a-z]\w+/gi) ?? []));
  const wanted = pairsOf(typed);
  let [best, bestShare] = [null, 0.6];
  for (const word of vocabulary) {
    const pairs = pairsOf(word);
    const share = (2 * [...pairs].filter((pair) => wanted.has(pair)).length) / (pairs.size + wanted.size);
    if (share > bestShare) [best, bestShare] = [word, share];
  }
  return best;
}

const viewButton = (text, changes) => h("button", { class: "link", click: () => jump(changes) }, text);

// Says why the filter shows no test, and offers a filter that shows some.
function searchHelp(view) {
  const words = wordsOf(view.q);
  const found = rows.filter(matcher(view.q));
  const search = (text, q) => viewButton(text, { ...NO_FILTER, q, section: "matrix" });
  if (found.some((row) => passesFilters(row, view))) {
    return ["Only calls match. ", viewButton("See which calls wait", { section: "calls" })];
  }
  if (found.length) return ["No test passes all the filters. ", search(words.length ? "Keep only the search" : "Show all tests", view.q)];
  const absent = words.find((word) => !rows.some(matcher(word)));
  const close = absent && closestWord(absent);
  const better = words.map((word) => (word === absent ? close : word)).filter(Boolean).join(" ");
  return [
    absent ? `No test in this report mentions “${absent}”. ` : "No test has all these words. Try fewer. ",
    better && rows.some(matcher(better)) ? search(`Search for “${better}”`, better) : search("Show all tests", ""),
    !close && h("span", { class: "below" }, "To include the tests that this run left out: ", code(commandLine("coherence", "list", "--search", words)))];
}

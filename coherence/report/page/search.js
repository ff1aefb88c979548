
// Either vendor's name finds a call, and hipErrorNotFound finds CUDA_ERROR_NOT_FOUND.
const folded = (text) => text.toLowerCase().replaceAll("_", "")
  .replace(/cuda|cu(?=blas|module)/g, "hip").replaceAll("nccl", "rccl");

function searchText(row) {
  if (!row.text) {
    const cells = row.outcomes.flatMap((outcome, column) => (outcome ? [cellOf(row, column)] : []));
    const said = new Set(cells.flatMap(({ reason, wrong }) => [reason, wrong?.[5]]));
    row.text = folded([row.id, row.name, row.family, row.doc, row.source, ...row.setup, ...row.steps, ...said].join(" "));
  }
  return row.text;
}

// Every word must occur, in any order. Issue 853 is not in the size 18530, but 5.4 is in 5.4.0.
function matcher(query) {
  const plain = query.replace(/\S*github\.com\/([\w.-]+)\/[\w.-]+\/(?:issues|pull)\/(\d+)\S*/g, "$1 $2");
  const terms = (folded(plain).match(/[\p{L}\p{N}]+(?:[.=][\p{L}\p{N}]+)*/gu) ?? []).map((term) => {
    const literal = term.replaceAll(".", "\\.");
    return new RegExp(/^\d/.test(term) ? `(?<![\\d.])${literal}(?!\\d)` : literal);
  });
  return (row) => terms.every((term) => term.test(searchText(row)));
}


const quoted = (word) => (/^[\w./:=@+-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
const commandLine = (...words) => words.flat().map(quoted).join(" ");

function commandsFor(row, column) {
  const { outcome, file } = cellOf(row, column);
  const { name, start, flags, cases, recorded, api, otherKit } = data.columns[column].files[file];
  const origin = recorded ? cases : row.origin;
  const explain = ["Explain it", commandLine("coherence", "explain", row.id, origin, "--api", api)];
  // It would be skipped again, and its API may lack the calls that an export needs.
  if (outcome === "skipped") return [explain];
  const ownFlags = recorded ? "" : ". Add the run's own flags, which its results do not record";
  const exportWith = (...options) => `${commandLine("coherence", "export", row.id, origin, options)} > repro.cpp`;
  return [
    [`Run it again, with the same modules loaded${ownFlags}`, commandLine(start, flags, origin, "-k", row.id)],
    explain,
    ["Export it as C++ for the vendor, in the folder of the results", exportWith("--results", name.replace(/^-/, "./-"))],
    otherKit && [`If the test has changed since coherence ${otherKit}, export it as it is now`, exportWith("--api", api)],
  ].filter(Boolean);
}

// A page that is served without TLS has no clipboard object, but may copy a selection.
async function copy(line, button) {
  getSelection().selectAllChildren(line);
  let done = true;
  try {
    await navigator.clipboard.writeText(line.textContent);
  } catch {
    done = document.execCommand("copy");
  }
  button.textContent = done ? "Copied" : "Selected";
}

function command([purpose, text]) {
  const line = code(text);
  const button = h("button", { class: "plain", "aria-label": `Copy: ${purpose}`, click: () => copy(line, button) }, "Copy");
  return [h("p", { class: "quiet step" }, purpose), h("div", { class: "command" }, line, button)];
}

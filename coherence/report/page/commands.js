
const quoted = (word) => (/^[\w./:=@+-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
const commandLine = (...words) => words.flat().map(quoted).join(" ");

function commandsFor(row, column) {
  const { name, start, flags, cases, recorded, api } = data.columns[column].files[cellOf(row, column).file];
  const origin = recorded ? cases : row.origin;
  const more = recorded ? "" : ". Add the run's own flags, which its results do not record";
  return [
    [`Run it again, with the same modules loaded${more}`, commandLine(start, flags, origin, "-k", row.id)],
    ["Explain it", commandLine("coherence", "explain", row.id, origin, "--api", api)],
    ["Export it as C++, for a ticket",
      `${commandLine("coherence", "export", row.id, origin, "--results", name)} > repro.cpp`],
  ];
}

// A page that is served without TLS has no clipboard object, but may copy a selection.
async function copy(code, button) {
  getSelection().selectAllChildren(code);
  let done = true;
  try {
    await navigator.clipboard.writeText(code.textContent);
  } catch {
    done = document.execCommand("copy");
  }
  button.textContent = done ? "Copied" : "Selected";
}

function command([purpose, text]) {
  const code = h("code", {}, text);
  const button = h("button", { class: "plain", "aria-label": `Copy: ${purpose}`, click: () => copy(code, button) }, "Copy");
  return [h("p", { class: "quiet step" }, purpose), h("div", { class: "command" }, code, button)];
}

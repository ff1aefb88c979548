
// Tab stops once in a table, and the arrow keys move from there.
function withArrowKeys(table) {
  let stop = table.querySelector("button");
  if (stop) stop.tabIndex = 0;
  table.addEventListener("focusin", ({ target }) => {
    stop.tabIndex = -1;
    stop = target;
    stop.tabIndex = 0;
    // Scrolling under a pressed mouse button would lose the click.
    if (target.matches(":focus-visible")) uncover(target, table);
  });
  table.addEventListener("keydown", (event) => {
    const cells = !event.altKey && !event.metaKey && cellsToward(event.key, event.target.closest("td"));
    if (!cells) return;
    event.preventDefault();
    cells.map((one) => one.querySelector("button")).find(Boolean)?.focus({ preventScroll: true });
    uncover(stop, table);
  });
  return table;
}

// The nearest first; some of them may be empty.
function cellsToward(key, from) {
  const across = [...from.parentElement.cells];
  const lines = [...from.closest("tbody").rows];
  const down = lines.map((line) => line.cells[from.cellIndex]);
  const [x, y] = [from.cellIndex, down.indexOf(from)];
  return {
    ArrowLeft: across.slice(0, x).reverse(),
    ArrowRight: across.slice(x + 1),
    ArrowUp: down.slice(0, y).reverse(),
    ArrowDown: down.slice(y + 1),
    Home: across,
    End: [...across].reverse(),
  }[key];
}

// The browser does not know that the header and the row's name stick, and lie over cells.
function uncover(button, table) {
  const name = button.closest("tr").cells[0];
  const sticks = getComputedStyle(name).position === "sticky";
  const { style } = table.parentElement;
  style.scrollPaddingTop = `${table.tHead.offsetHeight}px`;
  style.scrollPaddingLeft = `${sticks ? name.offsetWidth : 0}px`;
  button.scrollIntoView({ block: "nearest", inline: "nearest" });
}

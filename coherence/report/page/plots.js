
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const LINES = { delayed: "With a delay", ordinary: "With no delay" };
const SHARP = 0.25; // a smaller step in the rate is within what two runs differ by

// Pairs of neighbouring sizes.
const turnsOf = (points) => points.slice(1).map((after, at) => [points[at], after])
  .filter(([before, after]) => Math.abs(after.rate - before.rate) >= SHARP);

function course(kind, points) {
  if (!points.length) return null;
  const at = ({ label, tally }) => `${label} (${percent(tally)})`;
  const turns = turnsOf(points).map(([before, after]) => `between ${at(before)} and ${at(after)}`);
  const flat = points.every(({ rate }) => rate === points[0].rate) ? `${percent(points[0].tally)} at every size` : "no sharp turn";
  return h("p", { class: "step" }, `${LINES[kind]}: ${turns.length ? `turns ${turns.join(", and ")}` : flat}.`);
}

const markers = {
  delayed: (x, y, tip) => svg("rect", { class: "delayed", x: x - 4, y: y - 4, width: 8, height: 8 }, tip),
  ordinary: (x, y, tip) => svg("circle", { class: "ordinary", cx: x, cy: y, r: 2.5 }, tip),
};

function legend() {
  const entry = (kind, text) => h("span", {}, svg("svg", { viewBox: "0 0 30 10", "aria-hidden": "true" },
    svg("polyline", { class: kind, points: "0,5 30,5" }), markers[kind]?.(15, 5)), text);
  return h("p", { class: "legend" }, Object.entries(LINES).map(([kind, text]) => entry(kind, text)),
    data.columns.length > 1 && entry("other", "Other columns, no delay"));
}

function plot({ name, pattern, points }, chosen) {
  const [left, right, top, bottom] = [56, 376, 10, 140];
  const [low, high] = [points[0], points[points.length - 1]].map(([size]) => Math.log2(size));
  const x = (size) => left + ((right - left) * (Math.log2(size) - low)) / (high - low);
  const y = (rate) => bottom - (bottom - top) * rate;
  const measured = (column, kind) => points
    .map(([size, label, at]) => ({ size, label, tally: tallies(rows[at], column)[kind] }))
    .filter(({ tally }) => tally[1])
    .map((point) => ({ ...point, rate: point.tally[0] / point.tally[1] }));
  const line = (found, style) =>
    svg("polyline", { class: style, points: found.map((at) => `${x(at.size)},${y(at.rate)}`).join(" ") });
  const marker = (kind, { size, rate, label, tally }) => markers[kind](x(size), y(rate),
    svg("title", {}, `${label}: ${number(tally[0])} of ${number(tally[1])} ${kind} trials wrong`));
  const band = ([before, after]) =>
    svg("rect", { class: "turn", x: x(before.size) - 2, y: top, width: x(after.size) - x(before.size) + 4, height: bottom - top });
  const lines = Object.keys(LINES).map((kind) => [kind, measured(chosen, kind)]);

  let free = 0;
  const ticks = points.filter(([size]) => x(size) >= free && (free = x(size) + 42));
  const label = `${name}: wrong data against size in ${columnTitle(data.columns[chosen])}`;
  return h("figure", {}, h("figcaption", {}, pattern, h("span", { class: "id quiet below" }, name)),
    svg("svg", { class: "plot", viewBox: "0 0 400 178", role: "img", "aria-label": label },
      lines.map(([, found]) => turnsOf(found).map(band)),
      [0, 0.5, 1].map((rate) => [
        svg("line", { class: "grid", x1: left, x2: right, y1: y(rate), y2: y(rate) }),
        svg("text", { x: left - 8, y: y(rate) + 3, "text-anchor": "end" }, `${100 * rate}%`)]),
      ticks.map(([size, text]) => [
        svg("line", { class: "grid", x1: x(size), x2: x(size), y1: top, y2: bottom + 4 }),
        svg("text", { x: x(size), y: bottom + 17, "text-anchor": "middle" }, text.replace(/ \+.*/, "+"))]),
      svg("text", { class: "axis", x: (left + right) / 2, y: bottom + 33 }, "Size of the buffer (log scale)"),
      svg("text", { class: "axis", transform: `translate(11 ${y(0.5)}) rotate(-90)` }, "Trials with wrong data"),
      data.columns.map((_, column) => column !== chosen && line(measured(column, "ordinary"), "other")),
      lines.map(([kind, found]) => [line(found, kind), found.map((point) => marker(kind, point))])),
    legend(),
    lines.map(([kind, found]) => course(kind, found)));
}

let mostPlots = 12;
let plotted;
function drawPlots() {
  $("plots").replaceChildren(...data.sweeps.slice(0, mostPlots).map((sweep) => plot(sweep, plotted)));
  $("more-plots").hidden = mostPlots >= data.sweeps.length;
}

function drawAllPlots() {
  mostPlots = Infinity;
  if (data.sweeps.length) drawPlots();
}

function showPlots(view) {
  const column = columnNamed(view.plot) < 0 ? data.newest : columnNamed(view.plot);
  if (!data.sweeps.length || column === plotted) return;
  plotted = $("plotted").selectedIndex = column;
  drawPlots();
}

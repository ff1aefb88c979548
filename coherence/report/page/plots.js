
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const LINES = { delayed: "With a delay", ordinary: "With no delay" };
const MANY_WRONG = 10; // that so many all fall on one of two sizes is not chance

// The pairs of neighbouring sizes where the delay forces the race at one and never at the other.
// Ordinary trials are left out: their rate depends on timing, and scatters from size to size.
function thresholds(delayedPoints) {
  const forced = ({ tally: [wrong, trials] }) => wrong === trials || wrong >= MANY_WRONG;
  return delayedPoints.slice(1).map((after, at) => [delayedPoints[at], after])
    .filter((pair) => pair.some(forced) && pair.some(({ rate }) => !rate));
}

function summary(kind, points) {
  if (!points.length) return null;
  const byRate = [...points].sort((a, b) => a.rate - b.rate);
  const [least, most] = [byRate[0], byRate.at(-1)].map(({ tally }) => percent(tally));
  const range = least === most ? `${least} of trials at every size` : `${least} to ${most} of trials`;
  const changes = (kind === "delayed" ? thresholds(points) : []).map(([before, after]) =>
    ` Wrong data ${after.rate ? "begins" : "stops"} between ${before.label} and ${after.label} (shaded).`);
  return h("p", { class: "step" }, `${LINES[kind]}: wrong in ${range}.`, changes);
}

const markers = {
  delayed: (x, y, tip) => svg("rect", { class: "delayed", x: x - 4, y: y - 4, width: 8, height: 8 }, tip),
  ordinary: (x, y, tip) => svg("circle", { class: "ordinary", cx: x, cy: y, r: 2.5 }, tip),
};

function legend() {
  const item = (kind, text) => h("span", {}, svg("svg", { viewBox: "0 0 30 10", "aria-hidden": "true" },
    svg("polyline", { class: kind, points: "0,5 30,5" }), markers[kind]?.(15, 5)), text);
  return h("p", { class: "legend" }, Object.entries(LINES).map(([kind, text]) => item(kind, text)),
    data.columns.length > 1 && item("other", "Other columns, no delay"));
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
    svg("rect", { class: "threshold", x: x(before.size) - 2, y: top, width: x(after.size) - x(before.size) + 4, height: bottom - top });
  const lines = Object.keys(LINES).map((kind) => [kind, measured(chosen, kind)]);

  let free = 0;
  const ticks = points.filter(([size]) => x(size) >= free && (free = x(size) + 42));
  const label = `${name}: wrong data against size in ${columnTitle(data.columns[chosen])}`;
  return h("figure", {}, h("figcaption", {}, pattern, h("span", { class: "id quiet below" }, name)),
    svg("svg", { class: "plot", viewBox: "0 0 400 178", role: "img", "aria-label": label },
      thresholds(measured(chosen, "delayed")).map(band),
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
    lines.map(([kind, found]) => summary(kind, found)));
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


const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function plot({ name, points }, chosen) {
  const [left, right, top, bottom] = [40, 376, 10, 140];
  const [low, high] = [points[0], points[points.length - 1]].map(([size]) => Math.log2(size));
  const x = (size) => left + ((right - left) * (Math.log2(size) - low)) / (high - low);
  const y = (rate) => bottom - (bottom - top) * rate;
  const measured = (column, kind) => points
    .map(([size, label, at]) => ({ size, label, tally: tallies(rows[at], column)[kind] }))
    .filter(({ tally }) => tally[1])
    .map((point) => ({ ...point, x: x(point.size), y: y(point.tally[0] / point.tally[1]) }));
  const line = (found, style) =>
    svg("polyline", { class: style, points: found.map((at) => `${at.x},${at.y}`).join(" ") });
  const tip = (kind, { label, tally }) =>
    svg("title", {}, `${label}: ${number(tally[0])} of ${number(tally[1])} ${kind} trials wrong`);
  const [natural, gated] = ["natural", "gated"].map((kind) => measured(chosen, kind));

  let free = 0;
  const ticks = points.filter(([size]) => x(size) >= free && (free = x(size) + 42));
  const label = `${name}: wrong data against size in ${columnTitle(data.columns[chosen])}`;
  return h("figure", {}, h("figcaption", { class: "id" }, name),
    svg("svg", { viewBox: "0 0 400 162", role: "img", "aria-label": label },
      [0, 0.5, 1].map((rate) => [
        svg("line", { class: "grid", x1: left, x2: right, y1: y(rate), y2: y(rate) }),
        svg("text", { x: left - 8, y: y(rate) + 3, "text-anchor": "end" }, `${100 * rate}%`)]),
      ticks.map(([size, text]) => [
        svg("line", { class: "grid", x1: x(size), x2: x(size), y1: top, y2: bottom + 4 }),
        svg("text", { x: x(size), y: bottom + 17, "text-anchor": "middle" }, text.replace(/ \+.*/, "+"))]),
      data.columns.map((_, column) => column !== chosen && line(measured(column, "natural"), "other")),
      line(gated, "gated"),
      gated.map((at) => svg("rect", { class: "gated", x: at.x - 4, y: at.y - 4, width: 8, height: 8 }, tip("gated", at))),
      line(natural, "natural"),
      natural.map((at) => svg("circle", { class: "natural", cx: at.x, cy: at.y, r: 2.5 }, tip("natural", at)))));
}

let plotted = 12;
function drawPlots() {
  const shown = data.sweeps.slice(0, plotted);
  $("plots").replaceChildren(...shown.map((sweep) => plot(sweep, $("plotted").selectedIndex)));
  $("more-plots").hidden = plotted >= data.sweeps.length;
}
function drawAllPlots() {
  plotted = Infinity;
  drawPlots();
}

$("plotted").append(...data.columns.map((column) => h("option", {}, columnTitle(column))));
$("plotted").selectedIndex = data.columns.length - 1;
$("plotted").addEventListener("change", drawPlots);
$("more-plots").addEventListener("click", drawAllPlots);
addEventListener("beforeprint", drawAllPlots);
$("sweeps").hidden = !data.sweeps.length;
drawPlots();

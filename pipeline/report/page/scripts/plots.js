// What all plots share: their look, their caption and the button that saves them.

const INK = "#1f2933";
const GRID = "#edf0f3";
const FONT = { family: "system-ui, sans-serif", size: 12, color: INK };
const LOG_RATIO = 30; // Positive values that span more than this get a logarithmic axis.
const LOG_TICKS = { fewDecades: 0.7, someDecades: 2.5, manyDecades: 7 };
const SAVED_TITLE_PX = 40;
const MIN_SAVED_WIDTH_PX = 700;

// Plotly reads some tags in its labels.
function escaped(value) {
  return asText(value).replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/%\{/g, "%&#123;");
}

function extent(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) {
    if (Number.isFinite(value)) {
      low = Math.min(low, value);
      high = Math.max(high, value);
    }
  }
  return [low, high];
}

function scaleFor(values) {
  const [low, high] = extent(values);
  return low > 0 && high > LOG_RATIO * low ? "log" : "linear";
}

function withDirection({ name, sign }) {
  return `${name} (${sign > 0 ? "higher" : "lower"} is better)`;
}

// Left to itself, Plotly labels every digit of a short logarithmic axis, and the labels collide.
function logTicks(values) {
  const [low, high] = extent(values);
  const decades = Math.log10(high / low);
  if (decades < LOG_TICKS.fewDecades) return {};
  if (decades < LOG_TICKS.someDecades) return { dtick: "D2" }; // At 1, 2 and 5.
  return decades < LOG_TICKS.manyDecades ? { dtick: 1 } : {};
}

function axisLayout({ title, ...options }, values) {
  return {
    ...(options.type === "log" ? { tickformat: "~g", ...logTicks(values.filter((value) => value > 0)) } : {}),
    title: { text: escaped(title ?? ""), standoff: 8 },
    automargin: true,
    exponentformat: "e",
    minexponent: 5,
    minorloglabels: "complete", // Otherwise a logarithmic axis reads 2, 5, 1, 2.
    gridcolor: GRID,
    zeroline: false,
    ticklabelstandoff: 4,
    ...options,
  };
}

// Level bars, each with its `text` at its end.
function labelledBars(x, y, text) {
  const label = { text, textposition: "outside", constraintext: "none", cliponaxis: false };
  return { type: "bar", orientation: "h", x, y, width: 0.6, hoverinfo: "skip", ...label };
}

// The file has the caption as its title.
function saveAsSvg(area, title) {
  const layout = { ...area.layout, title: { text: escaped(title), font: { size: 14 } } };
  layout.margin = { ...layout.margin, t: SAVED_TITLE_PX };
  const size = { width: Math.max(area.clientWidth, MIN_SAVED_WIDTH_PX), height: area.clientHeight + SAVED_TITLE_PX };
  return Plotly.downloadImage({ data: area.data, layout }, { format: "svg", filename: area.id, ...size });
}

function setCaption(area, title) {
  const save = make("button", { className: "small", onclick: () => saveAsSvg(area, title) }, "Save SVG");
  area.parentElement.querySelector("figcaption")?.remove();
  area.before(make("figcaption", {}, make("span", {}, title), save));
}

// A plot takes the width that its row has left, so it must follow when a neighbour comes or goes.
const widths = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    if (target.clientWidth && target.layout.width !== target.clientWidth) {
      Plotly.relayout(target, { width: target.clientWidth });
    }
  }
});

// A point whose `customdata` is a campaign and a run leads to that run.
function followClick({ points }) {
  const place = points[0].customdata ?? points[0].data.meta;
  if (place) goTo(...place);
}

function plot(id, title, data, across, up, more = {}) {
  const area = byId(id);
  const isNew = !area.data;
  area.parentElement.hidden = false;
  setCaption(area, title);
  const layout = {
    width: area.clientWidth,
    height: area.clientHeight,
    font: FONT,
    margin: { l: 55, r: 15, t: 10, b: 45 },
    xaxis: axisLayout(
      across,
      data.flatMap((series) => series.x),
    ),
    yaxis: axisLayout(
      up,
      data.flatMap((series) => series.y),
    ),
    hovermode: "closest",
    showlegend: true,
    legend: { orientation: "h", yref: "container", y: 0, yanchor: "bottom", x: 0 },
    ...more,
  };
  Plotly.react(area, data, layout, { displayModeBar: false });
  if (isNew) {
    area.on("plotly_click", followClick);
    widths.observe(area);
  }
}

function hidePlot(id) {
  byId(id).parentElement.hidden = true;
}

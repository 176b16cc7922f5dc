"use strict";
const byId = (id) => document.getElementById(id);
const COLOURS = { done: "#0072b2", aborted: "#d55e00", pruned: "#56b4e9", failed: "#7b8794", infeasible: "#cc79a7", confirming: "#e69f00", front: "#332288", champion: "#009e73" };
const SYMBOLS = { done: "circle", aborted: "x", pruned: "circle-open", failed: "x", infeasible: "square-open", confirming: "cross", front: "diamond", champion: "star" };
const MAX_CURVES = 8;
// Plotly reads some tags in its labels.
const text = (value) => String(value).replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/%\{/g, "%&#123;");
const axisValue = (value) => (typeof value === "number" ? value : text(typeof value === "string" ? value : JSON.stringify(value)));

function plot(id, title, data, xaxis, yaxis, more = {}) {
  const axis = (options) => ({ automargin: true, exponentformat: "e", zeroline: false, ...options, title: { text: text(options.title) } });
  const layout = { title: { text: title, font: { size: 14 } }, xaxis: axis(xaxis), yaxis: axis(yaxis), margin: { l: 55, r: 10, t: 35, b: 45 } };
  Plotly.react(id, data, { ...layout, legend: { orientation: "h", y: -0.25 }, ...more }, { displayModeBar: false, responsive: true });
}

// The mean over a setting's seeds, where all of them have a score.
function meanCurve(campaigns, unit) {
  const spent = [...new Set(campaigns.flatMap(({ curve }) => curve[unit]))].sort((a, b) => a - b);
  const x = spent.filter((_, index) => (spent.length - 1 - index) % Math.ceil(spent.length / 200) === 0);
  const y = x.map((at) => {
    const bests = campaigns.map(({ curve }) => curve.best[curve[unit].findLastIndex((each) => each <= at)] ?? null);
    return bests.includes(null) ? null : bests.reduce((a, b) => a + b) / bests.length;
  });
  return { x, y };
}

function showComparison({ comparison, campaigns }) {
  const { groups, compute_unit: unit } = comparison;
  const keys = Object.keys(groups[0].settings);
  const name = (group) => text(keys.length === 1 ? group.label.slice(keys[0].length + 3) : group.label);
  const isChosen = (group) => group.recommended;
  const few = groups.filter((group, index) => isChosen(group) || index % Math.ceil(groups.length / MAX_CURVES) === 0);
  const curves = few.map((group) => {
    const members = campaigns.filter((campaign) => campaign.group === group.label);
    const done = members.filter((campaign) => campaign.status === "done");
    const line = { shape: "hv", width: isChosen(group) ? 4 : 2 };
    return { ...meanCurve(done.length ? done : members, unit), line, mode: "lines", name: name(group) + (done.length ? "" : " (not done)") };
  });
  const part = few.length < groups.length ? `, ${few.length} of ${groups.length} settings` : "";
  plot("curves", `Best score of a single run so far${part}`, curves, { title: unit }, { title: "score" }, { showlegend: groups.length > 1 });
  const measure = groups.some((group) => group.hypervolume) ? ["hypervolume", "Front's hypervolume"] : ["score", "Champion's score"];
  for (const [id, key, title] of [["scores", ...measure], ["costs", "compute", "Compute spent"]]) {
    const points = {
      x: groups.map(name),
      y: groups.map((group) => group[key]?.mean),
      error_y: { array: groups.map((group) => (group[key]?.high == null ? 0 : group[key].high - group[key].mean)), color: "#7b8794" },
      marker: { size: 10, color: groups.map((group) => (isChosen(group) ? COLOURS.champion : COLOURS.done)) },
      mode: "markers",
    };
    const across = { title: keys.length === 1 ? keys[0] : "setting", type: "category", nticks: 10, showticklabels: keys.length < 2 };
    plot(id, title, [points], across, { title: key === "compute" ? unit : key });
  }
}

function showTraces(campaign, kind) {
  const metric = byId("metric").value;
  const traces = Object.entries(campaign.traces[metric] ?? {}).sort(([a], [b]) => (kind[a] === "champion") - (kind[b] === "champion"));
  const lines = traces.map(([id, [x, y]]) => {
    const line = { color: COLOURS[kind[id]], width: kind[id] === "champion" ? 3 : 1 };
    return { x, y, line, name: id, mode: x.length > 1 ? "lines" : "markers", opacity: kind[id] === "champion" ? 1 : 0.5, showlegend: false };
  });
  for (const stopped of ["aborted", "pruned"]) {
    const ends = traces.filter(([id]) => kind[id] === stopped).map(([id, [x, y]]) => {
      const last = Math.max(0, x.findLastIndex((step, index) => y[index] !== null && step <= campaign.stops[id]));
      return [x[last], y[last], id];
    });
    const [x, y, ids] = [0, 1, 2].map((column) => ends.map((end) => end[column]));
    if (ends.length) lines.push({ x, y, text: ids, name: stopped, mode: "markers", marker: { symbol: SYMBOLS[stopped], size: 9, color: COLOURS[stopped] } });
  }
  const values = traces.flatMap(([, [, each]]) => each).filter((value) => value !== null);
  const [low, high] = values.reduce(([a, b], value) => [Math.min(a, value), Math.max(b, value)], [Infinity, -Infinity]);
  plot("traces", `Traces of ${traces.length} runs`, lines, { title: "step" }, { title: metric, type: low > 0 && high > 30 * low ? "log" : "linear" });
}

function showRuns(campaign) {
  const { runs } = campaign;
  const kinds = runs.id.map((id, index) => (id === campaign.champion?.id ? "champion" : runs.status[index]));
  showTraces(campaign, Object.fromEntries(runs.id.map((id, index) => [id, kinds[index]])));
  const byKind = (make) => Object.keys(COLOURS).filter((kind) => kinds.includes(kind)).map((kind) => {
    const pick = (column) => column.filter((_, index) => kinds[index] === kind);
    return { name: kind, hovertext: pick(runs.id.map((id, index) => `${id}, score ${runs.score[index] ?? "none"}`)), ...make(pick, kind) };
  });

  const [across, up] = [byId("across").value, byId("up").value];
  const floor = Math.min(...runs.score.filter((score) => score !== null));
  const column = (name) => runs.params[name]?.map(axisValue) ?? runs.score.map((score) => score ?? (isFinite(floor) ? floor : 0));
  const axis = (name) => ({ title: name in runs.params ? name : "score (runs without one at the bottom)", type: campaign.logarithmic[name] ? "log" : "-" });
  const marker = (kind) => ({ color: COLOURS[kind], symbol: SYMBOLS[kind], size: kind === "champion" ? 16 : 8 });
  const points = byKind((pick, kind) => ({ x: pick(column(across)), y: pick(column(up)), mode: "markers", marker: marker(kind) }));
  plot("space", "Where runs diverge", points, axis(across), axis(up), { showlegend: true });

  const free = [];
  const lanes = [];
  for (const index of runs.start.map((_, each) => each).sort((a, b) => runs.start[a] - runs.start[b])) {
    const lane = free.findIndex((until) => until <= runs.start[index] + 0.001);
    lanes[index] = lane < 0 ? free.length : lane;
    free[lanes[index]] = runs.start[index] + runs.seconds[index];
  }
  const bars = byKind((pick, kind) => ({ type: "bar", orientation: "h", y: pick(lanes), base: pick(runs.start), x: pick(runs.seconds), width: 0.8, marker: { color: COLOURS[kind] } }));
  plot("timeline", "Slot use", bars, { title: "seconds" }, { title: "slot", dtick: Math.ceil(free.length / 8) || 1 }, { barmode: "overlay", showlegend: true });
}

function showCampaign(campaign) {
  const { champion, runs } = campaign;
  byId("title").textContent = `${campaign.id}: ${campaign.status}`;
  byId("reason").textContent = campaign.status === "done" ? "" : campaign.reason;
  const params = Object.entries(champion?.params ?? {}).map(([name, value]) => `\n  ${name} = ${JSON.stringify(value)}`);
  byId("champion").textContent = campaign.standing + params.join("");
  byId("arrays").textContent = campaign.arrays.length ? ["Its output", ...campaign.arrays].join("\n  ") : "";
  byId("rerun").textContent = champion ? campaign.rerun : "";
  byId("shown").textContent = runs.id.length < campaign.total ? `Showing ${runs.id.length} of ${campaign.total} runs; experiments.csv has all.` : "";
  const names = Object.keys(runs.params);
  for (const [id, options] of [["metric", Object.keys(campaign.traces)], ["across", names], ["up", [...names.slice(1), "(score)", ...names.slice(0, 1)]]]) {
    byId(id).replaceChildren(...options.map((option) => new Option(option, option)));
    byId(id).onchange = () => showRuns(campaign);
  }
  const body = byId("lost").tBodies[0];
  body.replaceChildren();
  for (const [id, status, reason, log] of campaign.lost) {
    const row = body.insertRow();
    const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
    row.insertCell().append(make("a", { textContent: id, href: `campaigns/${campaign.id}/runs/${id}/output.log` }));
    row.insertCell().textContent = status;
    const details = make("details");
    details.append(make("summary", { textContent: reason }), make("pre", { textContent: log }));
    row.insertCell().append(log ? details : reason);
  }
  showRuns(campaign);
}

function activateTable(campaigns) {
  const table = byId("campaigns");
  const rows = [...table.tBodies[0].rows];
  const choose = (row) => {
    rows.forEach((each) => each.classList.toggle("chosen", each === row));
    showCampaign(campaigns[row.dataset.index]);
  };
  rows.forEach((row) => (row.onclick = () => choose(row)));
  const headings = [...table.tHead.rows[0].cells];
  headings.forEach((heading, column) => (heading.onclick = () => {
    const sign = heading.ariaSort === "descending" ? 1 : -1;
    headings.forEach((each) => (each.ariaSort = each !== heading ? null : sign > 0 ? "ascending" : "descending"));
    table.tBodies[0].append(...rows.sort((first, second) => {
      const [a, b] = [first, second].map((row) => row.cells[column].textContent);
      return (a === "-") - (b === "-") || sign * (column > 1 ? a - b : a.localeCompare(b, "en", { numeric: true }));
    }));
  }));
  table.onkeydown = (event) => event.key === "Enter" && event.target.click();
  byId("filter").oninput = ({ target }) => rows.forEach((row) => (row.hidden = !row.textContent.includes(target.value)));
  return (index) => choose(rows[Math.max(index, 0)]);
}

(async () => {
  const bytes = Uint8Array.from(atob(byId("data").textContent), (character) => character.charCodeAt(0));
  const report = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  showComparison(report);
  const best = report.comparison.groups.find((group) => group.recommended);
  activateTable(report.campaigns)(report.campaigns.findIndex((campaign) => campaign.id === best?.campaigns[0]));
  document.body.dataset.ready = "true";
})();

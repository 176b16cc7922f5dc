// Runs, and how each kind of run looks in every plot. Later kinds are drawn on top.

const KINDS = {
  done: { label: "done", colour: "#0072b2", symbol: "circle" },
  pruned: { label: "pruned", colour: "#56b4e9", symbol: "circle-open" },
  aborted: { label: "aborted", colour: "#d55e00", symbol: "x" },
  unstable: { label: "finished, but diverged", colour: "#d55e00", symbol: "diamond-open" },
  failed: { label: "failed", colour: "#7b8794", symbol: "triangle-down" },
  infeasible: { label: "infeasible", colour: "#cc79a7", symbol: "square-open" },
  confirming: { label: "confirming", colour: "#e69f00", symbol: "cross" },
  front: { label: "on the front", colour: "#332288", symbol: "diamond" },
  champion: { label: "champion", colour: "#009e73", symbol: "star", size: 16 },
};
const MARKER_PX = 8;
const RING_PX = 22;

// A campaign's runs come as columns. This makes a record of each. Only the champion's numbers are exact.
function runsOf(campaign) {
  const { id: ids, kind, score, params, objectives } = campaign.runs;
  const row = (columns, index) => Object.fromEntries(Object.entries(columns).map(([name, all]) => [name, all[index]]));
  return ids.map((id, index) => {
    const run = { id, campaign: campaign.id, kind: kind[index], score: score[index], params: row(params, index) };
    if (id === campaign.champion?.id) {
      Object.assign(run, { kind: "champion", score: campaign.champion.score, params: campaign.champion.params });
    }
    run.hasDiverged = kind[index] === "unstable";
    run.objectives = { [campaign.objectives[0].name]: run.score, ...row(objectives, index) };
    return run;
  });
}

function markerOf(kind) {
  const { colour, symbol, size = MARKER_PX } = KINDS[kind];
  return { color: colour, symbol, size };
}

function describe(run) {
  const score = run.score === null ? "" : `, score ${rounded(run.score)}`;
  return `${escaped(run.campaign)} ${run.id}<br>${KINDS[run.kind].label}${score}`;
}

// One series of points for each kind. `x` and `y` give a run's place.
function pointsByKind(runs, x, y) {
  const byKind = Object.groupBy(runs, (run) => run.kind);
  return Object.keys(KINDS)
    .filter((kind) => byKind[kind])
    .map((kind) => ({
      name: KINDS[kind].label,
      mode: "markers",
      marker: markerOf(kind),
      x: byKind[kind].map(x),
      y: byKind[kind].map(y),
      hovertext: byKind[kind].map(describe),
      customdata: byKind[kind].map((run) => [run.campaign, run.id]),
      hoverinfo: "x+y+text",
    }));
}

// Picks out the chosen run.
function ringAround(run, x, y) {
  const marker = { symbol: "circle-open", size: RING_PX, color: INK, line: { width: 2 } };
  return { name: run.id, x: [x(run)], y: [y(run)], mode: "markers", marker, hoverinfo: "skip" };
}

// A quantity has an axis and gives each run's value on it.
function parameterQuantity({ name, log, choices }) {
  const hasChoices = Boolean(choices);
  const place = (value) => (hasChoices ? escaped(rounded(value)) : value);
  const scale = log ? "log" : "linear";
  const axis = { title: name, type: hasChoices ? "category" : scale };
  return { name, axis, hasChoices, place, of: (run) => place(run.params[name]) };
}

function objectiveQuantity(objective, runs) {
  const of = (run) => run.objectives[objective.name] ?? null;
  return { name: objective.name, axis: { title: withDirection(objective), type: scaleFor(runs.map(of)) }, of };
}

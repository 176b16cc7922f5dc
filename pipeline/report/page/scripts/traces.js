// The plot of a campaign's traces, with the bounds at which its rules stop a run.

const EARLY_STOP = 0.05; // Runs that stop within this share of the longest one would pile up on a linear axis.
const BOUND_REACH = 1; // A bound is drawn if it lies within so many heights of the traces.
const OPACITY = { usual: 0.5, behindChosen: 0.3 };

function stopsPileUp(campaign) {
  const stops = Object.values(campaign.stops);
  const traces = Object.values(campaign.traces).flatMap((byRun) => Object.values(byRun));
  const [, longest] = extent(traces.map(([steps]) => steps.at(-1)));
  const [earliest] = extent(stops);
  return earliest > 0 && earliest < EARLY_STOP * longest;
}

function traceLine(run, [x, y], chosen) {
  const isChosen = run === chosen;
  const others = chosen ? OPACITY.behindChosen : OPACITY.usual;
  const color = KINDS[run.kind].colour;
  return {
    x,
    y,
    name: isChosen ? `${run.id}, ${KINDS[run.kind].label}` : run.id,
    meta: [run.campaign, run.id],
    mode: x.length > 1 ? "lines" : "markers",
    line: { color, width: isChosen ? 3 : 1 },
    marker: { color },
    opacity: isChosen ? 1 : others,
    showlegend: isChosen,
  };
}

// The last point up to the step at which the run was stopped. An audited run's trace goes on beyond it.
function stopPoint([steps, values], stop) {
  const last = Math.max(
    0,
    steps.findLastIndex((step, index) => values[index] !== null && step <= stop),
  );
  return { x: steps[last], y: values[last] };
}

function isWithinReach(value, values, scale) {
  const place = scale === "log" ? Math.log10 : (each) => each;
  const [low, high] = extent(values).map(place);
  const reach = BOUND_REACH * (high - low);
  return place(value) >= low - reach && place(value) <= high + reach;
}

function boundLine(bound, steps, isShown) {
  const name = escaped(bound.name) + (isShown ? "" : " (off the plot)");
  const y = isShown ? [bound.value, bound.value] : [null, null];
  return {
    name,
    x: extent(steps),
    y,
    mode: "lines",
    line: { color: INK, width: 1.5, dash: "dash" },
    hoverinfo: "name",
  };
}

function showTraces(campaign, runs, chosen) {
  const metric = chosenOf("metric", campaign.metrics);
  const traces = campaign.traces[metric] ?? {};
  const traced = runs.filter((run) => traces[run.id]).sort((a, b) => (a === chosen) - (b === chosen));
  byId("log-steps").closest("label").hidden = !traced.length;
  if (!traced.length) return hidePlot("traces");

  const isLogarithmic = byId("log-steps").checked;
  const steps = traced.flatMap((run) => traces[run.id][0]).filter((step) => step > 0 || !isLogarithmic);
  const values = traced.flatMap((run) => traces[run.id][1]);
  const scale = scaleFor(values);
  const lines = traced.map((run) => traceLine(run, traces[run.id], traced.includes(chosen) ? chosen : null));
  const stop = (run) => stopPoint(traces[run.id], campaign.stops[run.id]);
  const stopped = traced.filter((run) => run.id in campaign.stops && run.id in campaign.lost);
  const ends = pointsByKind(
    stopped,
    (run) => stop(run).x,
    (run) => stop(run).y,
  );
  const bounds = campaign.bounds
    .filter((bound) => bound.metric === metric && !(scale === "log" && bound.value <= 0))
    .map((bound) => boundLine(bound, steps, isWithinReach(bound.value, values, scale)));
  const part = traced.length < campaign.total ? ` of ${campaign.total}` : "";
  const across = { title: "step", type: isLogarithmic ? "log" : "linear" };
  plot("traces", `Traces of ${traced.length}${part} runs`, [...lines, ...bounds, ...ends], across, {
    title: metric,
    type: scale,
  });
}

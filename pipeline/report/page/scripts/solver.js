// The section that explains the solver: its words, which parameters matter, and an objective against each.

const MAX_BARS = 6; // For the objective, and as many for stability.
const PLOTS_AT_A_TIME = 6; // Of an objective against a parameter.
const BARS = [
  { matters: true, name: "matters", marker: { color: INK } },
  { matters: false, name: "no clear effect", marker: { color: "white", line: { color: INK, width: 1 } } },
];

function showImportance(explanation, objective) {
  const targets = [
    [objective.name, objective.importance],
    ["stability", explanation.stability_importance],
  ];
  const weights = targets.flatMap(([target, importance]) =>
    importance.weights
      .slice(0, MAX_BARS)
      .map((weight) => ({ ...weight, label: escaped(`${weight.parameter}, for ${target}`) })),
  );
  if (explanation.parameters.length < 2 || !weights.length) return hidePlot("importance");
  const bars = BARS.map(({ matters, ...look }) => {
    const own = weights.filter((weight) => weight.matters === matters);
    const [x, y] = [own.map((weight) => weight.share), own.map((weight) => weight.label)];
    return { ...labelledBars(x, y, x.map(percent)), ...look };
  });
  const across = { title: "share of variation", range: [0, 1.15], tickformat: ".0%" };
  const up = { type: "category", categoryarray: weights.map((weight) => weight.label), autorange: "reversed" };
  plot(
    "importance",
    "Which parameters matter",
    bars.filter((bar) => bar.x.length),
    across,
    up,
    { barmode: "overlay" },
  );
}

// What an unstable run gave is no result, and is left out.
function showAgainst(id, parameter, explanation, objective, champion) {
  const points = explanation.points.filter(
    (point) => point.stability !== "unstable" && point.objectives[objective.name] !== null,
  );
  if (!parameter || points.length < 2) return hidePlot(id);
  const [across, up] = [parameterQuantity(parameter), objectiveQuantity(objective, points)];
  const bins = objective.against[parameter.name];
  const medians = {
    name: "median",
    x: bins.map((bin) => across.place(bin.value)),
    y: bins.map((bin) => bin.median),
    mode: across.hasChoices ? "markers" : "lines",
    line: { color: INK, width: 1.5, dash: "dot" },
    marker: { color: INK, symbol: "line-ew-open", size: 28 },
  };
  const sound = explanation.stability.champion === "unstable" ? [] : champion;
  const data = [...pointsByStability(points, across.of, up.of), medians, ...pointsByKind(sound, across.of, up.of)];
  plot(id, `${objective.name} against ${parameter.name}`, data, across.axis, up.axis);
}

// Those with the largest weights come first.
function byWeight(parameters, importance) {
  const share = ({ name }) => importance.weights.find((weight) => weight.parameter === name)?.share ?? 0;
  return parameters.toSorted((a, b) => share(b) - share(a));
}

function showObjective(explanation, campaign, champion) {
  const objective = { ...chosenOf("objective", campaign.objectives), ...chosenOf("objective", explanation.objectives) };
  const parameters = byWeight(explanation.parameters, objective.importance);
  const batches = Object.values(Object.groupBy(parameters, (_, index) => Math.floor(index / PLOTS_AT_A_TIME)));
  offer(
    "against",
    batches.map((batch) => batch.map((parameter) => parameter.name).join(", ")),
  );
  showImportance(explanation, objective);
  for (let index = 0; index < PLOTS_AT_A_TIME; index++) {
    showAgainst(`against-${index + 1}`, chosenOf("against", batches)[index], explanation, objective, champion);
  }
}

function showExplanation(report) {
  const explanation = chosenOf("problem", report.explanations);
  const campaign = report.campaigns.find((each) => each.id === explanation.campaign);
  const champion = runsOf(campaign).filter((run) => run.kind === "champion");
  byId("explanation").replaceChildren(...explanation.text.split("\n").map((line) => make("p", {}, line)));

  const names = explanation.parameters.map((parameter) => parameter.name);
  const [first, second] = byWeight(explanation.parameters, explanation.stability_importance);
  const hasChoice = explanation.stability.unstable > 0 && second;
  offer("map-across", hasChoice ? names : [], names.indexOf(first.name));
  offer("map-up", hasChoice ? names : [], names.indexOf(second?.name));
  offer(
    "objective",
    explanation.objectives.map((objective) => objective.name),
  );
  const drawMap = () => showStability(explanation, champion, report.confidence);
  const drawObjective = () => showObjective(explanation, campaign, champion);
  byId("map-across").onchange = byId("map-up").onchange = drawMap;
  byId("objective").onchange = byId("against").onchange = drawObjective;
  drawMap();
  drawObjective();
}

function showSolver(report) {
  if (!report.explanations.length) return;
  const figures = Array.from({ length: PLOTS_AT_A_TIME }, (_, index) =>
    make("div", { id: `against-${index + 1}`, className: "plot" }),
  );
  byId("against-plots").append(...figures.map((area) => make("figure", { hidden: true }, area)));
  offer(
    "problem",
    report.explanations.map((explanation) => explanation.problem),
  );
  byId("problem").onchange = () => showExplanation(report);
  showExplanation(report);
}

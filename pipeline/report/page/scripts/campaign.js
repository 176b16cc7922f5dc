// The section on one campaign, and on the run that is chosen in it.

// Its parameters and objectives, any two of which can be plotted. With several objectives, those come first.
function quantitiesOf(campaign, runs) {
  const parameters = campaign.parameters.map(parameterQuantity);
  const objectives = campaign.objectives.map((objective) => objectiveQuantity(objective, runs));
  return objectives.length > 1 ? [...objectives, ...parameters] : [...parameters, ...objectives];
}

function showSpace(campaign, runs, chosen) {
  const quantities = quantitiesOf(campaign, runs);
  const [across, up] = [chosenOf("across", quantities), chosenOf("up", quantities)];
  const placed = runs.filter((run) => across.of(run) !== null && up.of(run) !== null);
  if (placed.length < 2 || quantities.length < 2) return hidePlot("space");
  const points = pointsByKind(placed, across.of, up.of);
  if (placed.includes(chosen)) points.push(ringAround(chosen, across.of, up.of));
  const which = placed.length < runs.length ? "runs with a result" : "runs";
  const front = campaign.front_size ? `, ${campaign.front_size} on the front` : "";
  plot("space", `${placed.length} ${which}${front}`, points, across.axis, up.axis);
}

function logLink(campaign, run) {
  return campaign.logged.includes(run.id) ? make("a", { href: logAddress(campaign.id, run.id) }, "output.log") : null;
}

function showRun(campaign, run) {
  const card = byId("run");
  card.hidden = !run;
  if (!run) return card.replaceChildren();
  const isChampion = run.kind === "champion";
  const results = Object.entries(run.objectives).filter(([, value]) => value !== null);
  const params = Object.entries(run.params);
  const [reason, log] = campaign.lost[run.id] ?? [];
  const link = logLink(campaign, run);
  const isTraced = Object.values(campaign.traces).some((byRun) => byRun[run.id]);
  const parts = [
    make("h3", {}, `Run ${run.id}: ${KINDS[run.kind].label}`),
    run.hasDiverged &&
      make("p", { className: "failed" }, "Its metrics grew as in a blow-up, so do not trust its score."),
    reason && make("p", {}, reason),
    valueList([...results, ...params]),
    isChampion &&
      campaign.arrays.length &&
      make("p", { id: "arrays", className: "note" }, `Its output: ${campaign.arrays.join("; ")}`),
    log && make("pre", {}, log),
    link && make("p", { className: "note" }, "What it printed is in ", link, "."),
    !isTraced &&
      campaign.metrics.length &&
      make(
        "p",
        { className: "note" },
        "This page has no trace of it. In Python, results.traces gives all that were recorded.",
      ),
    Object.assign(rerunBox(campaign.rerun + run.id), { id: "rerun" }),
  ];
  card.replaceChildren(...parts.filter(Boolean));
}

function lostRow(campaign, run) {
  const [reason, log] = campaign.lost[run.id];
  const why = log ? make("details", {}, make("summary", {}, reason), make("pre", {}, log)) : reason;
  const cells = [linkTo(campaign.id, run.id, run.id), KINDS[run.kind].label, logLink(campaign, run) ?? "none", why];
  return make("tr", {}, ...cells.map((cell) => make("td", {}, cell)));
}

// What stays the same whichever run is chosen.
function openCampaign(campaign, runs) {
  byId("reason").textContent = campaign.status === "done" ? "" : campaign.reason;
  byId("standing").textContent = campaign.standing;
  const part =
    runs.length < campaign.total
      ? `This page has ${runs.length} of the ${campaign.total} runs, and experiments.csv has all. `
      : "";
  byId("shown").textContent = runs.length ? `${part}Click a point or a trace to choose that run.` : "";
  const names = runs.length ? quantitiesOf(campaign, runs).map((quantity) => quantity.name) : [];
  offer("metric", campaign.metrics);
  offer("across", names, 0);
  offer("up", names, 1);
  offer(
    "run-choice",
    runs.map((run) => run.id),
  );
  byId("log-steps").checked = stopsPileUp(campaign);
  const lost = runs.filter((run) => run.id in campaign.lost);
  byId("lost").tBodies[0].replaceChildren(...lost.map((run) => lostRow(campaign, run)));
  byId("lost-runs").hidden = !lost.length;
}

let openedCampaign = null;

// Without `runId`, the champion is chosen. An address that leads nowhere says so, and shows nothing in its place.
function showCampaign(campaigns, campaignId, runId) {
  const campaign = campaigns.find((each) => each.id === campaignId);
  markRow("campaigns", campaignId);
  byId("contents").hidden = !campaign;
  byId("title").textContent = campaign ? `Campaign ${campaign.id}: ${campaign.status}` : "Unknown campaign";
  byId("unknown").textContent = campaign ? "" : `This report has no campaign "${campaignId}".`;
  if (!campaign) return;

  const runs = runsOf(campaign);
  const chosen = runs.find((run) => run.id === (runId ?? campaign.champion?.id));
  if (runId && !chosen) byId("unknown").textContent = `This page has no run "${runId}" of this campaign.`;
  if (campaign !== openedCampaign) openCampaign(campaign, runs);
  openedCampaign = campaign;
  showRun(campaign, chosen);
  markRow("lost", chosen?.id);
  byId("run-choice").selectedIndex = runs.indexOf(chosen);
  byId("run-choice").onchange = () => goTo(campaign.id, chosenOf("run-choice", runs).id);
  const draw = () => {
    showTraces(campaign, runs, chosen);
    showSpace(campaign, runs, chosen);
  };
  for (const id of ["metric", "log-steps", "across", "up"]) byId(id).onchange = draw;
  draw();
}

// The plots that compare settings. A setting has the same colour in all of them, and no kind of run has it.

const SETTING_COLOURS = ["#8c510a", "#8e44ad", "#9a9a00", "#882255", "#e7298a", "#0b4f4a"];
const OTHER_SETTINGS = "#b8c0c8";
const MAX_POINTS_PER_CURVE = 200;
const MAX_MARKED_POINTS = 12;
const MAX_SETTING_TICKS = 8;

// The mean over a setting's seeds, where all of them have a score.
function meanCurve(campaigns, unit) {
  const spent = [...new Set(campaigns.flatMap(({ curve }) => curve[unit]))].sort((a, b) => a - b);
  const stride = Math.ceil(spent.length / MAX_POINTS_PER_CURVE);
  const x = spent.filter((_, index) => (spent.length - 1 - index) % stride === 0);
  const y = x.map((at) => {
    const bests = campaigns.map(({ curve }) => curve.best[curve[unit].findLastIndex((each) => each <= at)] ?? null);
    return bests.includes(null) ? null : bests.reduce((sum, best) => sum + best) / bests.length;
  });
  return { x, y };
}

// As many settings as there are colours, evenly spaced and with a recommended one, each with its colour.
function colourSettings(groups) {
  const recommended = groups.find((group) => group.recommended);
  const others = groups.filter((group) => group !== recommended);
  const stride = Math.ceil(others.length / (SETTING_COLOURS.length - (recommended ? 1 : 0)));
  const few = groups.filter((group) => group === recommended || others.indexOf(group) % stride === 0);
  return new Map(few.map((group, index) => [group, SETTING_COLOURS[index]]));
}

// If only one key is swept, its value says enough.
function settingName(group) {
  const keys = Object.keys(group.settings);
  return escaped(keys.length === 1 ? group.label.slice(`${keys[0]} = `.length) : group.label);
}

function scoreTitle(campaigns) {
  const titles = new Set(campaigns.map((campaign) => withDirection(campaign.objectives[0])));
  return titles.size === 1 ? [...titles][0] : "score";
}

function showCurves({ comparison, campaigns }, colours) {
  const { groups, compute_unit: unit } = comparison;
  const curves = [...colours].map(([group, color]) => {
    const members = campaigns.filter((campaign) => campaign.group === group.label);
    const done = members.filter((campaign) => campaign.status === "done");
    const curve = meanCurve(done.length ? done : members, unit);
    const remark = group.recommended ? " (recommended)" : done.length ? "" : " (not done)";
    const line = { color, shape: "hv", width: group.recommended ? 4 : 2 };
    return {
      ...curve,
      line,
      mode: curve.x.length > MAX_MARKED_POINTS ? "lines" : "lines+markers",
      marker: { color },
      name: settingName(group) + remark,
    };
  });
  if (!curves.some((curve) => curve.y.filter((best) => best !== null).length > 1)) return;
  const part = colours.size < groups.length ? `, ${colours.size} of ${groups.length} settings` : "";
  const up = { title: scoreTitle(campaigns), type: scaleFor(curves.flatMap((curve) => curve.y)) };
  plot("curves", `Best run so far${part}`, curves, { title: unit.replace("_", "-") }, up, {
    showlegend: groups.length > 1,
  });
}

// Each setting's mean of `key`, with its interval.
function showMeans(id, title, key, axisTitle, groups, colours) {
  if (groups.filter((group) => group[key]).length < 2) return;
  const keys = Object.keys(groups[0].settings);
  const points = {
    x: groups.map(settingName),
    y: groups.map((group) => group[key]?.mean),
    error_y: { array: groups.map((group) => (group[key]?.high ?? NaN) - group[key]?.mean), color: OTHER_SETTINGS },
    marker: {
      size: groups.map((group) => (group.recommended ? 16 : 10)),
      color: groups.map((group) => colours.get(group) ?? OTHER_SETTINGS),
      opacity: 1,
    },
    mode: "markers",
    hoverinfo: "x+y",
  };
  const across = {
    title: keys.join(", "),
    type: "category",
    nticks: MAX_SETTING_TICKS,
    showticklabels: keys.length === 1,
  };
  plot(id, title, [points], across, { title: axisTitle }, { showlegend: false });
}

function showMerits({ comparison: { groups }, campaigns }, colours) {
  if (groups.some((group) => group.hypervolume)) {
    const axisTitle = withDirection({ name: "hypervolume", sign: 1 });
    showMeans("scores", "Front's hypervolume", "hypervolume", axisTitle, groups, colours);
  } else {
    showMeans("scores", "Champion's score", "score", scoreTitle(campaigns), groups, colours);
  }
}

function showSettings(report) {
  const { groups, decisions, compute_unit: unit } = report.comparison;
  const colours = colourSettings(groups);
  showCurves(report, colours);
  if (groups.length > decisions.length) showMerits(report, colours); // Different problems are not ranked.
  showMeans("costs", "Compute spent", "compute", unit.replace("_", "-"), groups, colours);
  byId("settings").hidden = !byId("settings").querySelector("table, p, figure:not([hidden])");
}

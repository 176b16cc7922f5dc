// The stability map: the points that were run, the edge with its uncertainty, and the champion's margin to it.

const STABILITIES = {
  unknown: { label: "says nothing", marker: { color: "#9aa5b1", symbol: "circle-open", size: 6 } },
  stable: { label: "stable", marker: { ...markerOf("done"), size: 6 } },
  unstable: { label: "unstable", marker: { ...markerOf("aborted"), size: 7 } },
};
const ZONES = { stable: "#e1eff8", doubtful: "#e9e6dc", unstable: "#fce5d6" };
const EDGE_LINE = { color: INK, width: 2 };
const LEAST_CHANCE = 0.0005; // What a chance that was rounded to 0 is drawn as.
const LANES = ["stable", "unknown", "unstable"]; // With one parameter, each kind of point has a row.

// One series for each stability.
function pointsByStability(points, x, y) {
  const groups = Object.groupBy(points, (point) => point.stability);
  return Object.entries(STABILITIES)
    .filter(([stability]) => groups[stability])
    .map(([stability, { label, marker }]) => {
      return { name: label, mode: "markers", marker, x: groups[stability].map(x), y: groups[stability].map(y) };
    });
}

// Between the cells of a map, this varies far more evenly than the chance does.
function logOdds(chance) {
  if (chance === null) return null;
  const bounded = Math.min(Math.max(chance, LEAST_CHANCE), 1 - LEAST_CHANCE);
  return Math.log(bounded / (1 - bounded));
}

// The map of two parameters with `across` as its x, or null if there is none.
function findMap(maps, across, up) {
  const straight = maps.find((map) => map.x === across && map.y === up);
  const turned = maps.find((map) => map.x === up && map.y === across);
  if (straight || !turned) return straight ?? null;
  const chance = turned.x_values.map((_, column) => turned.chance.map((row) => row[column]));
  return { held: turned.held, x_values: turned.y_values, y_values: turned.x_values, chance };
}

function doubtName(confidence) {
  return `edge's ${percent(confidence)} interval`;
}

// Where the solver is stable, where it is unstable, and between them where the edge may lie.
function zonesOf(map, across, up, confidence) {
  const limit = logOdds((1 + confidence) / 2);
  const grid = {
    x: map.x_values.map(across.place),
    y: map.y_values.map(up.place),
    z: map.chance.map((row) => row.map(logOdds)),
    hoverinfo: "skip",
    showscale: false,
  };
  const { stable, doubtful, unstable } = ZONES;
  const colorscale = [
    [0, stable],
    [0.25, stable],
    [0.25, doubtful],
    [0.75, doubtful],
    [0.75, unstable],
    [1, unstable],
  ];
  const key = {
    name: doubtName(confidence),
    x: [null],
    y: [null],
    mode: "markers",
    marker: { color: doubtful, symbol: "square", size: 14 },
  };
  // Nothing lies between two choices, so they get cells and no line.
  if (across.hasChoices || up.hasChoices) {
    return [{ ...grid, name: "zones", type: "heatmap", colorscale, zmin: -2 * limit, zmax: 2 * limit }, key];
  }
  const contours = (levels) => ({ ...grid, type: "contour", connectgaps: false, autocontour: false, contours: levels });
  return [
    { ...contours({ start: -limit, end: limit, size: limit, showlines: false }), name: "zones", colorscale },
    { ...contours({ start: 0, end: 0, size: 1, coloring: "none" }), name: "edge", line: EDGE_LINE, showlegend: true },
    key,
  ];
}

function edgesAlong(stability, name) {
  const stretch = stability.stretches.find((each) => each.parameter === name);
  return [stretch?.lower_edge, stretch?.upper_edge].filter(Boolean);
}

// A line from the anchor to each edge along this parameter. `x` and `y` place a point.
function marginsAlong(stability, name, x, y) {
  return edgesAlong(stability, name).map((edge) => {
    const ends = [{ params: stability.anchor }, { params: { ...stability.anchor, [name]: edge.value } }];
    return {
      name: `margin in ${escaped(name)}: ${Number(edge.margin.toPrecision(2))}`,
      x: ends.map(x),
      y: ends.map(y),
      mode: "lines",
      line: { color: KINDS.champion.colour, width: 3 },
    };
  });
}

// With one parameter, an edge is an upright line. An interval without an end runs to the end of the range.
function uprightEdges(stability, parameter, confidence) {
  const [bottom, top] = [-0.5, LANES.length - 0.5];
  return edgesAlong(stability, parameter.name).flatMap((edge, index) => {
    const [low, high] = [edge.low ?? parameter.low, edge.high ?? parameter.high];
    const band = {
      x: [low, high, high, low],
      y: [bottom, bottom, top, top],
      fill: "toself",
      fillcolor: ZONES.doubtful,
    };
    return [
      { ...band, name: doubtName(confidence), mode: "none", showlegend: index === 0 },
      {
        name: "edge",
        x: [edge.value, edge.value],
        y: [bottom, top],
        mode: "lines",
        line: EDGE_LINE,
        showlegend: index === 0,
      },
    ];
  });
}

function showLanes({ parameters: [parameter], points, stability }, champion, confidence) {
  const across = parameterQuantity(parameter);
  const lane = (name) => LANES.indexOf(name);
  const data = [
    ...uprightEdges(stability, parameter, confidence),
    ...pointsByStability(points, across.of, (point) => lane(point.stability)),
    ...marginsAlong(stability, parameter.name, across.of, () => lane("stable")),
    ...pointsByKind(champion, across.of, () => lane(stability.champion)),
  ];
  const up = {
    tickvals: LANES.map(lane),
    ticktext: LANES.map((name) => STABILITIES[name].label),
    range: [-0.5, LANES.length - 0.5],
  };
  plot("stability", "Where the solver is stable", data, across.axis, up);
}

function mapNote(explanation, map) {
  if (!map) {
    const hasMaps = explanation.stability.maps.length > 0;
    return hasMaps
      ? "This page has the edge only for pairs of the parameters that matter most for stability. In Python, results.stability_map gives any other."
      : "";
  }
  const held = Object.entries(map.held).map(([name, value]) => `${name} = ${asText(rounded(value))}`);
  const sentences = [];
  if (held.length) {
    sentences.push(
      `The shading is for ${held.join(", ")}. The points have other values too, so some may lie across the edge.`,
    );
  }
  if (map.chance.flat().includes(null)) {
    sentences.push("The map is blank far from every run, and where a constraint forbids the point.");
  }
  return sentences.join(" ");
}

// `champion` is a list of that run, or empty.
function showStability(explanation, champion, confidence) {
  const { parameters, points, stability } = explanation;
  byId("map-note").textContent = "";
  if (!stability.unstable || points.length < 2) return hidePlot("stability");
  if (parameters.length === 1) return showLanes(explanation, champion, confidence);

  const [across, up] = ["map-across", "map-up"].map((id) => parameterQuantity(chosenOf(id, parameters)));
  const map = findMap(stability.maps, across.name, up.name);
  const data = [
    ...(map ? zonesOf(map, across, up, confidence) : []),
    ...pointsByStability(points, across.of, up.of),
    ...[...new Set([across.name, up.name])].flatMap((name) => marginsAlong(stability, name, across.of, up.of)),
    ...pointsByKind(champion, across.of, up.of),
  ];
  byId("map-note").textContent = mapNote(explanation, map);
  plot("stability", "Where the solver is stable", data, across.axis, up.axis);
}

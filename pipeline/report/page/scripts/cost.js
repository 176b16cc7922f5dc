// Where the node-hours went, and how full each job was. Work has the colour of the runs that did it.

const WORK_COLOURS = {
  finished: KINDS.done.colour,
  stopped_early: KINDS.aborted.colour,
  pruned: KINDS.pruned.colour,
  failed: KINDS.failed.colour,
  confirming: KINDS.confirming.colour,
  control: "#b5a7e0",
  audit: "#f4a582",
  interrupted: "#3e4c59",
  idle: "#e4e7eb",
};
const TIME_UNITS = [
  ["hours", 3600],
  ["minutes", 60],
  ["seconds", 1],
];
const MIN_TIME_UNITS = 3; // A job's time is counted in the largest unit of which it has so many.
const ROOM_FOR_FIGURES = 1.45; // The axis of the bars is so much longer than the longest.

function showParts({ cost, cost_parts: parts }) {
  const hours = parts.map((part) => cost.node_hours_at_least[part.kind]);
  if (!hours.some((each) => each > 0)) return;
  const bars = labelledBars(
    hours,
    parts.map((part) => part.label),
    parts.map((part) => part.text),
  );
  bars.marker = { color: parts.map((part) => WORK_COLOURS[part.kind]) };
  const across = { title: "node-hours", range: [0, ROOM_FOR_FIGURES * Math.max(...hours)] };
  plot("parts", "Node-hours by kind of work", [bars], across, { autorange: "reversed" }, { showlegend: false });
}

function jobInWords(job) {
  const size = job.slots ? counted(job.slots, "slot") : counted(job.nodes, "node");
  const busy = job.busy === null ? "busy share unknown" : `${percent(job.busy)} busy`;
  return `${job.name}: ${size}, ${counted(job.campaigns, "campaign")}, ${busy}`;
}

// If its runs differ in size, a job has no slots, and is measured in nodes.
function showJob(job, parts) {
  const { step_s: step, shares } = job.timeline;
  const [unit, seconds] = TIME_UNITS.find(([, each]) => job.seconds >= MIN_TIME_UNITS * each) ?? TIME_UNITS.at(-1);
  const room = job.slots || job.nodes;
  const layers = parts
    .filter((part) => shares[part.kind])
    .map(({ kind, label }) => {
      const heights = [...shares[kind], shares[kind].at(-1)]; // The last step needs an end.
      return {
        name: label,
        x: heights.map((_, index) => (index * step) / seconds),
        y: heights.map((share) => share * room),
        stackgroup: "work",
        fillcolor: WORK_COLOURS[kind],
        line: { shape: "hv", width: 0 },
      };
    });
  const across = { title: `${unit} since the job began`, range: [0, job.seconds / seconds], showgrid: false };
  const up = { title: job.slots ? "slots in use" : "nodes in use", range: [0, room], showgrid: false };
  const background = job.busy === null ? "white" : WORK_COLOURS.idle;
  plot("timeline", `Use of ${jobInWords(job)}`, layers, across, up, { plot_bgcolor: background });
}

function showCost(report) {
  showParts(report);
  const jobs = report.cost.jobs.filter((job) => job.timeline && Object.keys(job.timeline.shares).length);
  offer("job", jobs.map(jobInWords));
  byId("job").onchange = () => showJob(chosenOf("job", jobs), report.cost_parts);
  if (jobs.length) showJob(jobs[0], report.cost_parts);
}

"""A sweep's fronts as tables for the terminal. They are drawn from what `summary.json` holds."""

from typing import Any

from pipeline.report.formatting import assignments
from pipeline.report.results import ColumnsAndRows

MAX_FRONTS = 3
MAX_FRONT_ROWS = 12


def fronts_shown(campaigns: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The campaigns with the largest hypervolumes."""
    with_front = [each for each in campaigns if each["front"]]
    return sorted(with_front, key=lambda each: -(each["hypervolume"] or 0))[:MAX_FRONTS]


def front_table(runs: list[dict[str, Any]]) -> ColumnsAndRows:
    """Of a long front, the extremes of each objective and runs evenly spaced between them."""
    names = list(runs[0]["objectives"])
    shown = set(range(len(runs)))
    if len(runs) > MAX_FRONT_ROWS:
        columns = [[float(run["objectives"][name]) for run in runs] for name in names]
        extremes = {column.index(end(column)) for column in columns for end in (min, max)}
        between = MAX_FRONT_ROWS - len(extremes)
        shown = extremes | {len(runs) * (step + 1) // (between + 1) for step in range(between)}
    rows = [
        [run["id"], *run["objectives"].values(), assignments(run["params"])]
        for run in map(runs.__getitem__, sorted(shown))
    ]
    return ["run", *names, "parameters"], rows


def reference_line(comparison: dict[str, Any]) -> str | None:
    """What the hypervolumes are measured against."""
    if not any(decision["reference"] for decision in comparison["decisions"]):
        return None
    if (reference := comparison["reference"]) is None:
        return "Each problem's hypervolumes have their own reference point, which summary.json gives."
    line = (
        "Hypervolume is the share that a front dominates of the box from the reference point "
        f"({assignments(reference['point'])}) to the best values ({assignments(reference['ideal'])})."
    )
    if beyond := reference["runs_beyond"]:
        line += f" Runs on a front that lie far beyond the reference point ({beyond}) add nothing."
    return line

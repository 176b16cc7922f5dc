"""Putting the page together from its template, its scripts and its data."""

import base64
import gzip
import json
from importlib import resources
from typing import Any

import jinja2

from pipeline.analysis.answer import MAX_NAMED
from pipeline.analysis.sample import Sample
from pipeline.intervals import CONFIDENCE
from pipeline.records.folder import Folder
from pipeline.report.cost import cost_lines, cost_parts, total_line
from pipeline.report.formatting import number
from pipeline.report.fronts import reference_line
from pipeline.report.page.table import campaign_table
from pipeline.report.results import comparison_table

GZIP_LEVEL = 6  # zlib's usual balance of time and size; gzip.compress would take 9.
# They share one scope, and each uses only those before it.
SCRIPTS = (
    "elements",
    "address",
    "plots",
    "runs",
    "stability",
    "solver",
    "settings",
    "cost",
    "table",
    "traces",
    "campaign",
    "main",
)


def render(folder: Folder, summary: dict[str, Any], samples: list[Sample], details: list[dict[str, Any]]) -> str:
    comparison, cost, found = summary["comparison"], summary["cost"], summary["found"]
    explanations = [each for each in summary["explanations"] if each["points"] and each["parameters"]]
    data = {
        "explanations": explanations,
        "confidence": CONFIDENCE,
        "found": [each["campaign"] for each in found],
        "comparison": comparison,
        "cost": cost,
        "cost_parts": cost_parts(cost),
        "campaigns": details,
    }
    template = jinja2.Template(_read("page.html"), autoescape=True, trim_blocks=True)
    page: str = template.render(
        name=folder.manifest.name,
        found=found[:MAX_NAMED],
        more_found=found[MAX_NAMED:],
        total=total_line(cost, sum(each["runs"] for each in found)),
        is_explained=bool(explanations),
        unexplained=len(found) - len(summary["explanations"]),
        comparison=comparison,
        groups=comparison_table(comparison),
        notes=filter(None, [reference_line(comparison), comparison["exactness"]]),
        cost=cost_lines(cost),
        samples=samples,
        table=campaign_table(samples, comparison["hypervolumes"]),
        number=number,
        data=_packed(data),
        style=_read("page.css"),
        plotly=resources.files("plotly").joinpath("package_data", "plotly.min.js").read_text(encoding="utf-8"),
        script="\n".join(_read(f"scripts/{name}.js") for name in SCRIPTS),
    )
    return page


def _read(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def _packed(data: dict[str, Any]) -> str:
    text = json.dumps(data, separators=(",", ":"), allow_nan=False)
    return base64.b64encode(gzip.compress(text.encode(), GZIP_LEVEL)).decode()

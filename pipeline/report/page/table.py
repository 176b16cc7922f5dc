"""The page's table of campaigns, with a column for each swept setting."""

from typing import Any, NamedTuple

from pipeline.analysis.sample import Sample
from pipeline.report.formatting import number
from pipeline.report.results import count_columns, counted, with_infeasible
from pipeline.study.base import shown


class Cell(NamedTuple):
    """`value` is the exact number that it is sorted and filtered by, if it is one."""

    text: str
    value: float | None


class Table(NamedTuple):
    """A row has the campaign's id and status, then its `settings` and then its `figures`."""

    settings: list[str]
    figures: list[str]
    rows: list[tuple[str, str, list[Cell]]]


def campaign_table(samples: list[Sample], hypervolumes: dict[str, float]) -> Table:
    settings = list(dict.fromkeys(key for sample in samples for key in sample.campaign.frozen.settings))
    tallies = [with_infeasible(sample.result.tally, sample.infeasible) for sample in samples]
    kinds = count_columns(tallies)
    rows = []
    for sample, tally in zip(samples, tallies, strict=True):
        campaign, result = sample.campaign, sample.result
        values = [campaign.frozen.settings.get(key) for key in settings]
        values.append(result.champion.estimate if result.champion else None)
        if hypervolumes:
            values.append(hypervolumes.get(campaign.id))
        values += [*counted(tally, kinds), result.steps, result.core_seconds]
        rows.append((campaign.id, result.status.value, [_cell(value) for value in values]))
    measures = ["score", "hypervolume"] if hypervolumes else ["score"]
    return Table(settings, [*measures, *kinds, "steps", "core-seconds"], rows)


def _cell(value: Any) -> Cell:
    if isinstance(value, bool | dict | list):
        return Cell(shown(value), None)
    return Cell(number(value), value if isinstance(value, int | float) else None)

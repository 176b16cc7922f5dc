"""What `sweep` and `campaign` both do before any job: check the study, and freeze it into the output folder."""

import contextlib
from collections.abc import Iterator

from pipeline.campaign.launch import signals_noted
from pipeline.errors import InputError
from pipeline.experiment.preflight import inspect
from pipeline.records.campaign import Campaign
from pipeline.records.folder import Folder
from pipeline.records.freeze import freeze
from pipeline.study.load import Grid


def require_fit(grid: Grid, cores_per_node: int | None) -> None:
    """Refuse a study whose experiments can never be placed."""
    for point in grid.points:
        if cores_per_node and (cores := point.study.experiment.cores) > cores_per_node:
            raise InputError(f"experiment.cores = {cores:g} can never fit: a node has {cores_per_node} usable cores")


@contextlib.contextmanager
def driving(folder: Folder, grid: Grid, sharing: int, received: list[int]) -> Iterator[list[Campaign]]:
    """Become the folder's only driver, and give the grid's campaigns, frozen and cleared for another try.

    From then on, signals are noted in `received`.
    """
    sources = inspect(grid)
    folder.create()
    with signals_noted(received), folder.driver.held(f"another driver is at work on {folder.path}"):
        campaigns = freeze(folder, grid, sources, sharing)
        for campaign in campaigns:
            campaign.reopen()
        yield campaigns

"""Running a sweep and loading its results from Python."""

import os
import signal
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.analysis.recording import Recording
from pipeline.analysis.shelf import Shelf
from pipeline.errors import InputError, PipelineError
from pipeline.memory import explaining_memory_errors
from pipeline.records.damage import some
from pipeline.records.folder import Folder
from pipeline.report import tables
from pipeline.report.gather import read_campaigns, summarise
from pipeline.study.load import load_study
from pipeline.study.site import Site, load_site


@dataclass(frozen=True, repr=False)
class Results:
    """A sweep as it stood when it was loaded. The three tables are lists of dicts, as `pandas.DataFrame` takes them."""

    folder: Folder
    summary: dict[str, Any]
    campaigns: list[dict[str, Any]]
    history: list[dict[str, Any]]
    _runs: Shelf[tables.Row]
    _with_output: dict[str, set[str]]  # By campaign, which of its champion and the runs on its front returned arrays.

    def __repr__(self) -> str:
        return f"<Results in {self.folder.path}: {self.answer}>"

    @cached_property
    def experiments(self) -> list[dict[str, Any]]:
        """It has every output of every run, so it comes into memory only when it is asked for."""
        return [{sys.intern(column): value for column, value in row.items()} for row in self._runs]

    @property
    def answer(self) -> str:
        return str(self.summary["answer"])

    @property
    def cost(self) -> dict[str, Any]:
        """The sweep's node-hours and their parts, as in `summary.json`. A figure that is not known is None."""
        return dict(self.summary["cost"])

    @explaining_memory_errors()
    def traces(
        self, campaign: str, experiments: Iterable[str] | None = None
    ) -> dict[str, dict[str, tuple[NDArray[Any], NDArray[Any]]]]:
        """By experiment and then by metric, the steps and the values. A trace that is lost is left out.

        They take 16 bytes for each point, so of a large campaign, name the `experiments` that you want.
        """
        recording = Recording(self.folder.named(campaign))
        names = list(recording.traces if experiments is None else experiments)
        runs = (*recording.history.experiments, *recording.history.confirmations.ended)
        known = {*recording.traces, *(run.id for run in runs)}
        if strangers := [name for name in names if name not in known]:
            raise InputError(f"experiments: {campaign} has no finished run {strangers[0]!r}; expected a list of ids")
        return {
            trace.experiment: {
                metric: (np.array(series.steps), np.array(series.values)) for metric, series in trace.metrics.items()
            }
            for trace in filter(None, map(recording.traces.get, names))
        }

    def front(self, campaign: str) -> list[dict[str, Any]]:
        """The rows of `experiments` that are on the campaign's front, the best in the first objective first."""
        front = self._summary_of(campaign)["front"]
        wanted = set(front)
        rows = {
            row["experiment"]: row for row in self._runs if row["campaign"] == campaign and row["experiment"] in wanted
        }
        return [rows[name] for name in front]

    def output(self, campaign: str, experiment: str | None = None) -> dict[str, NDArray[Any]]:
        """The arrays that the champion returned, if any, or those of an `experiment` on the front.

        Raises PipelineError if their file is gone.
        """
        summary = self._summary_of(campaign)
        champion = summary["champion"]["id"] if summary["champion"] else None
        kept = summary["front"] or ([champion] if champion else [])
        if experiment is not None and experiment not in kept:
            raise InputError(
                f"experiment = {experiment!r}: {campaign} keeps the arrays only of its champion and its front "
                f"({some(kept) or 'it has neither'})"
            )
        name = experiment or champion
        if name not in self._with_output[campaign]:
            return {}
        if not (path := self.folder.named(campaign).outputs.of_champion(name)).exists():
            role = "the champion" if name == champion else "on the front"
            raise PipelineError(
                f"the output of {name}, {role} of {campaign}, is missing: there is no {path}. If a later "
                f"run has overtaken it, load the results again. Otherwise `python -m pipeline rerun` makes it anew"
            )
        with np.load(path) as arrays:
            return dict(arrays)

    def _summary_of(self, campaign: str) -> Any:
        name = self.folder.named(campaign).id
        return next(each for each in self.summary["campaigns"] if each["id"] == name)


@explaining_memory_errors()
def load_results(out: str | os.PathLike[str]) -> Results:
    """Read an output folder, finished or not. Nothing is written to it."""
    folder, samples, with_output = Folder(Path(out)), [], {}
    campaigns: list[tables.Row] = []
    history: list[tables.Row] = []
    runs = Shelf[tables.Row]()
    for sample, recording in read_campaigns(folder):
        samples.append(sample)
        kept = [sample.champion, *recording.history.front] if sample.champion else []
        with_output[sample.campaign.id] = {run.id for run in kept if run.has_output}
        rows = tables.rows(sample.campaign, sample.result, recording.history, recording.outputs.of)
        campaigns += rows["campaigns"]
        history += rows["history"]
        runs.extend(rows["experiments"])
    summary = summarise(folder, samples)
    tables.add_hypervolumes(campaigns, summary)
    return Results(folder, summary, campaigns, history, runs, with_output)


def run_sweep(
    site: str | os.PathLike[str] | Site,
    study: str | os.PathLike[str] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    overrides: Sequence[str] = (),
    retry_failed: bool = False,
    amend: bool = False,
    max_node_hours: float | None = None,
    **options: Any,
) -> Results:
    """Run or resume a sweep as `python -m pipeline.sweep` does. `options` are site settings, such as `account`.

    Raises InputError if nothing could be started. A campaign that fails is in the results, with its reason.
    """
    from pipeline.sweep import workflow  # Loading results needs no Parsl.

    chosen = site if isinstance(site, Site) else load_site(os.fspath(site))
    chosen = chosen.with_options(max_node_hours=max_node_hours, **options)
    loaded = load_study(Path(study) if study else None, [overrides] if isinstance(overrides, str) else overrides)
    folder = Folder.for_study(loaded.name, out)
    signals: list[int] = []
    workflow.run_sweep(chosen, loaded, folder, signals, retry_failed=retry_failed, amend=amend)
    if signals:
        signal.raise_signal(signals[0])  # It was held back until the jobs were seen to.
    return load_results(folder.path)

"""A sweep's results, for use in Python."""

import os
import sys
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.analysis.cost import Accounts
from pipeline.analysis.explanation.explain import explainer_of
from pipeline.analysis.explanation.subject import Subject
from pipeline.analysis.recording import Recording
from pipeline.analysis.shelf import Shelf
from pipeline.analysis.subjects import subjects_of
from pipeline.api.arguments import as_path, as_texts, public
from pipeline.errors import InputError, PipelineError
from pipeline.memory import explaining_memory_errors
from pipeline.records.campaign import Campaign
from pipeline.records.damage import some
from pipeline.records.folder import Folder
from pipeline.report import notebook, tables
from pipeline.report.explanation import explanation_entry
from pipeline.report.gather import Gathered, read_campaigns, summarise
from pipeline.study.plain import wrong_type


@dataclass(frozen=True, repr=False)
class Results:
    """A sweep as it stood when it was loaded. The three tables are lists of dicts, as `pandas.DataFrame` takes them."""

    folder: Folder
    summary: dict[str, Any]
    campaigns: list[dict[str, Any]]
    history: list[dict[str, Any]]
    _gathered: Gathered
    _runs: Shelf[tables.Row]
    _with_output: dict[str, set[str]]  # By campaign, which of its champion and the runs on its front returned arrays.
    _subjects: list[Subject]

    def __repr__(self) -> str:
        return f"<Results in {self.folder.path}: {self.answer}>"

    def _repr_html_(self) -> str:
        return notebook.results_html(self._gathered, self.folder.path)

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

    @public()
    @explaining_memory_errors()
    def traces(
        self, campaign: str, experiments: Iterable[str] | None = None
    ) -> dict[str, dict[str, tuple[NDArray[Any], NDArray[Any]]]]:
        """By experiment and then by metric, the steps and the values. A trace that is lost is left out.

        They take 16 bytes for each point, so of a large campaign, name the `experiments` that you want.
        """
        recording = Recording(self._named(campaign))
        accepted = 'a list of ids, such as ["it0-e1"]'
        names = list(recording.traces) if experiments is None else as_texts("experiments", experiments, accepted)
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

    @public()
    def front(self, campaign: str) -> list[dict[str, Any]]:
        """The rows of `experiments` that are on the campaign's front, the best in the first objective first."""
        front = self._summary_of(campaign)["front"]
        wanted = set(front)
        rows = {
            row["experiment"]: row for row in self._runs if row["campaign"] == campaign and row["experiment"] in wanted
        }
        return [rows[name] for name in front]

    @public()
    def output(self, campaign: str, experiment: str | None = None) -> dict[str, NDArray[Any]]:
        """The arrays that the champion returned, if any, or those of an `experiment` on the front.

        Raises PipelineError if their file is gone.
        """
        summary = self._summary_of(campaign)
        if not isinstance(experiment, str | None):
            raise wrong_type("experiment", experiment, 'the id of a run, such as "it0-e1"')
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
        if not (path := self._named(campaign).outputs.of_champion(name)).exists():
            role = "the champion" if name == champion else "on the front"
            raise PipelineError(
                f"the output of {name}, {role} of {campaign}, is missing: there is no {path}. If a later "
                f"run has overtaken it, load the results again. Otherwise `python -m pipeline rerun` makes it anew"
            )
        with np.load(path) as arrays:
            return dict(arrays)

    @public()
    @explaining_memory_errors()
    def explanation(self, campaign: str | None = None) -> dict[str, Any]:
        """Where the solver is stable and which parameters matter, as under `explanations` in `summary.json`.

        If the sweep has several problems, name any `campaign` of the one that you want.
        """
        subject = self._subject(campaign)
        if not subject.spec.free:
            raise InputError(f"{subject.campaign} searches no parameter, so there is nothing to explain")
        known = (entry for entry in self.summary["explanations"] if entry["problem"] == subject.problem)
        return dict(next(known, None) or explanation_entry(subject))

    @public()
    @explaining_memory_errors()
    def stability_map(self, x: str, y: str | None = None, campaign: str | None = None) -> dict[str, Any] | None:
        """The chance of instability over any one or two parameters. None if the runs do not show an edge."""
        subject = self._subject(campaign)
        names = list(subject.spec.free)
        if x not in names:
            raise InputError(f"x = {x!r}: expected a parameter that is searched: {', '.join(names)}")
        others = [name for name in names if name != x]
        if y is not None and y not in others:
            raise InputError(f"y = {y!r}: expected another parameter that is searched: {', '.join([*others, 'None'])}")
        found = explainer_of(subject).map(x, y)
        return asdict(found) if found else None

    def _subject(self, campaign: str | None) -> Subject:
        if campaign is None and len(self._subjects) == 1:
            return self._subjects[0]
        name = None if campaign is None else self._named(campaign).id
        for subject in self._subjects:
            if name in subject.evidence:
                return subject
        leaders = some([subject.campaign for subject in self._subjects])
        raise InputError(f"campaign = {campaign!r}: expected a current campaign of the problem to explain: {leaders}")

    def _named(self, campaign: Any) -> Campaign:
        if not isinstance(campaign, str):
            raise wrong_type("campaign", campaign, f"the id of a campaign: {some(list(self.folder.campaigns))}")
        return self.folder.named(campaign)

    def _summary_of(self, campaign: str) -> Any:
        name = self._named(campaign).id
        return next(each for each in self.summary["campaigns"] if each["id"] == name)


@public()
@explaining_memory_errors()
def load_results(out: str | os.PathLike[str]) -> Results:
    """Read an output folder, finished or not. Nothing is written to it."""
    folder = Folder(as_path("out", out, "the path of a sweep's output folder"))
    samples, with_output, accounts = [], {}, Accounts(folder.jobs())
    campaigns: list[tables.Row] = []
    history: list[tables.Row] = []
    runs = Shelf[tables.Row]()
    for sample, recording in read_campaigns(folder, accounts):
        samples.append(sample)
        kept = [sample.champion, *recording.history.front] if sample.champion else []
        with_output[sample.campaign.id] = {run.id for run in kept if run.has_output}
        rows = tables.rows(sample.campaign, sample.result, recording.history, recording.outputs.of)
        campaigns += rows["campaigns"]
        history += rows["history"]
        runs.extend(rows["experiments"])
    summary = summarise(folder, samples, accounts)
    tables.add_hypervolumes(campaigns, summary)
    gathered = Gathered({sample.campaign.id: sample.result for sample in samples}, summary)
    subjects = subjects_of(samples, summary["comparison"]["hypervolumes"])
    return Results(folder, summary, campaigns, history, gathered, runs, with_output, subjects)

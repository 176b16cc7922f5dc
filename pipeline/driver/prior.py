"""Collecting the earlier results that `campaign.prior` names, before anything is submitted."""

import os
from collections.abc import Iterator
from pathlib import Path

from pipeline.driver.prior_table import read_table
from pipeline.errors import InputError
from pipeline.options import option
from pipeline.records import prior
from pipeline.records.experiment import Experiment
from pipeline.records.folder import Folder
from pipeline.records.front import may_be_feasible, rescored
from pipeline.study.model import CampaignSpec

MAX_RESULTS = 100_000
# What planners learn from. The rest, such as the time that a run took, is the other sweep's business.
_OUTCOME = ("score", "verdict", "steps", "metrics", "initial", "outputs")


class EarlierResults:
    """Reads each source once for all of a study's campaigns that have the same parameters."""

    def __init__(self, base: Path) -> None:
        self.warnings: list[str] = []
        self._base = base
        self._frozen: dict[str, tuple[str, bytes]] = {}
        self._contents: dict[str, bytes] = {}
        self._folders: dict[tuple[Path, str], list[Experiment]] = {}

    def frozen(self, spec: CampaignSpec) -> tuple[str, bytes]:
        """The name and the content of the file for this campaign. Raises InputError if a source is unusable."""
        key = repr((spec.campaign.prior, spec.parameters, spec.experiment.goal, spec.campaign.constraints))
        if key not in self._frozen:
            name, content = prior.encode(self.results(spec))
            self._frozen[key] = name, self._contents.setdefault(name, content)
        return self._frozen[key]

    def results(self, spec: CampaignSpec) -> list[Experiment]:
        results = []
        for entry in spec.campaign.prior:
            try:
                of_entry = self._read(_located(entry, self._base), spec)
            except InputError as error:
                raise InputError(f"campaign.prior: {entry}: {error}") from None
            except OSError as error:
                raise InputError(f"campaign.prior: cannot read {error.filename}: {error.strerror}") from None
            self.warnings += [f"campaign.prior: {entry}: {doubt}" for doubt in _doubts(of_entry, spec)]
            results += of_entry
        results = prior.numbered(results)
        if len(results) > MAX_RESULTS:
            raise InputError(f"campaign.prior has {len(results):,} results; the limit is {MAX_RESULTS:,}")
        return results

    def _read(self, path: Path, spec: CampaignSpec) -> list[Experiment]:
        if not path.exists():
            raise InputError(f"there is no {path} (paths are relative to the study file)")
        if path.is_dir():
            key = path, repr(spec.experiment.goal)
            if key not in self._folders:
                self._folders[key] = list(_runs_in(Folder(path), spec))
            results = self._folders[key]
        else:
            results = read_table(path, spec.parameters, list(spec.experiment.objectives), spec.constrained_outputs)
        if not results:
            raise InputError("it has no run that has ended")
        if spec.free and not any(run.params.keys() & spec.free.keys() for run in results):
            raise InputError(f"it has none of the parameters that the study searches: {', '.join(spec.free)}")
        return results


def require_other_folder(spec: CampaignSpec, base: Path, out: Path) -> None:
    """Raise InputError if the earlier results are the sweep's own, which change as it runs."""
    for entry in spec.campaign.prior:
        if _located(entry, base) in (out, out / "experiments.csv"):
            raise InputError(
                f"campaign.prior: {entry} is this sweep's own output. Give another {option('--out')}, or take it "
                "out of campaign.prior: a campaign that is resumed or amended learns from its own runs anyway"
            )


def _located(entry: str, base: Path) -> Path:
    return Path(os.path.realpath(base / os.path.expanduser(entry)))


def _runs_in(folder: Folder, spec: CampaignSpec) -> Iterator[Experiment]:
    now = spec.experiment.goals.get("score")
    for campaign in folder.campaigns.values():
        then = campaign.spec.experiment.goals.get("score")
        if then and now and then != now:
            raise InputError(
                f"its goal was to {then} the score, and this study's is to {now} it. "
                "If the scores mean the same, name its experiments.csv instead"
            )
        for stored in campaign.history().experiments:
            run = rescored(stored, campaign.spec, spec)
            if run is None:
                name = spec.experiment.score_name
                raise InputError(
                    f"its run {stored.id} has no value for this study's objective {name}. If one of the columns of its "
                    f"experiments.csv means the same, name that file instead, with the title {name} for the column"
                )
            yield prior.earlier_result(run.params, run.status, **{name: getattr(run, name) for name in _OUTCOME})


def _doubts(results: list[Experiment], spec: CampaignSpec) -> Iterator[str]:
    """What may be meant, but may as well be a wrong column or unit."""
    if all(run.score is None for run in results):
        yield f"none of its {len(results)} results has a score, so they only show where not to search"
    scored = [run for run in results if run.score is not None]
    if scored and (lacking := spec.needed_outputs - {name for run in scored for name in run.values}):
        yield f"none of its results has {', '.join(sorted(lacking))}, so it cannot show which of them were feasible"
    if scored and spec.output_constraints and not any(may_be_feasible(run, spec) for run in scored):
        yield "none of its results keeps the constraints on outputs, so none of them is run again"
    outside = [problem for run in results if (problem := spec.problem_with(run.params))]
    if outside:
        yield (
            f"this study could not have produced {len(outside)} of its {len(results)} results, so they are only a "
            f"rough guide. The first has {outside[0]}"
        )

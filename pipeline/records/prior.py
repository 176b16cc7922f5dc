"""Earlier results as they are frozen: one file in `inputs/`, named by its hash, for all campaigns that use them."""

import functools
import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pipeline.records.dispensable import warn_once
from pipeline.records.experiment import Experiment, Status
from pipeline.records.files import Record

PRIOR = "prior"  # The proposer of earlier results, and of the run that repeats the best of them.
PRIOR_ROUND = -1  # So their ids are no run's, and sort first.
FILES_REMEMBERED = 8


class _Stored(Record):
    results: list[Experiment]


def earlier_result(params: dict[str, Any], status: Status, **outcome: Any) -> Experiment:
    """Its `steps` are 0 if they are not known."""
    return Experiment(round=PRIOR_ROUND, index=0, params=params, proposer=PRIOR, status=status, **outcome)


def numbered(results: Iterable[Experiment]) -> list[Experiment]:
    """Each with an index of its own. The campaigns of a sweep often share runs, and those are kept once."""
    distinct: dict[str, Experiment] = {}
    for run in results:
        distinct.setdefault(repr((sorted(run.params.items()), run.status, run.score)), run)
    return [run.model_copy(update={"index": index}) for index, run in enumerate(distinct.values())]


def encode(results: list[Experiment]) -> tuple[str, bytes]:
    """The name and the content of the file."""
    content = (
        _Stored(results=[_without_implied_cause(run) for run in results])
        .model_dump_json(exclude_defaults=True)
        .encode()
    )
    return hashlib.sha256(content).hexdigest(), content


def _without_implied_cause(run: Experiment) -> Experiment:
    """So the file keeps the name that it had before verdicts had a cause, and a sweep from then can be resumed."""
    if run.verdict is None or run.cause is not run.verdict.implied_cause:
        return run
    return run.model_copy(update={"verdict": run.verdict.model_copy(update={"cause": None})})


def read(path: Path) -> list[Experiment]:
    """The results, which campaigns share and must not change. Without them, a campaign's own runs are still of use."""
    try:
        return _read_whole(path)
    except (FileNotFoundError, ValueError):
        warn_once(f"{path}, which has the results of campaign.prior, is damaged or gone. The same command restores it")
        return []


@functools.lru_cache(maxsize=FILES_REMEMBERED)
def _read_whole(path: Path) -> list[Experiment]:
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != path.name:
        raise ValueError("its content has changed")
    return _Stored.model_validate_json(content).results

"""Asking a study's planner for the next candidates."""

import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.errors import PipelineError
from pipeline.planners import gaussian
from pipeline.records.experiment import Candidate
from pipeline.records.history import History
from pipeline.study import usercode
from pipeline.study.model import PLANNERS, Study

Params = dict[str, Any]
Propose = Callable[[History, int, np.random.Generator], list[Params]]


class Planning:
    """One campaign's planner. Built-in ones depend only on the study and the history, so a resume repeats them."""

    def __init__(self, study: Study, base: Path) -> None:
        self._study = study
        self._base = base
        self._own: Any = None

    def next(self, history: History, count: int, size: int) -> list[Candidate]:
        """Up to `count` more candidates, numbered into rounds of `size`. The study's starting points come first."""
        study, name = self._study, self._study.campaign.planner
        number, index = divmod(history.planned, size)
        stream = 100 + number + 1_000_003 * study.campaign.seed
        rng = np.random.default_rng([stream, index] if index else stream)
        starts = study.starts[history.planned :][:count]
        candidates = self._numbered([(start, "start") for start in starts], history.planned, size)
        if wanted := count - len(starts):
            history = history.extended(candidates)
            proposals = (
                self._ask_own(history, wanted, rng) if name not in PLANNERS else built_in(name)(history, wanted, rng)
            )
            candidates += self._numbered([(proposal, name) for proposal in proposals], history.planned, size)
        return candidates

    def _numbered(self, proposals: list[tuple[Params, str]], first: int, size: int) -> list[Candidate]:
        return [
            Candidate(
                round=serial // size, index=serial % size, params=self._study.completed(params), proposer=proposer
            )
            for serial, (params, proposer) in enumerate(proposals, first)
        ]

    def _ask_own(self, history: History, count: int, rng: np.random.Generator) -> list[Params]:
        name = self._study.campaign.planner
        try:
            self._own = self._own or usercode.load(name, self._base)(self._study)
            proposals = [
                {key: value.item() if isinstance(value, np.generic) else value for key, value in proposal.items()}
                for proposal in self._own.propose(history, count, rng)
            ]
        except (Exception, SystemExit) as error:
            raise PipelineError(f"the planner {name} failed: {error!r}\n{traceback.format_exc(-3)}") from None
        if len(proposals) != count:
            raise PipelineError(f"the planner {name} was asked for {count} candidates and gave {len(proposals)}")
        for proposal in proposals:
            if problem := self._study.problem_with(proposal):
                raise PipelineError(f"the planner {name} proposed {problem}")
        return proposals


def built_in(name: str) -> Propose:
    if name == "gaussian":
        return gaussian.propose
    if name == "random":
        return _random
    from pipeline.planners import bayes  # It brings SciPy, which other campaigns need not wait for.

    return bayes.propose


def _random(history: History, count: int, rng: np.random.Generator) -> list[Params]:
    return [{name: free.from_unit(rng.random()) for name, free in history.study.free.items()} for _ in range(count)]

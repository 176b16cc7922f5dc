"""Planners made of other libraries' optimisers. Subclass one, and name the subclass as the study's planner."""

import itertools
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from pipeline.records.amendment import REPEAT
from pipeline.records.experiment import Candidate, Experiment
from pipeline.records.history import History
from pipeline.records.prior import PRIOR
from pipeline.rules.guesses import guesses
from pipeline.study.model import CampaignSpec
from pipeline.study.parameters import OTHER_SETTING_DISTANCE

NOT_ASKED_FOR = ("start", PRIOR, REPEAT)  # The proposers of the candidates that do not come from the optimiser.
# These optimisers know only the study's own points. A run up to this far outside is told as the nearest of them.
MAX_DISTANCE_TOLD = OTHER_SETTING_DISTANCE


class _AskTell(ABC):
    """Feeds a stateful optimiser. After a resume it is taken through the earlier rounds again, asking included."""

    def __init__(self, study: CampaignSpec) -> None:
        self.study = study
        self._asked: list[Any] = []
        self._open: list[tuple[Candidate, Any]] = []
        self._seen = 0
        self._told: list[Experiment] = []
        self._worst: float | None = None
        self._has_told_prior = False

    @abstractmethod
    def _ask(self, count: int) -> list[tuple[dict[str, Any], Any]]:
        """Parameters, each with whatever the optimiser wants back with its result."""

    @abstractmethod
    def _tell(self, run: Experiment, handle: Any, score: float) -> None:
        """`handle` is None for a run that the optimiser did not propose."""

    def _withdraw(self, handle: Any) -> None:  # noqa: B027
        """Say that a proposal will get no result, if the optimiser needs to know."""

    def propose(self, history: History, count: int, rng: np.random.Generator) -> list[dict[str, Any]]:
        for _, of_round in itertools.groupby(history.candidates[self._seen :], lambda candidate: candidate.round):
            new = list(of_round)
            missing = sum(candidate.proposer not in NOT_ASKED_FOR for candidate in new) - len(self._asked)
            if missing > 0:
                self._report(history)
                self._asked += [handle for _, handle in self._ask(missing)]
            for candidate in new:
                handle = None if candidate.proposer in NOT_ASKED_FOR else self._asked.pop(0)
                self._open.append((candidate, handle))
            self._seen += len(new)
        self._report(history)
        asked = self._ask(count)
        self._asked = [handle for _, handle in asked]
        return [params for params, _ in asked]

    def _report(self, history: History) -> None:
        """Tell of the runs that have ended. Those without a score wait until some run has one."""
        handles = {candidate.id: handle for candidate, handle in self._open}
        ended = history.finished(candidate for candidate, _ in self._open)
        if not self._has_told_prior:
            ended = [*history.prior, *ended]
        scores = [score for score in (self._worst, *(run.score for run in ended)) if score is not None]
        if scores:
            self._worst = min(scores) if self.study.experiment.sign > 0 else max(scores)
            self._told += ended
            for run, score in zip(ended, self._scores(ended, self._worst), strict=True):
                if self.study.distance(run.params) > MAX_DISTANCE_TOLD:
                    self._withdraw(handles.get(run.id))
                    continue
                nearest = run.model_copy(update={"params": self.study.nearest(run.params)})
                self._tell(nearest, handles.get(run.id), score)
            self._has_told_prior = True
            self._open = [(candidate, handle) for candidate, handle in self._open if candidate.id in history.pending]

    def _scores(self, ended: list[Experiment], worst: float) -> list[float]:
        """A lost run gets the worst score so far, and a pruned one what its curve suggests.

        These optimisers take every score as exact, so that is the poor end of the guess.
        """
        sign, scores = self.study.experiment.sign, {run.id: run.score for run in ended if run.score is not None}
        for name, guess in guesses(self.study, self._told, ended).items():
            scores[name] = sign * max(sign * guess.worse, sign * worst)
        return [scores.get(run.id, worst) for run in ended]


class OptunaPlanner(_AskTell):
    """Plans with an Optuna sampler."""

    @abstractmethod
    def sampler(self, seed: int) -> Any:
        """Make the sampler."""

    def __init__(self, study: CampaignSpec) -> None:
        import optuna
        from optuna import distributions

        super().__init__(study)
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._optuna = optuna.create_study(
            sampler=self.sampler(study.campaign.seed), direction="maximize" if study.experiment.sign > 0 else "minimize"
        )
        self._space: dict[str, Any] = {}
        for name, free in study.free.items():
            low, high = free.low or 0, free.high or 0
            if free.choices:
                self._space[name] = distributions.CategoricalDistribution(free.choices)
            elif free.integer:
                self._space[name] = distributions.IntDistribution(int(low), int(high), log=free.log)
            else:
                self._space[name] = distributions.FloatDistribution(low, high, log=free.log)

    def _ask(self, count: int) -> list[tuple[dict[str, Any], Any]]:
        trials = [self._optuna.ask(self._space) for _ in range(count)]
        return [(trial.params, trial) for trial in trials]

    def _tell(self, run: Experiment, handle: Any, score: float) -> None:
        from optuna.trial import create_trial

        params = {name: run.params[name] for name in self._space}
        if handle and handle.params == params:
            self._optuna.tell(handle, score)
            return
        self._withdraw(handle)
        self._optuna.add_trial(create_trial(params=params, distributions=self._space, value=score))

    def _withdraw(self, handle: Any) -> None:
        from optuna.trial import TrialState

        if handle:
            self._optuna.tell(handle, state=TrialState.FAIL)


class GestPlanner(_AskTell):
    """Plans with a gest-api generator, as libEnsemble and Xopt have them.

    Each variable runs from 0 to 1, so that a generator of continuous variables serves for every kind of parameter.
    """

    @abstractmethod
    def generator(self, vocs: Any, seed: int) -> Any:
        """Make the generator. The objective in `vocs` is named "score"."""

    def __init__(self, study: CampaignSpec) -> None:
        from gest_api.vocs import VOCS

        super().__init__(study)
        variables = {name: [0.0, 1.0] for name in study.free}
        vocs = VOCS(variables=variables, objectives={"score": "MAXIMIZE" if study.experiment.sign > 0 else "MINIMIZE"})
        self._generator = self.generator(vocs, study.campaign.seed)

    def _ask(self, count: int) -> list[tuple[dict[str, Any], Any]]:
        return [(self._params(point), point) for point in self._generator.suggest(count)]

    def _params(self, point: dict[str, Any]) -> dict[str, Any]:
        return {name: free.from_unit(min(max(float(point[name]), 0), 1)) for name, free in self.study.free.items()}

    def _tell(self, run: Experiment, handle: Any, score: float) -> None:
        if handle is None or self.study.completed(self._params(handle)) != run.params:
            handle = {name: free.to_unit(run.params[name]) for name, free in self.study.free.items()}
        self._generator.ingest([{**handle, "score": score}])

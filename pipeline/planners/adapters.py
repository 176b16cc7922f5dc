"""Planners made of other libraries' optimisers. Subclass one, and name the subclass as the study's planner."""

import itertools
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from pipeline.errors import InputError
from pipeline.planners.space import MOVED
from pipeline.records.amendment import REPEAT
from pipeline.records.experiment import Candidate, Experiment
from pipeline.records.history import History
from pipeline.records.prior import PRIOR
from pipeline.rules.guesses import guesses
from pipeline.study.constraints import YES_OR_NO_MARGIN, Constraint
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
        self._worst: dict[str, float] = {}  # By objective.
        self._worst_excess: dict[str, float] = {}  # By constraint.
        self._has_told_prior = False

    @abstractmethod
    def _ask(self, count: int) -> list[tuple[dict[str, Any], Any]]:
        """Parameters, each with whatever the optimiser wants back with its result."""

    @abstractmethod
    def _tell(self, run: Experiment, handle: Any, scores: dict[str, float]) -> None:
        """`handle` is None for a run that the optimiser did not propose. `scores` are by objective.

        A proposal that was moved to keep the constraints gets the run's result, and so does the point that was run.
        """

    def _excess(self, constraint: Constraint, values: Mapping[str, Any]) -> float:
        """By how much it is broken, which is at most 0 if it holds. Without a value, it is the most so far."""
        excess, worst = -constraint.margin(values), self._worst_excess.get(constraint.text, 0.0)
        if constraint.holds(values):
            return excess if math.isfinite(excess) else 0.0
        if math.isnan(excess):
            return worst or YES_OR_NO_MARGIN
        self._worst_excess[constraint.text] = max(worst, excess)
        return max(excess, sys.float_info.min)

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
        signs = self.study.experiment.objectives
        for run in ended:
            for name, score in self._own_scores(run).items():
                self._worst[name] = signs[name] * min(signs[name] * score, signs[name] * self._worst.get(name, score))
        if self._worst.keys() == signs.keys():
            self._told += ended
            for run, scores in zip(ended, self._scores(ended), strict=True):
                if self.study.distance(run.params) > MAX_DISTANCE_TOLD:
                    self._withdraw(handles.get(run.id))
                    continue
                nearest = run.model_copy(update={"params": self.study.nearest(run.params)})
                self._tell(nearest, handles.get(run.id), scores)
            self._has_told_prior = True
            self._open = [(candidate, handle) for candidate, handle in self._open if candidate.id in history.pending]

    def _own_scores(self, run: Experiment) -> dict[str, float]:
        if run.score is None:
            return {}
        first, *others = self.study.experiment.objectives
        values = run.values
        return {first: run.score} | {name: values[name] for name in others if math.isfinite(values.get(name, math.nan))}

    def _scores(self, ended: list[Experiment]) -> list[dict[str, float]]:
        """A lost run gets the worst score so far, and a pruned one what its curve suggests.

        These optimisers take every score as exact, so that is the poor end of the guess.
        """
        first, sign = self.study.experiment.score_name, self.study.experiment.sign
        scores = {run.id: self._worst | self._own_scores(run) for run in ended}
        for name, guess in guesses(self.study, self._told, ended).items():
            scores[name][first] = sign * max(sign * guess.worse, sign * self._worst[first])
        return [scores[run.id] for run in ended]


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
        if study.campaign.constraints and not hasattr(optuna.Trial, "set_constraint"):
            raise InputError(f"campaign.constraints needs Trial.set_constraint; upgrade Optuna {optuna.__version__}")
        directions = list(study.experiment.goals.values())
        self._optuna = optuna.create_study(sampler=self.sampler(study.campaign.seed), directions=directions)
        self._space: dict[str, Any] = {}
        for name, free in study.free.items():
            low, high = free.low or 0, free.nearest(free.high or 0)
            if free.choices:
                self._space[name] = distributions.CategoricalDistribution(free.choices)
            elif free.integer:
                self._space[name] = distributions.IntDistribution(
                    int(low), int(high), log=free.log, step=int(free.step or 1)
                )
            else:
                self._space[name] = distributions.FloatDistribution(low, high, log=free.log, step=free.step)

    def _ask(self, count: int) -> list[tuple[dict[str, Any], Any]]:
        trials = [self._optuna.ask(self._space) for _ in range(count)]
        return [(trial.params, trial) for trial in trials]

    def _tell(self, run: Experiment, handle: Any, scores: dict[str, float]) -> None:
        from optuna.trial import create_trial

        values = [scores[name] for name in self.study.experiment.objectives]
        proposed = self.study.completed(handle.params) if handle else {}
        if proposed == run.params or (handle and run.rationale == MOVED):
            for text, excess in self._excesses(run, proposed).items():
                handle.set_constraint(text, excess)
            self._optuna.tell(handle, values)
        else:
            self._withdraw(handle)
        if proposed != run.params:
            params = {name: run.params[name] for name in self._space}
            excesses = self._excesses(run, run.params)
            constraints: dict[str, Any] = {"constraints": excesses} if excesses else {}
            self._optuna.add_trial(create_trial(params=params, distributions=self._space, values=values, **constraints))

    def _excesses(self, run: Experiment, params: dict[str, Any]) -> dict[str, float]:
        constraints = (*self.study.parameter_constraints, *self.study.output_constraints)
        return {each.text: self._excess(each, _final_values(run) | params) for each in constraints}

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
        """Make the generator. A single objective in `vocs` is named "score", and several have their own names."""

    def __init__(self, study: CampaignSpec) -> None:
        from gest_api.vocs import VOCS

        super().__init__(study)
        variables = {name: [0.0, 1.0] for name in study.free}
        goals = study.experiment.goals
        self._names = {name: name if study.experiment.has_front else "score" for name in goals}
        objectives = {self._names[name]: goal.upper() for name, goal in goals.items()}
        self._constraints = {f"constraint_{index}": each for index, each in enumerate(study.output_constraints)}
        limits = {name: ["LESS_THAN", 0.0] for name in self._constraints}
        vocs = VOCS(variables=variables, objectives=objectives, constraints=limits)
        self._generator = self.generator(vocs, study.campaign.seed)

    def _ask(self, count: int) -> list[tuple[dict[str, Any], Any]]:
        return [(self._params(point), point) for point in self._generator.suggest(count)]

    def _params(self, point: dict[str, Any]) -> dict[str, Any]:
        return {name: free.from_unit(min(max(float(point[name]), 0), 1)) for name, free in self.study.free.items()}

    def _tell(self, run: Experiment, handle: Any, scores: dict[str, float]) -> None:
        values = _final_values(run) | run.params
        result = {self._names[name]: score for name, score in scores.items()}
        result |= {name: self._excess(constraint, values) for name, constraint in self._constraints.items()}
        is_as_proposed = handle is not None and self.study.completed(self._params(handle)) == run.params
        if is_as_proposed or (handle is not None and run.rationale == MOVED):
            self._generator.ingest([handle | result])
        if not is_as_proposed:
            point = {name: free.to_unit(run.params[name]) for name, free in self.study.free.items()}
            self._generator.ingest([point | result])


def _final_values(run: Experiment) -> dict[str, float]:
    """The last values of a run that was lost say nothing of how it would have ended."""
    return {} if run.score is None else run.values

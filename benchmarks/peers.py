"""Other libraries' searches on the benchmark's problems, driven through their own ask-and-tell interfaces."""

import datetime
import itertools
import logging
import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Container
from typing import Any

import numpy as np

from benchmarks.problems import PROBLEMS, STEPS, THRESHOLD

FIRST_RUNG = 10
REDUCTION = 3
RUNGS = (10, 30, 90)  # Successive halving decides nothing at other steps, so it is spared their reports.


class Peer(ABC):
    """A round's runs advance side by side, and each is stopped at the step where it diverges or is pruned."""

    reports_at: Container[int] = ()

    def __init__(self, name: str) -> None:
        self.problem = PROBLEMS[name]
        self.steps, self.best = 0, math.inf

    @abstractmethod
    def ask(self) -> tuple[Any, dict[str, Any]]:
        """A trial and its parameters."""

    @abstractmethod
    def prunes(self, trial: Any, step: int, size: float) -> bool: ...

    @abstractmethod
    def diverged(self, trial: Any, step: int) -> None: ...

    @abstractmethod
    def finished(self, trial: Any, score: float, size: float) -> None: ...

    def play_round(self, size: int) -> None:
        trials, points = zip(*(self.ask() for _ in range(size)), strict=True)
        traces, scores = self.problem.solve(points)
        live = dict(enumerate(trials))
        for step, sizes in enumerate(traces.T.tolist(), 1):
            self.steps += len(live)
            for index, trial in list(live.items()):
                if not sizes[index] <= THRESHOLD:
                    self.diverged(live.pop(index), step)
                elif step in self.reports_at and self.prunes(trial, step, sizes[index]):
                    del live[index]
        for index, trial in live.items():
            self.finished(trial, float(scores[index]), float(traces[index, -1]))
            self.best = min(self.best, scores[index])


class Optuna(Peer):
    """TPE is told that a diverged run was pruned, and so ranks it by how long it lasted.

    The GP sampler would ignore such a run, so it is given the worst score so far.
    """

    def __init__(self, name: str, seed: int, sampler: str = "tpe", pruner: str = "none") -> None:
        import optuna
        from optuna import pruners, samplers

        super().__init__(name)
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        chosen, self.reports_at = {
            "none": (pruners.NopPruner(), ()),
            "median": (pruners.MedianPruner(n_warmup_steps=FIRST_RUNG), range(FIRST_RUNG, STEPS, 5)),
            "halving": (pruners.SuccessiveHalvingPruner(FIRST_RUNG, REDUCTION), RUNGS),
            "hyperband": (pruners.HyperbandPruner(FIRST_RUNG, STEPS, REDUCTION), RUNGS),
        }[pruner]
        self._study = optuna.create_study(
            study_name=f"seed {seed}",  # Hyperband draws its brackets from the name.
            sampler=samplers.GPSampler(seed=seed)
            if sampler == "gp"
            else samplers.TPESampler(seed=seed, constant_liar=True),
            pruner=chosen,
        )
        self._pruned = optuna.trial.TrialState.PRUNED
        self._space = {key: self.distribution(**bounds) for key, bounds in self.problem.space.items()}
        self._scores_lost_runs = sampler == "gp"
        self._lost: list[Any] = []  # They wait for a worst score.
        self._worst = -math.inf

    @staticmethod
    def distribution(choices: list[str] | None = None, integer: bool = False, **bounds: Any) -> Any:
        from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

        if choices:
            return CategoricalDistribution(choices)
        return (IntDistribution if integer else FloatDistribution)(**bounds)

    def ask(self) -> tuple[Any, dict[str, Any]]:
        while self._lost and math.isfinite(self._worst):
            self._study.tell(self._lost.pop(), self._worst)
        trial = self._study.ask(self._space)
        return trial, trial.params

    def prunes(self, trial: Any, step: int, size: float) -> bool:
        trial.report(size, step)
        if stops := trial.should_prune():
            self._study.tell(trial, state=self._pruned)
        return stops

    def diverged(self, trial: Any, step: int) -> None:
        if self._scores_lost_runs:
            self._lost.append(trial)
        else:
            trial.report(THRESHOLD, step)
            self._study.tell(trial, state=self._pruned)

    def finished(self, trial: Any, score: float, size: float) -> None:
        self._study.tell(trial, score)
        self._worst = max(self._worst, score)


class SyneTune(Peer):
    """Its schedulers follow one metric, with no separate score, and model each trial's last value.

    The metric's logarithm keeps the models in range, and a diverged run reports the threshold.
    """

    reports_at = RUNGS

    def __init__(self, name: str, seed: int, scheduler: str) -> None:
        from syne_tune.optimizer import baselines

        super().__init__(name)
        logging.getLogger("syne_tune").setLevel(logging.ERROR)
        warnings.simplefilter("ignore", FutureWarning)
        np.random.seed(seed)  # Some of its draws use the global generator.
        space = {key: self._domain(**bounds) for key, bounds in self.problem.space.items()}
        self._scheduler = getattr(baselines, scheduler)(
            space, "size", "step", STEPS, random_seed=seed, grace_period=FIRST_RUNG, reduction_factor=REDUCTION
        )
        self._numbers = itertools.count()

    @staticmethod
    def _domain(choices: list[str] | None = None, integer: bool = False, log: bool = False, **bounds: float) -> Any:
        from syne_tune.config_space import choice, loguniform, randint, uniform

        if choices:
            return choice(choices)
        return (randint if integer else loguniform if log else uniform)(bounds["low"], bounds["high"])

    def ask(self) -> tuple[Any, dict[str, Any]]:
        from syne_tune.backend.trial_status import Trial

        trial = Trial(next(self._numbers), self._scheduler.suggest().config, datetime.datetime.now())
        self._scheduler.on_trial_add(trial)
        return trial, trial.config

    @staticmethod
    def _result(step: int, size: float) -> dict[str, float]:
        return {"step": step, "size": math.log10(max(size, 1e-300))}

    def prunes(self, trial: Any, step: int, size: float) -> bool:
        return self._scheduler.on_trial_result(trial, self._result(step, size)) == "STOP"

    def diverged(self, trial: Any, step: int) -> None:
        self._scheduler.on_trial_complete(trial, self._result(step, THRESHOLD))

    def finished(self, trial: Any, score: float, size: float) -> None:
        self._scheduler.on_trial_complete(trial, self._result(STEPS, size))


# The quick ones come first, so that slow ones can be dropped once they are beaten.
PEERS: dict[str, Callable[[str, int], Peer]] = {
    "tpe": Optuna,
    "tpe+hyperband": lambda name, seed: Optuna(name, seed, pruner="hyperband"),
    "tpe+median": lambda name, seed: Optuna(name, seed, pruner="median"),
    "tpe+halving": lambda name, seed: Optuna(name, seed, pruner="halving"),
    "gp": lambda name, seed: Optuna(name, seed, sampler="gp"),
    "bohb": lambda name, seed: SyneTune(name, seed, "BOHB"),
    "asha+cqr": lambda name, seed: SyneTune(name, seed, "ASHACQR"),
}

"""Optuna's samplers with their defaults, told that an aborted run scored as the worst so far."""

import warnings

import optuna

from pipeline.planners import OptunaPlanner

warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)


class Tpe(OptunaPlanner):
    def sampler(self, seed: int) -> optuna.samplers.BaseSampler:
        return optuna.samplers.TPESampler(seed=seed)


class Gp(OptunaPlanner):
    def sampler(self, seed: int) -> optuna.samplers.BaseSampler:
        return optuna.samplers.GPSampler(seed=seed)

"""Users' own planners."""

import numpy as np
import optuna
from gest_api.generator import Generator

from pipeline.planners import GestPlanner, OptunaPlanner


class Halves:
    def __init__(self, study):
        self.study = study

    def propose(self, history, count, rng):
        best = history.champion.params["x"] if history.champion else 0
        return [{"x": np.float64(best + (1 - best) * rng.random() / 2)} for _ in range(count)]


class Strays(Halves):
    def propose(self, history, count, rng):
        return [{"x": 7}] * count


class Breaks(Halves):
    def propose(self, history, count, rng):
        return super().propose(history, count, rng) if not history.rounds else {}["oops"]


class Tpe(OptunaPlanner):
    def sampler(self, seed):
        return optuna.samplers.TPESampler(seed=seed, n_startup_trials=4)


class Climber(Generator):
    returns_id = True

    def __init__(self, vocs, seed):
        super().__init__(vocs)
        self.rng, self.best, self.issued = np.random.default_rng(seed), dict.fromkeys(vocs.variables, 0.5), 0
        self.score = -np.inf

    def _validate_vocs(self, vocs):
        assert list(vocs.objectives) == ["score"]

    def suggest(self, num_points):
        ids = range(self.issued, self.issued + num_points)
        self.issued += num_points
        return [{"_id": id} | {name: at + self.rng.normal(0, 0.1) for name, at in self.best.items()} for id in ids]

    def ingest(self, results):
        for result in results:
            if result["score"] > self.score and result.get("_id", 0) < self.issued:
                self.score, self.best = result["score"], {name: result[name] for name in self.best}


class Gest(GestPlanner):
    def generator(self, vocs, seed):
        return Climber(vocs, seed)

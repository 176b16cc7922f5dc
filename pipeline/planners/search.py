"""Fitting the `bayes` planner's two models, and ranking untried points by them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special

from pipeline.planners.gaussian_process import Array, GaussianProcess
from pipeline.planners.space import Space

MODELLED = 150  # Runs per model: the cost of a fit grows with the cube.
CAREFUL_PICKS = 64
GREEDY_PICKS = 2
LOST_RUN_COST = 0.25  # As a share of a whole run's steps.


def _warped(scores: Array) -> Array:
    """Scores on a scale that a smooth model can follow, whether they span many decades or have a cliff.

    It is the logarithm of the gap to the best. The worst third comes out below zero, where only that much is believed.
    """
    scaled = scores / (np.abs(scores).max() or 1)
    gaps = scaled.max() - scaled
    if not gaps.any():
        return np.ones(len(scores))
    values = -np.log(gaps + np.quantile(gaps[gaps > 0], 0.3))
    values = (values - values.mean()) / values.std()
    return np.asarray(values - (np.quantile(values, 0.35) if len(values) >= 6 else 0))


def _past_the_edge(outcomes: Any) -> tuple[Any, Array]:
    """Which runs were unstable, and by how much.

    Growth is exponential, so the sooner a run was lost, the further out it was. A poor survivor whose metric was
    growing was just outside: only the end of the run saved it.
    """
    steps, scores, done, growth = (outcomes[column] for column in ("steps", "merit", "done", "growth"))
    whole = np.median(steps[done]) if done.any() else 4 * steps.max()
    soonest = steps[steps > 0].min(initial=max(whole, 1))
    excess = 0.4 * np.sqrt(np.maximum(whole / np.maximum(steps, soonest), 1.1)) - 0.32
    if done.sum() < 2:
        return ~done, excess
    usual = max(0, growth[np.argmax(np.where(done, scores, -np.inf))])
    escaping = done & (growth > usual + 0.5) & (scores < np.sort(scores[done])[done.sum() // 2])
    return ~done | escaping, np.where(escaping, 0.006 * np.minimum(growth, 14), excess)


def _log_improvement(lead: Array, spread: Array) -> Array:
    """The logarithm of the expected improvement, which stays finite far below the best."""
    z = lead / spread
    near = np.maximum(z, -5)
    exact = np.log(np.exp(-(near**2) / 2) / np.sqrt(2 * np.pi) + near * special.ndtr(near))
    return np.asarray(np.log(spread) + np.where(z > -5, exact, -(z**2) / 2 - np.log(np.sqrt(2 * np.pi) * (z**2 + 3))))


class _Belief:
    """What a model expects at some points, narrowed by runs that have been chosen and have no result yet."""

    def __init__(self, model: GaussianProcess, points: Array) -> None:
        self.mean, self.variance, self._basis = model.predict(points)
        self._model, self._points = model, points

    def log_below_zero(self) -> Array:
        return np.asarray(special.log_ndtr(-self.mean / np.sqrt(self.variance + self._model.noise)))

    def expect_result_at(self, pick: int) -> None:
        shared = self._model.kernel(self._points[[pick]], self._points)[0] - self._basis[:, pick] @ self._basis
        row = shared / np.sqrt(self.variance[pick] + self._model.noise / 10)
        self.variance, self._basis = np.maximum(self.variance - row**2, 1e-12), np.vstack([self._basis, row])


class Search:
    def __init__(self, space: Space, positions: Array, outcomes: Any, rng: np.random.Generator) -> None:
        """The rows are those of Observations, for the runs that have ended."""
        self._space, self._rng, self._runs = space, rng, len(positions)
        points = space.features(positions)
        scores = outcomes["merit"]
        unstable, excess = _past_the_edge(outcomes)
        stable = int((~unstable).sum())
        best_first = np.lexsort((np.where(unstable, excess, -scores), unstable))
        nearest_first = np.argsort(np.sum((points - points[best_first[0]]) ** 2, axis=1), kind="stable")
        self._leaders = positions[best_first[: min(max(stable, 1), 3)]]
        self._known = points[~unstable] if stable else points
        self._score: GaussianProcess | None = None
        self._edge: GaussianProcess | None = None
        self._best = 0.0
        if stable >= 2 or (not stable and np.ptp(excess)):
            # Until a run survives, lasting longer is the score to raise.
            chosen = self._modelled(
                best_first[: stable or None], nearest_first[~unstable[nearest_first] | (not stable)]
            )
            values = _warped(scores[chosen] if stable else -excess[chosen])
            self._score = GaussianProcess(
                points[chosen], values, (values < 0) & (len(values) >= 6), mean=-1, variance=2.5, slope=1
            )
            self._best = self._score.predict(points[chosen])[0].max()  # The best score itself may be luck.
        if unstable.any() and (stable or not self._score):
            chosen = self._modelled(best_first, nearest_first)
            self._edge = GaussianProcess(
                points[chosen], excess[chosen], ~unstable[chosen], mean=-0.7, variance=0.5, slope=2
            )

    def ranked(self, pending: Array) -> Iterator[Array]:
        """Positions in order of worth, each pushing the next ones away, as the `pending` ones do."""
        if not (self._score or self._edge):
            return
        pending = pending[-CAREFUL_PICKS:]
        pool = np.vstack([pending, self._pool()])
        points = self._space.features(pool)
        score, edge = self._beliefs(points)
        # The models know least at the bounds and would go there first. This fades as results come in.
        outlying = np.sum((2 * pool[:, ~self._space.categorical] - 1) ** 4, axis=1) * 12 / self._runs
        crowded, picks = np.zeros(len(pool), dtype=bool), []
        for turn in range(len(pending) + CAREFUL_PICKS):
            if crowded.all():
                break
            pick = turn
            if turn >= len(pending):
                # With runs pending, picks come one at a time, and a third of them are greedy.
                greedy = (self._runs + turn) % 3 == 0 if len(pending) else turn < GREEDY_PICKS
                daring = 0.16 if greedy else 0.8
                pick = int(np.argmax(np.where(crowded, -np.inf, self._worth(score, edge, daring) - outlying)))
                picks.append(pick)
                yield pool[pick]
            # The further a pick ventures from what is known, the more room it takes.
            venture = np.min(np.sum((self._known - points[pick]) ** 2, axis=1))
            room = 1.1**2 * min(venture, 0.25 * self._space.axes / (1 + turn)) + min(0.02, 1.5 / self._runs) ** 2
            crowded |= np.sum((points - points[pick]) ** 2, axis=1) <= room
            if score:
                survival = np.exp(edge.log_below_zero()[pick]) if edge else 1
                self._best += survival * max(score.mean[pick] - self._best, 0)
            for belief in filter(None, (score, edge)):
                belief.expect_result_at(pick)
        if picks:
            yield from self._space.around(pool[picks], 100 * CAREFUL_PICKS, (0.01, 0.3), self._rng)

    def _modelled(self, best_first: Any, nearest_first: Any) -> Any:
        """The best runs, those nearest to the best, and a sample of the rest."""
        if len(best_first) <= MODELLED:
            return best_first
        sample = self._rng.permutation(best_first)[:MODELLED]
        wanted = [*best_first[: MODELLED // 3], *nearest_first[: MODELLED // 3], *sample]
        return np.array(list(dict.fromkeys(wanted))[:MODELLED])

    def _beliefs(self, points: Array) -> tuple[_Belief | None, _Belief | None]:
        score, edge = (_Belief(model, points) if model else None for model in (self._score, self._edge))
        return score, edge

    def _worth(self, score: _Belief | None, edge: _Belief | None, daring: float) -> Array:
        """The logarithm of the improvement to expect per step spent; without scores yet, of the hope of surviving."""
        survival = edge.log_below_zero() if edge else np.zeros(1)
        if not score:
            return np.asarray(survival + np.log(edge.variance) / 2 if edge else survival)
        cost = LOST_RUN_COST + (1 - LOST_RUN_COST) * np.exp(survival)
        gain = _log_improvement(score.mean - self._best, daring * np.sqrt(score.variance))
        return np.asarray(gain + 0.8 * survival - np.log(cost))

    def _pool(self) -> Array:
        """Points all over, many near the leaders, and then more near the worthiest of those."""
        space, rng = self._space, self._rng
        pool, worth = np.empty((0, space.axes)), np.empty(0)
        more = np.vstack([rng.random((500, space.axes)), space.around(self._leaders, 1000, (0.003, 0.25), rng)])
        for width in (0.1, 0.03):
            pool = np.vstack([pool, more])
            worth = np.concatenate([worth, self._worth(*self._beliefs(space.features(more)), 0.8)])
            more = space.around(pool[np.argsort(-worth)[:20]], 400, (width / 10, width), rng)
        return np.vstack([pool, more])

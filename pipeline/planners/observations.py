"""A campaign's runs as arrays. They are added to round by round, so that planning does not slow as a campaign grows."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from pipeline.planners.gaussian_process import Array, Mask
from pipeline.planners.space import Space
from pipeline.records.experiment import Candidate, Experiment, Status, StopCause
from pipeline.records.history import History
from pipeline.rules.guesses import guesses
from pipeline.rules.threshold import steps_to_loss
from pipeline.study.abort import PRUNE
from pipeline.study.model import CampaignSpec

MIN_FINISHED = 2  # With fewer finished runs, none is known to be poor, and a pruned run is only known to have stopped.
MAX_GUESSES = 500  # The latest so many pruned runs get a guess. The models leave out older ones.


# `merit` is the score, larger being better. `growth` is the logarithm of the most that a guarded metric grew in size.
# `steps` is NaN for an earlier result that does not give them. `distance` is that of the run from its position.
# A pruned run's merit is a guess, between `worse` and `better`, or NaN. A finished run's differ by the noise.
# A run was `cut_short` if it was stopped for being behind, and so sooner than for diverging, whichever it was doing.
# `pace` is what such a metric would add to its `growth` if the run went on for as long again.
# A run is `eligible` if it is known that nothing but its objectives could keep it from being the best.
# `merits` has each objective of a finished run, or NaN. The last three fields have an entry for each condition:
# the constraints on outputs and, with several objectives, that the run gives them all.
def _outcome_type(objectives: int, conditions: int) -> np.dtype[np.void]:
    return np.dtype(
        [
            *((name, bool) for name in ("ended", "done", "pruned", "cut_short")),
            *((name, float) for name in ("worse", "merit", "better", "steps", "growth", "pace", "distance")),
            ("eligible", bool),
            ("merits", float, (objectives,)),
            ("margins", float, (conditions,)),
            ("kept", bool, (conditions,)),
            ("broken", bool, (conditions,)),
        ]
    )


Outcomes = NDArray[np.void]


class Observations:
    """A row of `positions` and of `outcomes` for each earlier result, and then for each candidate in order of id.

    A run that the study could not have produced has the nearest position that it can, and does not count as `tried`.
    """

    def __init__(self, spec: CampaignSpec) -> None:
        self.space = Space(spec)
        self.tried: set[str] = set()
        self.positions: Array = np.empty((0, self.space.axes))
        self._objectives, self._constraints = spec.experiment.objectives, spec.output_constraints
        conditions = len(self._constraints) + spec.experiment.has_front
        self.outcomes: Outcomes = np.zeros(0, _outcome_type(len(self._objectives), conditions))
        self._spec = spec
        self._sign, self._guarded = spec.experiment.sign, spec.abort.guarded
        self._runs: dict[int, Experiment] = {}  # By row.
        self._waiting: dict[int, Candidate] = {}

    def update(self, history: History) -> None:
        """Take in what is new in this campaign's history."""
        if len(self.outcomes) == 0:
            self._add_rows(history.prior, is_in_study=lambda run: not self._spec.distance(run.params))
            for row, run in enumerate(history.prior):
                self._set_outcome(row, run, run.steps or math.nan, is_earlier=True)
        known = len(self.outcomes)
        new = history.candidates[known - len(history.prior) :]
        self._add_rows(new, is_in_study=history.could_run)
        self._waiting.update(enumerate(new, known))
        row_of = {candidate.id: row for row, candidate in self._waiting.items()}
        for run in history.finished(self._waiting.values()):
            row = row_of[run.id]
            self._set_outcome(row, run, run.steps, is_earlier=history.version_of(run) < len(history.amendments))
            del self._waiting[row]
        self._guess()
        self._allow_for_noise(history.race.noise)

    @property
    def telling(self) -> Mask:
        """The runs that have ended, but for the pruned ones without a guess."""
        return np.asarray(self.outcomes["ended"] & ~np.isnan(self.outcomes["merit"]))

    def _allow_for_noise(self, noise: float) -> None:
        """A noisy solver's score is as much in doubt as a guess is, by one standard deviation."""
        done = self.outcomes["done"]
        with np.errstate(over="ignore"):
            for name, offset in (("worse", -noise), ("better", noise)):
                self.outcomes[name][done] = np.nan_to_num(self.outcomes["merit"][done] + offset)

    def _guess(self) -> None:
        """Each new result may change what the pruned runs' curves suggest."""
        rows = np.flatnonzero(self.outcomes["pruned"]).tolist()
        if not rows or self.outcomes["done"].sum() < MIN_FINISHED:
            return
        self.outcomes["merit"][rows] = math.nan
        rows = rows[-MAX_GUESSES:]
        runs = [self._runs[row] for row in sorted(self._runs)]
        found = guesses(self._spec, runs, [self._runs[row] for row in rows])
        for row in rows:
            if guess := found.get(self._runs[row].id):
                for name, score in zip(("worse", "merit", "better"), guess, strict=True):
                    self.outcomes[name][row] = self._sign * score

    def _add_rows(self, candidates: Sequence[Candidate], is_in_study: Callable[[Candidate], bool]) -> None:
        distances = [self._spec.distance(candidate.params) for candidate in candidates]
        points = [self._spec.nearest(candidate.params) for candidate in candidates]
        for candidate, point in zip(candidates, points, strict=True):
            if is_in_study(candidate):
                self.tried.add(self.space.key(point))
        positions = self.space.positions(points)
        self.positions = np.vstack([self.positions, positions])
        outcomes = np.zeros(len(candidates), self.outcomes.dtype)
        outcomes["distance"], outcomes["eligible"] = distances, self.space.allowed(positions)
        self.outcomes = np.concatenate([self.outcomes, outcomes])

    def _set_outcome(self, row: int, run: Experiment, steps: float, is_earlier: bool) -> None:
        merit = self._sign * (run.score or 0.0)
        distance = self.outcomes["distance"][row]
        is_done, is_pruned = run.status is Status.DONE, run.cause is StopCause.PRUNED
        if lost_after := steps_to_loss(self._spec, run):
            is_done, steps = False, lost_after
        is_cut_short = is_pruned or (run.verdict is not None and run.verdict.rule == PRUNE)
        flags = True, is_done, is_pruned, is_cut_short
        pace = max((curve.pace for metric, curve in run.curves.items() if metric in self._guarded), default=0.0)
        values = run.values if run.status is Status.DONE else {}
        merits = [sign * values.get(name, math.nan) for name, sign in self._objectives.items()]
        margins, kept, broken = self._conditions(run, is_earlier)
        judged = self.outcomes["eligible"][row] and all(kept), merits, margins, kept, broken
        self.outcomes[row] = *flags, merit, merit, merit, steps, self._growth(run), pace, distance, *judged
        self._runs[row] = run

    def _conditions(self, run: Experiment, is_earlier: bool) -> tuple[list[float], list[bool], list[bool]]:
        """The run's margins, which conditions it kept, and which it broke. Where it cannot tell, it did neither.

        A missing output breaks a condition, unless the run `is_earlier` than the study that asks for it.
        """
        is_done = run.status is Status.DONE
        values = run.values | run.params if is_done else {}
        margins = [each.margin(values) if is_done else math.nan for each in self._constraints]
        kept = [is_done and each.holds(values) for each in self._constraints]
        tells = [is_done and (not is_earlier or each.names <= values.keys()) for each in self._constraints]
        if self._spec.experiment.has_front:
            margins.append(math.nan)
            kept.append(all(math.isfinite(run.values.get(name, math.nan)) for name in self._objectives) and is_done)
            tells.append(not is_earlier and (is_done or run.cause is StopCause.PRUNED))
        return margins, kept, [is_told and not is_kept for is_told, is_kept in zip(tells, kept, strict=True)]

    def _growth(self, run: Experiment) -> float:
        sizes = [(abs(run.initial.get(name, 0)), abs(run.metrics.get(name, 0))) for name in self._guarded]
        return max((math.log(last) - math.log(first) for first, last in sizes if first > 0 and last > 0), default=0.0)

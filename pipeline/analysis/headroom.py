"""Signs that a campaign could do better: a champion on a bound, and a search that was still improving."""

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from pipeline.analysis.hypervolume import Box, Point
from pipeline.analysis.recording import Recording
from pipeline.records.experiment import Experiment, Status
from pipeline.records.history import History
from pipeline.study.base import Value
from pipeline.study.model import CampaignSpec
from pipeline.study.parameters import Parameter

NEAR_BOUND = 0.02  # Of a range, on its own scale.
MIN_VALUES = 3  # Each of fewer values is a bound.
WIDENING = 0.5  # Of a range's width.
LOG_WIDENING = 10  # The most by which a logarithmic range's bound is multiplied or divided.
TOWARDS_LIMIT = 0.9  # How much of the way to a natural limit a bound may go.
MOVE_DIGITS = 2  # A new bound is rounded to so many digits of its move.

LATE_SHARE = 0.25  # Of the rounds...
MIN_LATE_ROUNDS = 2  # ...but one round alone often finds nothing.
CLEAR_GAIN = 0.05  # Of the best run's lead over the median run, or of the hypervolume.
CLEAR_OF_NOISE = 2  # Standard deviations.

Side = Literal["low", "high"]


@dataclass(frozen=True)
class Bound:
    """A bound that the champion is on. `wider` is None if it looks like a natural limit, such as 0."""

    parameter: str
    side: Side
    value: float
    wider: float | None


@dataclass(frozen=True)
class LateGain:
    """How much the last `rounds` added to the best score, or as a share to the hypervolume.

    `amount` is None if the rounds before them had no feasible run.
    """

    rounds: int
    amount: float | None


def bounds_reached(spec: CampaignSpec, params: Mapping[str, Value]) -> list[Bound]:
    bounds = []
    for name, parameter in spec.free.items():
        if parameter.low is None or parameter.high is None or parameter.size < MIN_VALUES:
            continue
        position = parameter.to_unit(parameter.stand_in(params.get(name)))
        ends: dict[Side, float] = {"low": parameter.low, "high": parameter.high}
        for side, end in ends.items():
            distance = abs(position - parameter.to_unit(parameter.nearest(end)))
            if distance <= NEAR_BOUND:
                bounds.append(Bound(name, side, end, _wider(parameter, side, parameter.low, parameter.high)))
    return bounds


def _wider(parameter: Parameter, side: Side, low: float, high: float) -> float | None:
    """The new range holds every value of the old one, so that all runs stand."""
    end, direction = (low, -1) if side == "low" else (high, 1)
    factor = min(high / low, LOG_WIDENING) if parameter.log else None
    move = abs(end * factor**direction - end) if factor else WIDENING * (high - low)
    room = _room(side, low, high)
    if spacing := parameter.step or int(parameter.integer):
        # The values stay on their steps, and at least half a step short of the limit.
        steps = math.floor(min(math.ceil(move / spacing), room / spacing - 0.5))
        wider = round(end + direction * steps * spacing, parameter.decimals)
    elif move := min(move, TOWARDS_LIMIT * room):
        wider = round(end + direction * move, MOVE_DIGITS - math.floor(math.log10(move)))
    else:
        return None
    return wider if direction * (wider - end) > 0 else None


def _room(side: Side, low: float, high: float) -> float:
    """How far a bound is from where the solver may no longer make sense: a change of sign, or a share above 1."""
    if side == "low":
        return low if low >= 0 else math.inf
    if high <= 0:
        return -high
    return 1 - high if low >= 0 and high <= 1 else math.inf


def scored_runs(history: History) -> list[Experiment]:
    """Those that could be champion."""
    return [run for run in history.experiments if run.status is Status.DONE and history.may_lead(run)]


def usual_score(runs: list[Experiment]) -> float:
    return statistics.median_low(run.score or 0.0 for run in runs) if runs else 0.0


def late_rounds(history: History) -> int:
    """At most half of the rounds, so none if there is only one."""
    rounds = len(history.rounds)
    return min(max(math.ceil(LATE_SHARE * rounds), MIN_LATE_ROUNDS), rounds // 2)


def late_gain(history: History) -> LateGain | None:
    """Of a campaign with one objective. None unless its last rounds gained clearly."""
    late, sign = late_rounds(history), history.spec.experiment.sign
    bests = history.bests_so_far
    if not late or (best := bests[-1]) is None:
        return None
    if (before := bests[-1 - late]) is None:
        return LateGain(late, None)
    amount, lead = sign * (best - before), sign * (best - usual_score(scored_runs(history)))
    is_clear = amount > max(CLEAR_GAIN * lead, CLEAR_OF_NOISE * history.race.noise)
    return LateGain(late, amount) if is_clear else None


def late_gain_of_front(recording: Recording) -> LateGain | None:
    """The same by hypervolume. The recording must keep its outputs."""
    history = recording.history
    late, signs = late_rounds(history), history.spec.experiment.objectives.items()
    if not (late and history.front):
        return None

    def point(run: Experiment) -> Point:
        values = recording.outputs.of(run) | {"score": run.score or 0.0}
        return tuple(sign * values[name] for name, sign in signs)

    earlier = [point(run) for run in scored_runs(history) if run.round < len(history.rounds) - late]
    if not earlier:
        return LateGain(late, None)
    front = [point(run) for run in history.front]
    box = Box.around(front)
    volume = box.hypervolume(front)
    share = 1 - box.hypervolume(earlier) / volume if volume else 0.0
    return LateGain(late, share) if share > CLEAR_GAIN else None

"""The reference planner: normal draws around the champion, narrowing each round."""

import math
from typing import Any

import numpy as np

from pipeline.planners.earlier import best_point
from pipeline.records.history import History
from pipeline.study.parameters import Parameter

CHAMPION_SCALE = 0.625  # This over the number of the round, counted from 1, scales the spread around a champion.
WIDENING = 2.0  # Until there is a champion, each round multiplies the spread by this.
MAX_WIDENINGS = 20  # By then the draws are as good as uniform.
SPREADS_PER_RANGE = 4  # A parameter without a `spread` has its range over this.
MAX_DRAWS = 10  # For one point that keeps the constraints. If the last does not, it is moved, as any planner's is.


def propose(history: History, count: int, rng: np.random.Generator) -> list[dict[str, Any]]:
    """Draw around `start` until a run has survived, twice as wide each round, and around the champion after that.

    Without a champion, the best earlier result or run from before an amendment takes its place.
    With several objectives, each point is drawn around any one run of the front.
    """
    number, spec = len(history.rounds), history.spec
    best = best_point([history.champion] if history.champion else [*history.prior, *history.experiments], spec)
    scale = CHAMPION_SCALE / (number + 1) if best else WIDENING ** min(number, MAX_WIDENINGS)
    free, front = spec.free, history.front

    def point() -> dict[str, Any]:
        centre = front[rng.integers(len(front))].params if len(front) > 1 else best
        for _ in range(MAX_DRAWS):
            drawn = {
                name: _draw(each, centre[name] if centre else each.start, scale, rng) for name, each in free.items()
            }
            if not spec.broken_by(drawn):
                break
        return drawn

    return [point() for _ in range(count)]


def _draw(parameter: Parameter, centre: Any, scale: float, rng: np.random.Generator) -> Any:
    if parameter.choices:
        stay = centre is not None and rng.random() > scale
        return centre if stay else parameter.from_unit(rng.random())
    first, last = parameter.ends
    start = parameter.from_unit(0.5) if parameter.start is None else parameter.start
    if centre is None:
        centre = start
    if not parameter.spread:
        spread = (last - first) / SPREADS_PER_RANGE
    elif parameter.log:
        spread = parameter.spread / start
    else:
        spread = parameter.spread
    point = (math.log(centre) if parameter.log else centre) + rng.normal(0, spread * scale)
    if not first <= point <= last:
        # Reflect: clipping would pile identical candidates on the bounds.
        point = last - abs((point - first) % (2 * (last - first)) - (last - first))
    return parameter.nearest(math.exp(point) if parameter.log else point)

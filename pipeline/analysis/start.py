"""How the user's own starting point fared, and what the search gained over it."""

from dataclasses import dataclass

from pipeline.records.experiment import Experiment, Status
from pipeline.records.history import History
from pipeline.study.base import Value

MAX_SHARE = 0.99  # A larger gain is no longer told well by a percentage of the start's score.
NEAR_ZERO = 0.01  # Nor is a gain over a score that is less than this share of the usual one.


@dataclass(frozen=True)
class Start:
    """The best of the starting `points` that have run. It has a `score` only if its `outcome` is "feasible".

    The other outcomes are "infeasible", "barred", "failed" and the causes of an abort.
    """

    run: str
    params: dict[str, Value]
    outcome: str
    score: float | None
    points: int


@dataclass(frozen=True)
class Gain:
    """`amount` is positive if the champion is better. `share` is of the start's score, where that is meaningful."""

    amount: float
    share: float | None


def best_start(history: History) -> Start | None:
    """None if the study has no start, or if the present solver has not run one."""
    spec = history.spec
    points = {repr(spec.completed(start)) for start in spec.starts}
    if not points:
        return None
    runs = [run for run in history.comparable if repr(spec.completed(run.params)) in points]
    if not runs:
        return None
    feasible = [run for run in runs if _outcome(run, history) == "feasible"]
    best = max(feasible, key=lambda run: spec.experiment.sign * (run.score or 0.0), default=runs[0])
    tried = {repr(spec.completed(run.params)) for run in runs}
    return Start(best.id, best.params, _outcome(best, history), best.score if feasible else None, len(tried))


def _outcome(run: Experiment, history: History) -> str:
    if run.infeasible or run.id in history.not_feasible:
        return "infeasible"
    if run.status is Status.DONE:
        return "barred" if run.id in history.barred else "feasible"
    return run.cause.value if run.status is Status.ABORTED and run.cause else "failed"


def gain_over(start: float, score: float, sign: int, usual: float) -> Gain:
    """`usual` is the median score of the campaign's runs."""
    amount = sign * (score - start)
    has_one_sign = min(start, score) > 0 or max(start, score) < 0
    is_meaningful = has_one_sign and abs(start) > NEAR_ZERO * abs(usual) and abs(amount) <= MAX_SHARE * abs(start)
    return Gain(amount, amount / abs(start) if is_meaningful else None)

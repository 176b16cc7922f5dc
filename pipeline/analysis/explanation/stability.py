"""Whether a run was stable, unstable, or says nothing about that."""

import math
import statistics
from collections.abc import Sequence
from enum import StrEnum

from pipeline.analysis.growth import Growth
from pipeline.experiment.scoring import Flaw
from pipeline.records.experiment import Experiment, Status, StopCause
from pipeline.study.abort import Abort

# Logarithms of a guarded metric's growth, beyond what is usual in good runs. Between the two, a run says nothing.
STABLE_UP_TO = math.log(3)
UNSTABLE_FROM = math.log(100)

GOOD_SHARE = 0.25  # Of the finished runs, the best are the good ones...
MIN_GOOD = 3  # ...but no fewer than these.
ALIKE = math.log(10)  # Sound runs grow alike, to within this. Runs that blow up end decades apart.

_NAN_SCORE = Flaw("score", math.nan).in_words  # Any other failure may be the fault of the machine.


class Stability(StrEnum):
    STABLE = "stable"
    UNSTABLE = "unstable"
    UNKNOWN = "unknown"


def usual_growth(best_first: Sequence[Growth]) -> float:
    """How much the metrics of a sound run grow, as from a state of rest. It is given a campaign's finished runs."""
    good = [growth.size for growth in best_first[: max(int(GOOD_SHARE * len(best_first)), MIN_GOOD)]]
    if len(good) >= MIN_GOOD and max(good) - min(good) < ALIKE:
        return statistics.median(good)
    return 0.0


def stability_of(run: Experiment, growth: Growth, usual: float, abort: Abort) -> Stability:
    """What the run shows by itself. Another campaign may yet show that the rule which aborted it was too tight."""
    excess = growth.size - usual
    if growth.size == math.inf:
        return Stability.UNSTABLE
    if run.status is Status.FAILED:
        return Stability.UNSTABLE if run.reason.startswith(_NAN_SCORE) else Stability.UNKNOWN
    if run.cause is StopCause.DIVERGED:
        rule = abort.rules.get(run.verdict.rule) if run.verdict else None
        was_silent = rule is not None and rule.silence_s is not None
        went_on_to_finish = run.audit is not None and run.audit.status is Status.DONE
        return Stability.UNKNOWN if was_silent or went_on_to_finish else Stability.UNSTABLE
    if run.status is Status.DONE:
        if excess >= UNSTABLE_FROM:
            return Stability.UNSTABLE
        return Stability.STABLE if excess <= STABLE_UP_TO else Stability.UNKNOWN
    # A climb that was cut short may have been an overshoot or the start of a blow-up.
    if run.cause is StopCause.PRUNED and excess <= 0 and not growth.is_climbing:
        return Stability.STABLE
    return Stability.UNKNOWN

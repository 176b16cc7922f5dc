"""How far past the edge of stability each run lay, for the `bayes` planner's model of it."""

import numpy as np

from pipeline.planners.gaussian_process import Array, Mask
from pipeline.planners.observations import MIN_FINISHED, Outcomes

# The instability of a lost run, from its earliness: a whole run's steps over its own.
WHOLE_RUN_GUESS = 4  # Until a run finishes, a whole one is taken to be this many times the longest so far.
MIN_EARLINESS = 1.1  # A run that was lost at its very end still counts as this early.
UNKNOWN_EARLINESS = 2  # It ranks an earlier result that does not say when it was lost among the others.
EARLINESS_SCALE = 0.4  # Instability per square root of the earliness.
EARLINESS_OFFSET = 0.32  # Subtracted from that, so that the latest losses lie just above zero.

# The instability of a run that finished while it was diverging, from the logarithm of its metric's growth.
DIVERGING_MARGIN = 0.5  # It is diverging if that exceeds the best run's by more than this.
GROWTH_SCALE = 0.006  # Instability per unit of that logarithm.
MAX_GROWTH = 14  # More counts as this much, which keeps the run nearer to the edge than any lost one.


def instabilities(outcomes: Outcomes) -> tuple[Mask, Array]:
    """Which runs were unstable, and by how much.

    Growth is exponential, so the sooner a run was lost, the further out it was. A poor survivor whose metric was
    growing was just outside: only the end of the run saved it. A pruned run was stable, unless its metric had
    begun to climb. It is then taken to have gone on at that pace.
    """
    scores, done = outcomes["merit"], outcomes["done"]
    # Until runs finish, the search is for those that last, whatever stops the others.
    has_finishers = done.sum() >= MIN_FINISHED
    pruned = outcomes["pruned"] & has_finishers
    steps, growth = outcomes["steps"].copy(), outcomes["growth"].copy()
    known = ~np.isnan(steps)
    whole_runs = steps[done & known]
    whole_run = np.median(whole_runs) if len(whole_runs) else WHOLE_RUN_GUESS * steps[known].max(initial=0)
    best = np.argmax(np.where(done, scores, -np.inf))
    usual_growth = max(0, growth[best])

    pace = outcomes["pace"]
    cut_short = outcomes["cut_short"] & has_finishers & (pace > 0) & (steps > 0)
    loss_step = steps[cut_short] * (1 + np.maximum(MAX_GROWTH - growth[cut_short], 0) / pace[cut_short])
    growth[cut_short] += pace[cut_short] * np.maximum(whole_run / steps[cut_short] - 1, 0)
    steps[cut_short] = loss_step
    is_growing = growth > usual_growth + DIVERGING_MARGIN
    lost = ~(done | pruned) | (cut_short & (growth > MAX_GROWTH))

    # A run that reported nothing counts as lost at the earliest step at which any was.
    fewest_steps = steps[steps > 0].min(initial=max(whole_run, 1))
    earliness = np.maximum(whole_run / np.maximum(steps, fewest_steps), MIN_EARLINESS)
    earliness[~known] = UNKNOWN_EARLINESS
    if_lost = EARLINESS_SCALE * np.sqrt(earliness) - EARLINESS_OFFSET
    if not has_finishers:
        return lost, if_lost
    median_score = np.sort(scores[done])[done.sum() // 2]
    diverging = ~lost & is_growing & (pruned | (scores < median_score))
    if_diverging = GROWTH_SCALE * np.minimum(growth, MAX_GROWTH)
    return lost | diverging, np.where(diverging, if_diverging, if_lost)

"""Choosing a campaign's confirming runs. `records.race` says when some are owed.

The race has a few waves, each with fewer runs in it than the one before. A model of all scores picks them, so a run
that was lucky among poor neighbours loses to one that scored a little worse among good ones.
"""

import itertools
import math

import numpy as np

from pipeline.records.experiment import CONFIRM, Candidate, Confirming, Experiment
from pipeline.records.history import History
from pipeline.records.race import MIN_REPEATS, Race, deciding_values

FINAL_SHARE = 0.3  # Of the race's runs, those that are kept for the winner alone.
WAVES = 3  # Before that final one.
OPTIMISM = 0.5  # The standard deviations that are added to a run's expected score, to choose whom to repeat.


def noise_test(history: History) -> list[Candidate]:
    """The first confirming run, if it is due. It goes beside a round, and tells the planner of any noise."""
    race = history.race
    # With a single run to spend, the final champion should have it.
    is_due = history.leader is not None and race.is_untested and race.budget > 1
    return _repeats(history, [history.leader]) if is_due and history.leader else []


def next_wave(history: History) -> list[Candidate]:
    """For a campaign that owes confirming runs, and has none pending."""
    race, champion = history.race, history.champion
    if champion is None:
        return []
    left = race.budget - len(race.runs)
    if race.is_untested:
        return _repeats(history, [champion])
    if not race.is_in_doubt:
        return _repeats(history, [champion] * min(MIN_REPEATS - len(race.scores_of(champion)), left))
    final = max(math.ceil(FINAL_SHARE * race.budget), MIN_REPEATS)
    if left <= final:
        return _repeats(history, _ranked(history, race, 0)[:1] * left)
    size = math.ceil((race.budget - final) / WAVES)
    entrants = max(size >> (len(race.runs) // size), 2)
    in_turn = itertools.cycle(_ranked(history, race, OPTIMISM)[:entrants])
    return _repeats(history, list(itertools.islice(in_turn, min(size, left - final)))[::-1])


def _ranked(history: History, race: Race, optimism: float) -> list[Experiment]:
    """The runs that may be champion, the most promising first. The unreliable ones come last."""
    from pipeline.planners.expectation import expected_merits  # It brings SciPy, which an exact solver does without.

    runs, means, deviations = expected_merits(history, race)
    order = np.lexsort((-means - optimism * deviations, [race.is_unreliable(run) for run in runs]))
    return [runs[index] for index in order if history.may_lead(runs[index])]


def _repeats(history: History, runs: list[Experiment]) -> list[Candidate]:
    leader = history.leader.id if history.leader else ""
    return [
        Candidate(
            round=run.round,
            index=run.index,
            params=run.params,
            proposer=CONFIRM,
            confirming=Confirming(
                number=number, after=history.counts.total(), leader=leader, expected=deciding_values(run, history.spec)
            ),
        )
        for number, run in enumerate(runs, history.race.next_number)
    ]

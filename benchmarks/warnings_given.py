"""How often a simulated campaign is told that its champion is on a bound, or that it was still improving.

python -m benchmarks.warnings_given [--seeds N]
"""

import argparse
from collections import Counter

from benchmarks.problems import PROBLEMS
from benchmarks.simulation import Campaign, study_of
from pipeline.analysis.headroom import CLEAR_GAIN, bounds_reached, late_gain, scored_runs, usual_score
from pipeline.report.advice import extended

BUDGETS = (4, 10)  # Rounds.


def measure(name: str, seed: int, tallies: dict[int, Counter[str]]) -> None:
    """A warning pays if the rounds that its command adds bring a clear gain."""
    campaign, states = Campaign(PROBLEMS[name].solve, study_of(name, "bayes", seed)), {}
    history = campaign.history
    for rounds in range(1, extended(max(BUDGETS)) + 1):
        campaign.play_round()
        if champion := history.champion:
            lead = usual_score(scored_runs(history)) - champion.score
            states[rounds] = champion.score, lead, late_gain(history), bounds_reached(campaign.spec, champion.params)
    for rounds in states.keys() & tallies.keys():
        best, lead, gain, bounds = states[rounds]
        group = "warned" if gain else "not warned"
        pays = best - states[extended(rounds)][0] > CLEAR_GAIN * lead
        tallies[rounds].update({"campaigns": 1, "bound": int(bool(bounds)), group: 1, f"{group} pays": int(pays)})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2)
    seeds, tallies = parser.parse_args().seeds, {rounds: Counter[str]() for rounds in BUDGETS}
    for name in PROBLEMS:
        for seed in range(seeds):
            measure(name, seed, tallies)
    for rounds, tally in tallies.items():
        print(
            f"after {rounds} rounds, of {tally['campaigns']} campaigns: {tally['bound']} on a bound, {tally['warned']} "
            f"still improving. More rounds paid for {tally['warned pays']} of those, and for "
            f"{tally['not warned pays']} of the other {tally['not warned']}"
        )

"""Asking a study's planner for the next round."""

import numpy as np

from pipeline.planners import gaussian
from pipeline.records.experiment import Candidate
from pipeline.records.history import History


def plan_round(history: History, count: int) -> list[Candidate]:
    """The next round's candidates. They depend only on the study and the history, so a resume repeats them."""
    study, number = history.study, len(history.rounds)
    rng = np.random.default_rng(100 + number + 1_000_003 * study.campaign.seed)
    if study.campaign.planner == "gaussian":
        proposals = gaussian.propose(history, count, rng)
    else:
        proposals = [{name: free.from_unit(rng.random()) for name, free in study.free.items()} for _ in range(count)]
    return [
        Candidate(
            round=number,
            index=index,
            params={name: proposal.get(name, parameter.value) for name, parameter in study.parameters.items()},
            proposer=study.campaign.planner,
        )
        for index, proposal in enumerate(proposals)
    ]

"""The planner and the analyzer. They share a host on the head node, and with it each campaign's history."""

from pathlib import Path

from pipeline.campaign.state import State
from pipeline.records.folder import Folder
from pipeline.records.history import CampaignStatus, History
from pipeline.study.model import Study

MIN_CANDIDATES = 4


def round_size(study: Study, share: int) -> int:
    return study.campaign.candidates or max(share, MIN_CANDIDATES)


class Thinkers:
    def __init__(self, out: Path) -> None:
        self._folder = Folder(out)
        self._histories: dict[str, History] = {}

    def planner(self, state: State) -> State:
        """Propose the next round, or the rest of one that an earlier job began."""
        from pipeline.planners import plan_round  # The head imports this module too, and needs no NumPy.

        name = state["campaign"]
        if name not in self._histories:
            self._histories[name] = self._folder.campaigns[name].history()
        history = self._histories[name]
        if history.pending or history.conclusion()[0] is not CampaignStatus.INCOMPLETE:
            return {"candidates": list(history.pending.values())}
        # A campaign keeps its first round's size, even if a later job has another shape.
        count = len(history.rounds[0]) if history.rounds else round_size(history.study, state["share"])
        candidates = plan_round(history, count)
        history.plan(candidates)
        return {"candidates": candidates}

    def analyzer(self, state: State) -> State:
        """Rank the round's runs, keep the champion's output, and decide whether to go on."""
        name = state["campaign"]
        history = self._histories[name]
        for run in state["outcomes"]:
            history.add(run)
        if over := self._folder.campaigns[name].settle(history):
            del self._histories[name]
        return {"candidates": [], "outcomes": [], "over": over}

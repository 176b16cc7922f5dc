"""The planner and the analyzer. They share a host on the head node, and with it each campaign's history."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline.campaign.state import State
from pipeline.errors import PipelineError
from pipeline.experiment.tree import name_process
from pipeline.llm.client import connect
from pipeline.llm.planner import Adviser
from pipeline.records.folder import Folder
from pipeline.records.history import History
from pipeline.study.model import CampaignSpec

if TYPE_CHECKING:
    from pipeline.planners import Planning

MIN_CANDIDATES = 4


def round_size(spec: CampaignSpec, share: int) -> int:
    search = spec.campaign
    return search.candidates or max(share, MIN_CANDIDATES, math.ceil(len(search.start) / search.rounds))


def _wanted(history: History, size: int, share: int) -> int:
    search = history.spec.campaign
    if history.reason_to_stop() or (history.pending and not search.overlap):
        return 0
    # Where slots are scarce, a few runs wait in the backlog, so that a slot never waits for the planner.
    ahead = math.ceil(size / 4) if search.overlap and size >= share else 0
    return min(size + ahead - len(history.pending), search.rounds * size - history.planned)


class Thinkers:
    def __init__(self, out: Path, llm_requests: Any) -> None:
        self._llm_requests = llm_requests
        self._folder = Folder(out)
        self._minds: dict[str, tuple[History, Planning]] = {}

    def planner(self, state: State) -> State:
        """Propose the next candidates, after any that an earlier job left unfinished."""
        from pipeline.planners import Planning  # The head imports this module too, and plans nothing.

        name, candidates = state["campaign"], []
        if name not in self._minds:
            name_process("planner")
            campaign = self._folder.campaigns[name]
            advised = campaign.spec.campaign.planner == "llm"
            adviser = Adviser(campaign, connect(campaign, self._llm_requests)) if advised else None
            self._minds[name] = (campaign.history(), Planning(campaign.spec, campaign.frozen.base, adviser))
            candidates = list(self._minds[name][0].pending.values())
        history, planning = self._minds[name]
        # A campaign keeps its first round's size, even if a later job has another shape.
        size = history.round_size or round_size(history.spec, state["share"])
        if (count := _wanted(history, size, state["share"])) > 0:
            candidates += history.plan(planning.next(history, count, size))
            if not history.pending:
                raise PipelineError("the planner found nothing more to try")
        return {"candidates": candidates}

    def analyzer(self, state: State) -> State:
        """Rank the round's runs, keep the champion's output, and decide whether to go on."""
        name = state["campaign"]
        history, _ = self._minds[name]
        for run in state["outcomes"]:
            history.add(run)
        if over := self._folder.campaigns[name].settle(history):
            del self._minds[name]
        return {"candidates": [], "outcomes": [], "over": over}

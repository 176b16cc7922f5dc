"""The planner agent: it proposes each round's candidates. `pipeline.planners` has the algorithms that it asks."""

import math
from typing import TYPE_CHECKING, Any

from pipeline.campaign.model import connect
from pipeline.campaign.state import State
from pipeline.errors import PipelineError
from pipeline.experiment.tree import name_process
from pipeline.llm.planner import LlmPlanner
from pipeline.records.campaign import Campaign
from pipeline.records.experiment import Candidate
from pipeline.records.folder import Folder
from pipeline.records.history import History

if TYPE_CHECKING:
    from pipeline.planners import Planning

# With `overlap` and scarce slots, this share of a round waits in the backlog, so that no slot waits for the planner.
PLANNED_AHEAD = 0.25


class Planner:
    """Serves all of a job's campaigns. It reads their `histories`, which the analyzer beside it keeps up to date."""

    def __init__(self, folder: Folder, histories: dict[str, History], llm_requests: Any) -> None:
        self._folder = folder
        self._histories = histories
        self._llm_requests = llm_requests
        self._algorithms: dict[str, Planning] = {}

    def plan(self, state: State) -> State:
        """Propose the next candidates, after any that an earlier job left unfinished or the journal has lost."""
        from pipeline.planners.confirmation import next_wave, noise_test  # The head imports this module too.

        name = state["campaign"]
        candidates: list[Candidate] = []
        if name not in self._histories:
            self._open(self._folder.campaigns[name])
            candidates += [*self._histories[name].pending.values(), *self._histories[name].race.pending]
        history = self._histories[name]
        # A campaign keeps its first round's size, even if a later job has another shape.
        size = history.round_size or history.spec.campaign.round_size(state["share"])
        history.spec.campaign.require_within_limit(size)
        if history.is_catching_up:
            candidates += history.owed
        elif history.missing:
            candidates += self._algorithms[name].replace_missing(history)
        elif (count := _wanted(history, size, state["share"])) > 0:
            candidates += self._algorithms[name].next(history, count, size)
            candidates += noise_test(history) if candidates else []
        elif history.owes_confirmation:
            candidates += next_wave(history)
        if not (candidates or history.pending or history.race.pending or history.reason_to_stop()):
            raise PipelineError("the planner found nothing more to try")
        return {"candidates": candidates, "round_size": size}

    def release(self, name: str) -> None:
        """Forget a campaign that this job has finished with."""
        self._histories.pop(name, None)
        self._algorithms.pop(name, None)

    def _open(self, campaign: Campaign) -> None:
        from pipeline.planners import Planning  # The head imports this module too, and plans nothing.

        name_process("planner")
        llm_planner = None
        if campaign.spec.campaign.planner == "llm":
            llm_planner = LlmPlanner(campaign, connect(campaign, self._llm_requests))
        self._histories[campaign.id] = campaign.history()
        self._algorithms[campaign.id] = Planning(campaign.spec, campaign.frozen.base, llm_planner, campaign.functions)


def _wanted(history: History, size: int, share: int) -> int:
    """How many new candidates to propose now."""
    search = history.spec.campaign
    if history.reason_to_stop() or ((history.pending or history.race.pending) and not search.overlap):
        return 0
    ahead = math.ceil(PLANNED_AHEAD * size) if search.overlap and size >= share else 0
    return min(size + ahead - len(history.pending), search.rounds * size - history.planned)

"""The analyzer agent: it ranks a round's runs, looks at the champion's output, and decides whether to go on."""

import functools
import io
from collections.abc import Callable

from pipeline.campaign.board import OutputStore
from pipeline.campaign.state import State
from pipeline.records.campaign import Campaign
from pipeline.records.folder import Folder
from pipeline.records.history import History


class Analyzer:
    """Serves all of a job's campaigns. `attach` opens the store of bulk output that has a given address."""

    def __init__(self, folder: Folder, histories: dict[str, History], attach: Callable[[str], OutputStore]) -> None:
        self._folder = folder
        self._histories = histories
        self._attach = attach

    def analyze(self, state: State) -> State:
        campaign, history = self._folder.campaigns[state["campaign"]], self._histories[state["campaign"]]
        before = history.champion
        history.update(state["outcomes"])
        champion = history.champion
        if champion and champion.has_output:
            is_described = champion is before and campaign.outputs.description(champion.id) is not None
            if not is_described:
                self._describe_output(campaign, champion.id, state)
        over = campaign.settle(history)
        return {"candidates": [], "outcomes": [], "champion_output": None, "over": over}

    def _describe_output(self, campaign: Campaign, champion: str, state: State) -> None:
        """Read the arrays by their key. Those that the DDict had no room for, or an earlier job made, are in a file."""
        from pipeline.analysis.arrays import describe  # The head imports this module too, and needs no NumPy.

        if held := state["champion_output"]:
            store = self._store(state["store"])
            campaign.outputs.save_description(champion, describe(io.BytesIO(store.read(held))))
            store.free(held)
        elif (path := campaign.outputs.of_champion(champion)).exists():
            campaign.outputs.save_description(champion, describe(path))

    @functools.cached_property
    def _store(self) -> Callable[[str], OutputStore]:
        return functools.cache(self._attach)

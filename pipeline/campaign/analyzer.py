"""The analyzer agent: it ranks a round's runs, looks at the champion's output, and decides whether to go on."""

import io
import logging
import zipfile
from collections.abc import Callable
from pathlib import Path

from pipeline.campaign.board import HeldOutput, OutputStore
from pipeline.campaign.state import State
from pipeline.records.campaign import Campaign
from pipeline.records.folder import Folder
from pipeline.records.history import History

logger = logging.getLogger(__name__)


class Analyzer:
    """Serves all of a job's campaigns. `attach` opens the store of bulk output that has a given address."""

    def __init__(self, folder: Folder, histories: dict[str, History], attach: Callable[[str], OutputStore]) -> None:
        self._folder = folder
        self._histories = histories
        self._attach = attach
        self._store: OutputStore | None = None

    def analyze(self, state: State) -> State:
        """Take the outcomes into the history, which ranks them. Only the best runs' output is kept."""
        campaign, history = self._folder.campaigns[state["campaign"]], self._histories[state["campaign"]]
        history.update(state["outcomes"])
        champion, held = history.champion, state["champion_output"]
        has_arrays = champion is not None and champion.has_output and not campaign.outputs.is_lost(champion)
        if champion and has_arrays and (held or campaign.outputs.description(champion.id) is None):
            self._describe_output(campaign, champion.id, held, state["store"])
        over = campaign.settle(history)
        return {"candidates": [], "outcomes": [], "champion_output": None, "over": over}

    def _describe_output(self, campaign: Campaign, champion: str, held: HeldOutput | None, address: str) -> None:
        """Read the arrays by their key. Those that the DDict had no room for, or an earlier job made, are in a file."""
        from pipeline.analysis.arrays import describe  # The head imports this module too, and needs no NumPy.

        npz: Path | io.BytesIO = campaign.outputs.of_champion(champion)
        if held:
            store = self._store = self._store or self._attach(address)
            npz = io.BytesIO(store.read(held))
            store.free(held)
        try:
            arrays = describe(npz)
        except (OSError, ValueError, zipfile.BadZipFile) as error:
            logger.warning("%s: the output of %s cannot be described: %s", campaign.id, champion, error)
        else:
            campaign.require_lease()
            campaign.outputs.save_description(champion, arrays)

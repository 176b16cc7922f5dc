"""A campaign's records, opened so that a large one takes little memory."""

from pipeline.analysis.shelf import Shelf
from pipeline.records.campaign import Campaign
from pipeline.records.experiment import Experiment
from pipeline.records.trace_index import TraceIndex


def outputs_of(run: Experiment) -> dict[str, float]:
    """Each metric's last value, and the scalars that it returned. The run must not be lean."""
    return run.metrics | run.outputs


class Recording:
    """The journal is read at once, and so before the traces: a job writes them in the opposite order.

    The outputs that its lean history drops are kept on the `shelf`, if there is one.
    """

    def __init__(self, campaign: Campaign, shelf: Shelf | None = None) -> None:
        self.campaign = campaign
        self._shelf = shelf
        self._places: dict[str, int] = {}
        self.history = campaign.lean_history(self._put_aside)
        self.traces = TraceIndex(campaign.traces_path, self.history.retries)

    def _put_aside(self, run: Experiment) -> None:
        if self._shelf:
            self._places[run.id] = self._shelf.put(outputs_of(run))

    def outputs_of(self, run: Experiment) -> dict[str, float]:
        """Of any run of the history. A lean one needs the shelf."""
        if isinstance(run, Experiment) or not self._shelf:
            return outputs_of(run)
        outputs: dict[str, float] = self._shelf.get(self._places[run.id])
        return outputs

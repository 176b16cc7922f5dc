"""A campaign's records, opened so that a large one takes little memory."""

from collections.abc import Callable

from pipeline.analysis.growth import Growth, growth_of
from pipeline.analysis.shelf import Shelf
from pipeline.records.campaign import Campaign
from pipeline.records.experiment import Experiment
from pipeline.records.journal import Entry
from pipeline.records.trace_index import TraceIndex


def outputs_of(run: Experiment) -> dict[str, float]:
    """Each metric's last value, and the scalars that it returned. The run must not be lean."""
    return run.metrics | run.outputs


class RunOutputs:
    """Keeps the outputs that a lean history drops, and how much the `guarded` metrics grew."""

    def __init__(self, guarded: set[str]) -> None:
        self._guarded = guarded
        self._growths: dict[int, Growth] = {}  # By place on the shelf.
        self._shelf = Shelf[dict[str, float]]()
        self._places: dict[str, int] = {}

    def put_aside(self, run: Experiment) -> None:
        self._places[run.id] = place = self._shelf.put(outputs_of(run))
        self._growths[place] = growth_of(run, self._guarded)

    def growth_of(self, run: Experiment) -> Growth:
        """The run may be lean or whole."""
        return growth_of(run, self._guarded) if isinstance(run, Experiment) else self._growths[self._places[run.id]]

    def of(self, run: Experiment) -> dict[str, float]:
        """The run may be lean or whole."""
        return outputs_of(run) if isinstance(run, Experiment) else self._shelf.get(self._places[run.id])


class Recording:
    """The journal is read at once, and so before the traces: a job writes them in the opposite order.

    `outputs` has those of the lean runs only if it `keeps_outputs`. `on_entry` is given each entry of the journal.
    """

    def __init__(
        self, campaign: Campaign, keeps_outputs: bool = False, on_entry: Callable[[Entry], None] | None = None
    ) -> None:
        self.campaign = campaign
        self.outputs = RunOutputs(campaign.spec.abort.guarded)
        self.history = campaign.lean_history(self.outputs.put_aside if keeps_outputs else None, on_entry)
        self.traces = TraceIndex(campaign.traces_path, self.history.retries)

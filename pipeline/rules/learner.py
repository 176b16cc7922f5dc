"""Drawing each round's lessons from the runs of the rounds before it."""

from collections.abc import Iterable

from pipeline.records.experiment import Experiment
from pipeline.rules.lessons import Lessons
from pipeline.rules.medians import Peers
from pipeline.study.model import CampaignSpec

# So that learning does not slow as a campaign grows, it looks only at the latest runs and at the best ones.
LATEST_RUNS = 200
BEST_RUNS = 20


class Learner:
    """Begins with `runs`. The caller gives `peers` the traces that it needs. Ask about rounds in rising order."""

    def __init__(self, spec: CampaignSpec, runs: Iterable[Experiment] = (), peers: Peers | None = None) -> None:
        self.peers = peers or Peers(spec.abort)
        self._spec = spec
        self._runs: dict[str, Experiment] = {}
        for run in runs:
            self.add(run)

    def add(self, run: Experiment) -> None:
        """Take in a run that has its final outcome."""
        if run.curves:
            self._runs[run.id] = run

    def lessons(self, number: int) -> Lessons:
        """For the runs of round `number`."""
        runs = self._examples(number)
        del runs
        return Lessons(baselines=self.peers.baselines(number))

    def _examples(self, number: int) -> list[Experiment]:
        """The runs to learn from, in order of id. The other runs of earlier rounds are forgotten."""
        earlier = sorted((run for run in self._runs.values() if run.round < number), key=lambda run: run.order)
        scored = [run for run in earlier if run.score is not None]
        scored.sort(key=lambda run: -self._spec.experiment.sign * (run.score or 0))
        kept = {run.id for run in [*earlier[-LATEST_RUNS:], *scored[:BEST_RUNS]]}
        for run in earlier:
            if run.id not in kept:
                del self._runs[run.id]
        return [run for run in earlier if run.id in kept]

"""Drawing each round's lessons from the runs of the rounds before it."""

from collections.abc import Iterable, Sequence

from pipeline.records.experiment import Experiment
from pipeline.records.front import front_of, is_feasible
from pipeline.records.standing import best_first
from pipeline.rules.deadline import learn_deadline
from pipeline.rules.lessons import Lessons
from pipeline.rules.medians import Peers
from pipeline.rules.pruning import Cutoffs
from pipeline.rules.threshold import learn_threshold
from pipeline.study.model import CampaignSpec

# So that learning does not slow as a campaign grows, it looks only at the latest runs and at the best ones.
LATEST_RUNS = 200
BEST_RUNS = 20


class Learner:
    """Begins with `runs`. The caller gives `peers` the traces that it needs. Ask about rounds in rising order."""

    def __init__(self, spec: CampaignSpec, runs: Iterable[Experiment] = (), peers: Peers | None = None) -> None:
        self.peers = peers or Peers(spec.abort)
        self._spec = spec
        self._learns = bool(spec.abort.outlined or spec.abort.prunes)
        self._runs: dict[str, Experiment] = {}
        for run in runs:
            self.add(run)

    def add(self, run: Experiment) -> None:
        """Take in a run that has its final outcome."""
        if self._learns:
            self._runs[run.id] = run

    def lessons(self, number: int) -> Lessons:
        """For the runs of round `number`."""
        spec, runs = self._spec, self._examples(number)
        return Lessons(
            baselines=self.peers.baselines(number),
            cutoffs=_cutoffs(spec, runs),
            threshold=learn_threshold(spec, runs),
            deadline=learn_deadline(spec, runs),
        )

    def _examples(self, number: int) -> list[Experiment]:
        """The runs to learn from, in order of id. The other runs of earlier rounds are forgotten."""
        earlier = sorted((run for run in self._runs.values() if run.round < number), key=lambda run: run.order)
        kept = examples(earlier, self._spec)
        for name in {run.id for run in earlier} - {run.id for run in kept}:
            del self._runs[name]
        return kept


def examples(runs: Sequence[Experiment], spec: CampaignSpec) -> list[Experiment]:
    """Of runs in order of id, those that are learnt from, in the same order."""
    older, latest = runs[:-LATEST_RUNS], runs[-LATEST_RUNS:]
    feasible = [run for run in older if is_feasible(run, spec)]
    front = front_of(feasible, spec) if spec.experiment.has_front else []
    best = {run.id for run in (*best_first(feasible, spec.experiment.sign)[:BEST_RUNS], *front)}
    return [*(run for run in older if run.id in best), *latest]


def rivals(runs: Sequence[Experiment], spec: CampaignSpec) -> list[Experiment]:
    """All but the finished runs that are not feasible. No run has to beat those, however well they scored."""
    return [run for run in runs if run.score is None or is_feasible(run, spec)]


def _cutoffs(spec: CampaignSpec, runs: Sequence[Experiment]) -> Cutoffs | None:
    if not spec.abort.prune or spec.experiment.has_front:
        return None
    from pipeline.rules.forecast import Forecast  # It brings NumPy, which other campaigns' supervisors do without.

    return Forecast(spec.abort.prune, rivals(runs, spec), spec.experiment.sign).cutoffs()

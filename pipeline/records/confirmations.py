"""A campaign's confirming runs: repeats of its best runs with other seeds."""

from pipeline.records.experiment import Candidate, Experiment, Status


class Confirmations:
    """Any of the journal's lines may have been lost, and the order in which runs ended does not matter."""

    def __init__(self) -> None:
        self.pending: dict[str, Candidate] = {}
        self.not_feasible: set[str] = set()  # Of those that have ended, the ones that could not have been champion.
        self._ended: dict[str, Experiment] = {}

    def plan(self, candidate: Candidate) -> None:
        if candidate.id not in self._ended:
            self.pending[candidate.id] = candidate

    def add(self, run: Experiment, is_feasible: bool) -> bool:
        """Take in a run that ended, and say if it is news. Interrupted, it waits. A failure may have been retried."""
        if run.status is Status.INTERRUPTED:
            self.plan(run.as_candidate())
            return True
        if (before := self._ended.get(run.id)) and (before.status is not Status.FAILED or before == run):
            return False
        self.not_feasible.discard(run.id)
        self.pending.pop(run.id, None)
        self._ended[run.id] = run
        if not is_feasible:
            self.not_feasible.add(run.id)
        return True

    def retry(self, candidate: Candidate) -> None:
        """Take back a failure."""
        if (run := self._ended.get(candidate.id)) and run.status is Status.FAILED:
            del self._ended[run.id]
            self.not_feasible.remove(run.id)
            self.plan(candidate)

    def result_of(self, experiment: str) -> Experiment | None:
        return self._ended.get(experiment)

    @property
    def ended(self) -> list[Experiment]:
        """In the order in which they were planned."""
        return sorted(self._ended.values(), key=number_of)


def number_of(candidate: Candidate) -> int:
    return candidate.confirming.number if candidate.confirming else 0

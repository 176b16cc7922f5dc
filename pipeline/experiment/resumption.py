"""Whether an attempt starts afresh or goes on from a checkpoint, and whether that checkpoint was any good."""

from collections.abc import Iterator
from dataclasses import replace

from pipeline.experiment import command
from pipeline.experiment.order import Order
from pipeline.experiment.outcome import Exit, Outcome, final_outcome
from pipeline.experiment.progress import Progress
from pipeline.records.experiment import Report, Status
from pipeline.study.abort import PRUNE

# A resumed solver that fails, diverges or converges within so many steps is taken to have read a damaged checkpoint.
DOUBTED_STEPS = 2


class Resumption:
    """Making one gets the run's folder ready. Without `experiment.resume`, that is all that it does."""

    def __init__(self, order: Order) -> None:
        self._attempts = order.attempts if order.spec.experiment.resume else None
        if self._attempts and not order.folder.is_dir():  # The checkpoint has gone with it.
            self._attempts.set_aside()
        self._progress = Progress(self._attempts.reports_path, order.identity) if self._attempts else None
        self._advanced_mark = order.advanced_mark
        self._alarms = order.spec.abort.alarms
        self.resumes = bool(self._progress and self._progress.resumes)
        if not self.resumes:
            command.prepare_folder(order)

    @property
    def seconds(self) -> float:
        """What the run keeps of earlier attempts. It is known once the solver has reported."""
        return self._progress.seconds if self._progress else 0.0

    @property
    def steps(self) -> float:
        return self._progress.steps if self._progress else 0

    def solver_starts(self) -> None:
        """The set-up is whole, so a later attempt can do without it."""
        if self._progress and not self.resumes:
            self._progress.begin()

    def rejoin(self, first: Report | None) -> Iterator[Report]:
        return self._progress.rejoin(first) if self._progress else iter(())

    def add(self, seconds: float, step: float, metrics: dict[str, float]) -> None:
        if self._progress:
            self._progress.add(seconds, step, metrics)

    def flush(self) -> None:
        if self._progress:
            self._progress.flush()
            if self._advanced_mark and self._progress.has_advanced:
                self._advanced_mark.touch()
                self._advanced_mark = None

    def reconsider(self, exit: Exit, timed_out: bool) -> Exit:
        """The account of an attempt that no flag stopped. A bad checkpoint is not the parameters' fault."""
        if not (self._attempts and self._progress):
            return exit
        self.flush()
        new_steps = self._progress.new_steps
        has_failed = exit.result is not None and exit.result.status is Status.FAILED and not (timed_out and new_steps)
        # Without a new step, a verdict on a metric comes from the reports that were played back.
        # What has been learnt about pruning judges the whole run so far, and so says nothing of its checkpoint.
        verdict = exit.verdict or (exit.result.verdict if exit.result else None)
        has_broken_a_rule = verdict and verdict.rule != PRUNE and (new_steps > 0 or verdict.rule in self._alarms)
        if not (has_failed or has_broken_a_rule):
            return exit
        if not self.resumes:
            self._attempts.take_back_doubt()
        elif new_steps <= DOUBTED_STEPS and self._attempts.may_doubt():
            self._attempts.doubt()
            reason = f"it starts afresh, because its checkpoint seems damaged: {final_outcome(exit).reason}"
            return replace(exit, result=Outcome(Status.INTERRUPTED, reason), is_void=True)
        return exit

    def may_go_on_after(self, exit: Exit) -> bool:
        """Whether a later attempt may use the folder as it is. A failure may turn out to be the machine's."""
        return bool(self._progress and exit.result and exit.result.status is not Status.DONE)

    def close(self) -> None:
        if self._progress:
            self._progress.close()

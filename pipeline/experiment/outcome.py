"""How a run ended. Several parties may have a say in that, and `final_outcome` alone decides between them."""

from dataclasses import dataclass, field, replace

from pipeline.records.curve import Curve
from pipeline.records.experiment import Audit, Idle, Status, Verdict


@dataclass(frozen=True)
class Outcome:
    status: Status
    reason: str = ""
    score: float | None = None
    verdict: Verdict | None = None
    audit: Audit | None = None
    infeasible: bool = False
    outputs: dict[str, float] = field(default_factory=dict)  # The scalars that a function returned.
    has_output: bool = False  # The solver returned arrays, whether or not they were worth storing.

    @classmethod
    def aborted(cls, verdict: Verdict) -> "Outcome":
        return cls(Status.ABORTED, verdict.in_words, verdict=verdict)

    def after(self, convergence: Verdict) -> "Outcome":
        """This result of scoring a run that has converged."""
        if self.status is Status.INTERRUPTED:
            return self
        reason = f"{convergence.in_words}, but {self.reason}" if self.reason else convergence.in_words
        return replace(self, reason=reason, verdict=convergence)


SAVED = Outcome(Status.INTERRUPTED, "it ended after its checkpoint signal")


@dataclass(frozen=True)
class Reprieve:
    """An audited run as it was when it broke a rule. It was let go on, to see whether the rule was right."""

    verdict: Verdict
    metrics: dict[str, float]
    steps: float
    seconds: float
    final_steps: float = 0


@dataclass(frozen=True)
class Exit:
    """The keeper's account of a run whose processes have gone."""

    result: Outcome | None = None  # How it ended by itself, converged or at a limit. None if it was aborted or flagged.
    verdict: Verdict | None = None
    reprieve: Reprieve | None = None
    remark: str = ""
    idle_rules: dict[str, Idle] = field(default_factory=dict)
    trends: dict[str, int] = field(default_factory=dict)
    curves: dict[str, Curve] = field(default_factory=dict)
    output_stored: bool = False  # In the DDict, or else in its file.
    is_void: bool = False  # It began from a damaged checkpoint, so its reports say nothing of the parameters.
    was_told_to_save: bool = False
    full_disk: bool = False
    step_limit: bool = False  # Slurm lets this job start no more launchers.
    started: float = 0.0
    seconds: float = 0.0  # Of this attempt alone.
    resumed_seconds: float = 0.0  # What it has kept of earlier attempts.
    resumed_steps: float = 0

    @classmethod
    def interrupted(cls, reason: str, full_disk: bool = False) -> "Exit":
        return cls(Outcome(Status.INTERRUPTED, reason), full_disk=full_disk)


def final_outcome(exit: Exit, verdict: Verdict | None = None, stop: Outcome | None = None) -> Outcome:
    """The outcome to record. `verdict` is the supervisor's own, and `stop` any other reason that it raised the flag.

    The first of these that applies wins:

    1. The supervisor interrupted the run. The job was ending or the disk was full, so nothing else can be trusted.
       The same holds if the keeper has found the attempt void.
    2. A rule's verdict. It follows from the trace alone, so it stands however the run went on, and whoever saw it.
       That a run has converged comes with its result, as only the keeper can score it.
    3. The supervisor's other reasons: a judge, a person or a hang.
    4. The run's own result.

    An audited run keeps the verdict that it was reprieved from, and its real end becomes the audit.
    """
    verdict = verdict or exit.verdict
    if stop and stop.status is Status.INTERRUPTED:
        end = stop
    elif exit.is_void and exit.result:
        end = exit.result
    elif verdict:
        end = Outcome.aborted(verdict)
    elif exit.result and exit.result.verdict:
        end = exit.result
    elif stop:
        end = stop
    elif exit.result:
        end = exit.result
    else:
        raise ValueError("the run was stopped, but nobody gives a reason")

    if exit.reprieve and end.status is not Status.INTERRUPTED:
        was_cut_short = end is stop and end.status is Status.ABORTED  # Then nobody knows how it would have ended.
        extra_s = exit.seconds - exit.reprieve.seconds
        audit = Audit(status=end.status, score=end.score, steps=exit.reprieve.final_steps, extra_seconds=extra_s)
        end = replace(Outcome.aborted(exit.reprieve.verdict), audit=None if was_cut_short else audit)
    if exit.remark:
        end = replace(end, reason=f"{end.reason}\n{exit.remark}".lstrip())
    return end

"""An experiment, from its proposal to its outcome."""

import re
from enum import StrEnum
from typing import Self

from pydantic import model_validator

from pipeline.records.curve import Curve
from pipeline.records.files import Record
from pipeline.study.base import Value

# A step number, and the metrics reported at it.
Report = tuple[float, dict[str, float]]


# The names of the verdicts that no rule of the study made.
OUTSIDE_RULES = ("judge", "manual")


class Status(StrEnum):
    DONE = "done"
    ABORTED = "aborted"  # A rule, a judge or a person stopped it.
    FAILED = "failed"  # The solver crashed, timed out or gave no finite score.
    INTERRUPTED = "interrupted"  # Our side or the machine stopped it; it runs again.


class StopCause(StrEnum):
    """Why a run was stopped. A converged run is done, unless it cannot be scored. The others are aborted."""

    DIVERGED = "diverged"
    PRUNED = "pruned"  # It was sound, but could not win.
    CONVERGED = "converged"
    JUDGE = "judge"
    MANUAL = "manual"


CAUSE_OF_ACTION = {"abort": StopCause.DIVERGED, "prune": StopCause.PRUNED, "finish": StopCause.CONVERGED}


# Formats 1 to 3 name a verdict's rule but not its kind, which shows only in these words of `stall` and `median`.
_STORED_PRUNING = re.compile(r" (has not improved on \S+ since step|is worse than the median of finished runs,) ")


class Idle(StrEnum):
    """Why a rule could not have fired in a run, whatever the values."""

    WARMUP = "warmup"  # The run never left the rule's warm-up.
    SHORT = "short"  # It had fewer steps after that than the rule needs.


class Verdict(Record):
    """Why a run was stopped, and at which step."""

    rule: str
    step: int | float
    evidence: str
    metric: str | None = None
    value: float | None = None
    cause: StopCause | None = None  # Formats 1 to 3 store none. It is then filled in.

    @model_validator(mode="after")
    def _has_a_cause(self) -> Self:
        if self.cause is None:
            self.cause = self.implied_cause
            self.model_fields_set.discard("cause")
        return self

    @property
    def predates_actions(self) -> bool:
        """Whether it was stored before rules had an `action`, and so without a cause."""
        return "cause" not in self.model_fields_set

    @property
    def implied_cause(self) -> StopCause:
        """What follows from the kind of rule, for a rule without an `action`."""
        if self.rule in OUTSIDE_RULES:
            return StopCause(self.rule)
        is_behind = self.value is not None and _STORED_PRUNING.search(self.evidence)
        return StopCause.PRUNED if is_behind else StopCause.DIVERGED

    @property
    def in_words(self) -> str:
        return f"{self.rule}: {self.evidence} at step {self.step}"


CONFIRM = "confirm"  # The proposer of a confirming run.


class Confirming(Record):
    """Marks a run that repeats another with a new seed. It has that run's round and index, but is in no round."""

    number: int  # Among the campaign's confirming runs, from 1.
    # How the campaign stood when it was planned.
    after: int  # The runs that had ended.
    leader: str
    expected: dict[str, float]  # What it gives if the solver is exact.


class Candidate(Record):
    """Parameters proposed for one experiment, the fixed ones included."""

    round: int
    index: int
    params: dict[str, Value]
    proposer: str
    rationale: str = ""
    confirming: Confirming | None = None

    @property
    def id(self) -> str:
        suffix = f"-c{self.confirming.number}" if self.confirming else ""
        return f"it{self.round}-e{self.index}{suffix}"

    @property
    def original(self) -> str:
        """The id of the run that it confirms, or else its own."""
        return f"it{self.round}-e{self.index}"

    @property
    def order(self) -> tuple[int, int]:
        return self.round, self.index


class Audit(Record):
    """How a run that had broken a rule ended when it was let go on, and the time that this took."""

    status: Status
    score: float | None = None
    steps: int | float
    extra_seconds: float


class Experiment(Candidate):
    """A run that has ended. `initial` and `metrics` have each metric's first and last value, up to any verdict."""

    status: Status
    score: float | None = None
    reason: str = ""
    verdict: Verdict | None = None
    audit: Audit | None = None
    steps: int | float = 0  # The work done, as `StepCounter` counts it.
    last_step: int | float | None = None  # As the solver numbered it. Format 1 has this under `steps`.
    stride: int | float | None = None
    idle_rules: dict[str, Idle] = {}
    trends: dict[str, int] = {}  # By rule, the sign of its metric's change since the warm-up.
    infeasible: bool = False  # It failed by giving an infinite score, which is the solver's own answer.
    reports: int = 0
    metrics: dict[str, float] = {}
    initial: dict[str, float] = {}
    outputs: dict[str, float] = {}  # The scalars that it returned, but for the score.
    seed: int | None = None  # Formats 1 to 4 have none.
    curves: dict[str, Curve] = {}  # Of the metrics that are learnt from, up to any verdict.
    has_output: bool = False
    node: str = ""
    started: float = 0.0
    seconds: float = 0.0
    core_seconds: float = 0.0  # Of this attempt alone.
    # The part of `seconds` and `steps` that earlier, interrupted attempts did, whose own lines have their cost.
    resumed_seconds: float = 0.0
    resumed_steps: int | float = 0

    @property
    def cause(self) -> StopCause | None:
        """Every aborted run has one. An earlier result in a table may have no verdict."""
        if self.verdict:
            return self.verdict.cause
        return StopCause.DIVERGED if self.status is Status.ABORTED else None

    @property
    def values(self) -> dict[str, float]:
        """What objectives and constraints can name: each metric's last value, what it returned, and its score."""
        return self.metrics | self.outputs | ({} if self.score is None else {"score": self.score})

    @property
    def fate(self) -> str:
        """Its status in a word for the user, to whom a pruned run must not look like one that diverged."""
        return StopCause.PRUNED.value if self.cause is StopCause.PRUNED else self.status.value

    @property
    def ended_at(self) -> float:
        return self.started + self.seconds - self.resumed_seconds

    def as_candidate(self) -> Candidate:
        return Candidate(**{name: getattr(self, name) for name in Candidate.model_fields})

"""An experiment, from its proposal to its outcome."""

from enum import StrEnum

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
    """Why a run was stopped. A converged run is done, and the others are aborted."""

    DIVERGED = "diverged"
    PRUNED = "pruned"  # It was sound, but could not win.
    CONVERGED = "converged"
    JUDGE = "judge"
    MANUAL = "manual"


CAUSE_OF_ACTION = {"abort": StopCause.DIVERGED, "prune": StopCause.PRUNED, "finish": StopCause.CONVERGED}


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
    cause: StopCause | None = None  # Formats 1 to 3 have none.


class Candidate(Record):
    """Parameters proposed for one experiment, the fixed ones included."""

    round: int
    index: int
    params: dict[str, Value]
    proposer: str
    rationale: str = ""

    @property
    def id(self) -> str:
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
        return self.verdict.cause if self.verdict else None

    @property
    def ended_at(self) -> float:
        return self.started + self.seconds - self.resumed_seconds

    def as_candidate(self) -> Candidate:
        return Candidate(**{name: getattr(self, name) for name in Candidate.model_fields})

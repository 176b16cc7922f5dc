"""What a keeper is asked to run, and what it answers."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pipeline.records.experiment import Audit, Idle, Status, Verdict
from pipeline.rules import Baselines
from pipeline.study.model import CampaignSpec


def batch_s(spec: CampaignSpec) -> float:
    """How often a run's reports are passed on to the supervisor."""
    return 1.0 if spec.llm.judge == "off" else 0.1


@dataclass(frozen=True)
class Order:
    """One attempt at one experiment. `key` is unique in the job."""

    key: str
    spec: CampaignSpec
    base: Path
    params: dict[str, Any]
    folder: Path
    staged_path: Path
    inputs: dict[str, Path] = field(default_factory=dict)
    empty_folders: list[str] = field(default_factory=list)
    baselines: Baselines = field(default_factory=dict)
    launcher: list[str] = field(default_factory=list)
    mark: str = ""
    audited: bool = False  # If a rule condemns it, it goes on all the same.
    until_first_report: bool = False  # It is only to show that a run can start.


@dataclass
class Outcome:
    """How a run ended. Sent the other way, it is the request to end it so."""

    status: Status
    reason: str = ""
    score: float | None = None
    verdict: Verdict | None = None
    audit: Audit | None = None
    metrics: dict[str, float] | None = None  # At the verdict, if the run went on after it.
    steps: float | None = None  # The same.
    idle_rules: dict[str, Idle] = field(default_factory=dict)
    trends: dict[str, int] = field(default_factory=dict)
    infeasible: bool = False
    has_output: bool = False
    full_disk: bool = False
    started: float = 0.0
    seconds: float = 0.0

    @classmethod
    def aborted(cls, verdict: Verdict) -> "Outcome":
        return cls(Status.ABORTED, f"{verdict.rule}: {verdict.evidence} at step {verdict.step}", verdict=verdict)

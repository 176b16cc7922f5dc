"""What a keeper is asked to run."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pipeline.experiment.attempts import Attempts
from pipeline.rules import Lessons
from pipeline.study.model import CampaignSpec
from pipeline.study.placeholders import RUN_SEED
from pipeline.study.stored_function import Functions

BATCH_S = 1.0
BATCH_WITH_JUDGE_S = 0.1
SEED_VARIABLE = "PIPELINE_SEED"


def batch_s(spec: CampaignSpec) -> float:
    """How often a run's reports are passed on to the supervisor."""
    return BATCH_S if spec.llm.judge == "off" else BATCH_WITH_JUDGE_S


@dataclass(frozen=True)
class Order:
    """One attempt at one experiment. `key` is unique in the job."""

    key: str
    spec: CampaignSpec
    base: Path
    params: dict[str, Any]
    seed: int
    folder: Path
    output_path: Path  # Where its bulk output goes if the DDict is not to hold it.
    attempts_home: Path | None = None  # Without one, nothing of an earlier attempt is kept.
    identity: str = ""  # An attempt resumes only from one that had the same.
    advanced_mark: Path | None = None  # Made once a run that can resume has got further than before.
    score_to_match: float | None = None  # A run that scores worse cannot become champion, so its output is dropped.
    inputs: dict[str, Path] = field(default_factory=dict)
    functions: Functions = field(default_factory=dict)
    empty_folders: list[str] = field(default_factory=list)
    lessons: Lessons = field(default_factory=Lessons)
    launcher: list[str] = field(default_factory=list)
    gpu_variable: str = "CUDA_VISIBLE_DEVICES"
    gpu_shares: list[str] = field(default_factory=list)  # By a rank's number on its node. Without any, each sees all.
    mark: str = ""
    audited: bool = False  # If it breaks a rule, it goes on all the same.
    waits_for_flag: bool = False  # The keeper leaves the rules on metrics to the supervisor.
    until_first_report: bool = False  # It is only to show that a run can start.
    is_confirming: bool = False  # Its seed replaces one that the solver's module sets as it is imported.

    @property
    def placeholders(self) -> dict[str, Any]:
        """What commands and templates are filled with. A parameter may have any name, and so comes last."""
        return {RUN_SEED: self.seed, **self.params}

    @property
    def attempts(self) -> Attempts | None:
        return Attempts(self.folder, self.attempts_home) if self.attempts_home else None

    @property
    def is_for_keeper_alone(self) -> bool:
        """The supervisor cannot judge a run that may break rules, or converge in a way that no report shows."""
        return self.audited or any(rule.text or rule.function for rule in self.spec.abort.finishing.values())

    def could_lead_with(self, score: float | None) -> bool:
        """On a front any score could lead, and so could an unknown one. But none matches a control's infinity."""
        if self.score_to_match is None:
            return True
        solver = self.spec.experiment
        if score is None or solver.has_front:
            return solver.sign * self.score_to_match < math.inf
        return solver.sign * score >= solver.sign * self.score_to_match

"""The settings of one campaign: a study file with one point of its sweep applied."""

import math
import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from pipeline.study.abort import Abort
from pipeline.study.base import Count, Finite, Model, Positive, Whole, unknown
from pipeline.study.parameters import Parameter

MAX_EXPERIMENTS = 1_000_000
PLANNERS = ("gaussian", "random")


def _reference(text: str) -> str:
    if not re.fullmatch(r"(.+\.py|\w+(\.\w+)*):\w+", text):
        raise ValueError('expected "file.py:name" or "package.module:name"')
    return text


Reference = Annotated[str, AfterValidator(_reference)]


class Solver(Model):
    """The `[experiment]` table: what one experiment runs, and on how much of the machine."""

    function: Reference
    goal: Literal["maximize", "minimize"] = "maximize"
    cores: Annotated[Positive, Field(ge=0.001)] = 1.0
    timeout_s: Positive | None = None
    grace_s: Annotated[Finite, Field(ge=0)] = 2.0
    preload: bool = True

    @property
    def threads(self) -> int:
        return max(1, math.floor(self.cores))

    @property
    def sign(self) -> int:
        """What to multiply a score by so that larger is better."""
        return 1 if self.goal == "maximize" else -1


class Search(Model):
    """The `[campaign]` table: how candidates are chosen, and when to stop."""

    planner: str = "gaussian"
    candidates: Count | None = None
    rounds: Count = 10
    seed: Whole = 0
    target: Finite | None = None
    tolerance: Annotated[Finite, Field(ge=0)] | None = None

    @field_validator("planner")
    @classmethod
    def _known_planner(cls, name: str) -> str:
        if name not in PLANNERS:
            raise ValueError(unknown("planner", name, PLANNERS))
        return name

    @model_validator(mode="after")
    def _within_limit(self) -> Self:
        if (total := self.rounds * (self.candidates or 1)) > MAX_EXPERIMENTS:
            raise ValueError(
                f"rounds x candidates = {total:,}: a campaign holds at most {MAX_EXPERIMENTS:,} experiments"
            )
        return self

    @property
    def limits(self) -> dict[str, float | None]:
        """The settings that only say when to stop, and so may change when a campaign is resumed."""
        return {"rounds": self.rounds, "target": self.target, "tolerance": self.tolerance}


class Study(Model):
    """Everything that decides one campaign's course."""

    experiment: Solver
    parameters: dict[str, Parameter]
    campaign: Search = Field(default_factory=Search)
    abort: Abort = Field(default_factory=Abort)

    @field_validator("parameters")
    @classmethod
    def _something_to_search(cls, parameters: dict[str, Parameter]) -> dict[str, Parameter]:
        if not parameters:
            raise ValueError("expected at least one, such as rate = {low = 0.1, high = 1}")
        return parameters

    @property
    def free(self) -> dict[str, Parameter]:
        """The parameters that planners choose, by name so that their order in the file does not matter."""
        return {name: self.parameters[name] for name in sorted(self.parameters) if not self.parameters[name].fixed}

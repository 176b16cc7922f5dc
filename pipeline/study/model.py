"""The settings of one campaign: a study file with one point of its sweep applied."""

import functools
import hashlib
import math
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from pipeline.errors import InputError
from pipeline.study.abort import Abort
from pipeline.study.base import Count, Finite, Model, NotNegative, Positive, Value, Whole, shown, unknown
from pipeline.study.constraint_checks import problems_with
from pipeline.study.constraints import Constraint
from pipeline.study.llm import Llm
from pipeline.study.parameters import OTHER_SETTING_DISTANCE, Parameter
from pipeline.study.solver import Solver

MAX_EXPERIMENTS = 1_000_000
MAX_RUN_SEED = 900_000_000  # LAMMPS takes no larger one.
CONFIRMING_SHARE = 0.25  # Without `confirm`, up to this share of the runs are added for a noisy solver...
USUAL_CONFIRMING_RUNS = (10, 50)  # ...but within these bounds.
MIN_CANDIDATES = 4
PLANNERS = ("bayes", "gaussian", "random", "llm")
NEVER_REPEAT = ("bayes", "llm")

_constraint = functools.cache(Constraint)


def _readable(text: str) -> str:
    return _constraint(text).text


class Search(Model):
    """The `[campaign]` table: how candidates are chosen, and when to stop."""

    planner: str = "bayes"
    candidates: Count | None = None
    rounds: Count = 10
    seed: Whole = 0
    target: Finite | None = None
    tolerance: NotNegative | None = None
    core_hours: Positive | None = None
    confirm: Whole | None = None
    overlap: bool = False
    run_seed: Annotated[Whole, Field(le=MAX_RUN_SEED)] | None = None
    constraints: list[Annotated[str, AfterValidator(_readable)]] = []
    start: list[dict[str, Value]] = []
    prior: list[Annotated[str, Field(min_length=1)]] = []

    @field_validator("prior", "constraints", mode="before")
    @classmethod
    def _one_text_is_a_list(cls, texts: Any) -> Any:
        return [texts] if isinstance(texts, str) else texts

    @field_validator("planner")
    @classmethod
    def _known_planner(cls, name: str) -> str:
        if name not in PLANNERS and ":" not in name:
            raise ValueError(unknown("planner", name, [*PLANNERS, "file.py:Class"]))
        return name

    @model_validator(mode="after")
    def _within_limit(self) -> Self:
        total = self.rounds * (self.candidates or 1)
        if total > MAX_EXPERIMENTS:
            raise ValueError(
                f"rounds x candidates = {total:,}: a campaign holds at most {MAX_EXPERIMENTS:,} experiments"
            )
        return self

    def round_size(self, share: int) -> int:
        """The runs in a round, for a campaign that has `share` of its first job's slots."""
        return self.candidates or max(share, MIN_CANDIDATES, math.ceil(self.opening_runs / self.rounds))

    @property
    def opening_runs(self) -> int:
        """The runs that come before the planner's own: the best earlier result, and the points in `start`."""
        return bool(self.prior) + len(self.start)

    def require_within_limit(self, round_size: int) -> None:
        """Raise InputError if rounds of this size make too many runs. Without `candidates`, a job decides the size."""
        total = self.rounds * round_size
        if total > MAX_EXPERIMENTS:
            raise InputError(
                f"campaign.rounds = {self.rounds} makes {total:,} experiments, because campaign.candidates is left out "
                f"and so a round has {round_size:,}. A campaign holds at most {MAX_EXPERIMENTS:,}. "
                f"Give at most {MAX_EXPERIMENTS // round_size:,} rounds, or set campaign.candidates"
            )

    def confirming_runs(self, runs: int) -> int:
        """The most that may be spent on confirming the champion of a search with so many runs."""
        if self.confirm is not None:
            return self.confirm
        fewest, most = USUAL_CONFIRMING_RUNS
        return min(max(round(CONFIRMING_SHARE * runs), fewest), most)

    def seed_of(self, experiment: str) -> int:
        """The seed of the run with this id. It is positive, as some programs require."""
        digest = hashlib.sha256(f"{self.seed} {experiment}".encode()).digest()
        return int.from_bytes(digest) % MAX_RUN_SEED + 1

    @property
    def may_stop_early(self) -> bool:
        return any(value is not None for name, value in self.limits.items() if name not in ("rounds", "confirm"))

    @property
    def limits(self) -> dict[str, float | None]:
        """The settings that only say when to stop, and so may change when a campaign is resumed."""
        return {
            "rounds": self.rounds,
            "target": self.target,
            "tolerance": self.tolerance,
            "core_hours": self.core_hours,
            "confirm": self.confirm,
        }


class CampaignSpec(Model):
    """Everything that decides one campaign's course."""

    experiment: Solver
    parameters: dict[str, Parameter]
    campaign: Search = Field(default_factory=Search)
    abort: Abort = Field(default_factory=Abort, validate_default=True)
    llm: Llm = Field(default_factory=Llm)

    @field_validator("parameters")
    @classmethod
    def _something_to_search(cls, parameters: dict[str, Parameter]) -> dict[str, Parameter]:
        if not parameters:
            raise ValueError("expected at least one, such as rate = {low = 0.1, high = 1}")
        return parameters

    @field_validator("abort")
    @classmethod
    def _objectives_do_not_diverge(cls, abort: Abort, info: ValidationInfo) -> Abort:
        """Only an objective's last value counts, and infinity there means infeasible. A rule on it asks for more."""
        solver = info.data.get("experiment")
        if solver is None or not solver.names_objectives:
            return abort
        unwatched = [name for name in solver.objectives if name not in {*abort.watched, *abort.allow_nonfinite}]
        return abort.model_copy(update={"allow_nonfinite": [*abort.allow_nonfinite, *unwatched]})

    @model_validator(mode="after")
    def _watched_metrics_can_be_read(self) -> Self:
        solver = self.experiment
        if not solver.command:
            return self
        if unread := self.watched - solver.pattern_names:
            name = min(unread)
            raise ValueError(f"abort: no pattern reads it: {unknown('metric', name, sorted(solver.pattern_names))}")
        return self

    @model_validator(mode="after")
    def _constraints_fit(self) -> Self:
        for index, text in enumerate(self.campaign.constraints):
            for problem in problems_with(_constraint(text), self.parameters, self.experiment):
                raise ValueError(f"campaign.constraints.{index} = {shown(text)}: {problem}")
        return self

    @model_validator(mode="after")
    def _one_score_is_enough(self) -> Self:
        """These settings go by the best score, and a front has more than one."""
        search = self.campaign
        given = {
            "abort.prune": self.abort.prune,
            "campaign.target": search.target,
            "campaign.tolerance": search.tolerance,
        }
        for key, value in given.items():
            if value is not None and self.experiment.has_front:
                raise ValueError(
                    f"{key} = {shown(value)} goes by one score, but experiment.goal has several objectives, and a run "
                    "that is poor in one may be the best in another. Take it out, or keep one objective and put "
                    "limits on the others in campaign.constraints"
                )
        return self

    @model_validator(mode="after")
    def _starts_lie_in_the_space(self) -> Self:
        for index, start in enumerate(self.campaign.start):
            if problem := self.problem_with(start):
                raise ValueError(f"campaign.start.{index} has {problem}")
        return self

    @model_validator(mode="after")
    def _judge_has_a_grey_zone(self) -> Self:
        if self.llm.judge != "off" and not self.llm.grey_rules(self.abort).rules:
            raise ValueError(f"llm.judge = {self.llm.judge!r} needs an [abort] rule on a metric, or llm.grey_zone")
        return self

    def reaches_target(self, score: float | None) -> bool:
        sign, target = self.experiment.sign, self.campaign.target
        return score is not None and target is not None and sign * score >= sign * target

    @property
    def parameter_constraints(self) -> list[Constraint]:
        """Those that no run may break."""
        return [each for each in map(_constraint, self.campaign.constraints) if each.names <= self.parameters.keys()]

    @property
    def output_constraints(self) -> list[Constraint]:
        """Those that only a finished run can settle."""
        return [each for each in map(_constraint, self.campaign.constraints) if each.names - self.parameters.keys()]

    @property
    def constrained_outputs(self) -> set[str]:
        return {name for each in self.output_constraints for name in each.names} - self.parameters.keys()

    @property
    def needed_outputs(self) -> set[str]:
        """The names of the objectives, and of the outputs that constraints have."""
        return self.constrained_outputs | self.experiment.objectives.keys()

    @property
    def uses_llm(self) -> bool:
        return self.campaign.planner == "llm" or self.llm.judge != "off"

    @property
    def watched(self) -> set[str]:
        """The metrics that experiments must report, for the rules and for the judge."""
        if self.llm.judge == "off":
            return self.abort.watched
        return self.abort.watched | self.llm.grey_rules(self.abort).watched

    def problem_with(self, params: Mapping[str, Any]) -> str | None:
        """What is wrong with proposed parameters, if anything."""
        if problem := self.problem_with_ranges(params):
            return problem
        if broken := self.broken_by(params):
            point = self.completed(params)
            values = ", ".join(f"{name} = {shown(point[name])}" for name in sorted(broken.names))
            return f"{values}; expected values that keep the constraint {shown(broken.text)}"
        return None

    def broken_by(self, params: Mapping[str, Any]) -> Constraint | None:
        """The first constraint on parameters that these break, which must be within their ranges."""
        constraints = self.parameter_constraints
        point = self.completed(params) if constraints else {}
        return next((each for each in constraints if not each.holds(point)), None)

    def problem_with_ranges(self, params: Mapping[str, Any]) -> str | None:
        """The same as `problem_with`, but without regard to the constraints."""
        for name in [*params, *self.free]:
            if name not in self.parameters:
                return f"an {unknown('parameter', name, self.parameters)}"
            if name not in params or not self.parameters[name].holds(params[name]):
                return f"{name} = {shown(params.get(name))}; expected {self.parameters[name].domain}"
        return None

    def completed(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Valid parameters in the study's own order and types, with the fixed ones."""
        return {name: parameter.canonical(params.get(name)) for name, parameter in self.parameters.items()}

    def nearest(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Within the ranges, the parameters most like those of an earlier result or a run before an amendment."""
        return {name: parameter.stand_in(params.get(name)) for name, parameter in self.parameters.items()}

    def distance(self, params: Mapping[str, Any]) -> float:
        """How far `params` lie from `nearest`, in widths of a range. It is 0 if they are within the ranges."""
        distances = [
            parameter.distance(params.get(name))
            for name, parameter in self.parameters.items()
            if name in params or not parameter.fixed
        ]
        if params.keys() - self.parameters.keys():
            distances.append(OTHER_SETTING_DISTANCE)
        return max(distances, default=0.0)

    @property
    def starts(self) -> list[dict[str, Any]]:
        """The points to run first: `campaign.start`, or for `bayes` the one made of the parameters' own `start`."""
        if not self.own_starts:
            return self.campaign.start
        return [{name: p.from_unit(0.5) for name, p in self.free.items()} | self.own_starts]

    @property
    def own_starts(self) -> dict[str, Any]:
        """The parameters' own `start` values, if they make the first point."""
        if self.campaign.start or self.campaign.planner != "bayes":
            return {}
        return {name: free.canonical(free.start) for name, free in self.free.items() if free.start is not None}

    def with_fixed(self, values: Mapping[str, Any]) -> Self:
        fixed = {name: Parameter.model_validate({"value": value}) for name, value in values.items()}
        return self.model_copy(update={"parameters": self.parameters | fixed})

    @property
    def user_code(self) -> dict[str, tuple[str, str]]:
        """By setting, each Python callable that the study names, and the arguments that it is called with."""
        user_planner = self.campaign.planner if ":" in self.campaign.planner else None
        named = {
            "experiment.function": (self.experiment.function, "params, report"),
            "campaign.planner": (user_planner, "study"),
            "experiment.score": (self.experiment.score, "folder, trace"),
            **{f"abort.rules.{name}.function": (rule.function, "trace") for name, rule in self.abort.rules.items()},
        }
        return {setting: (reference, arguments) for setting, (reference, arguments) in named.items() if reference}

    @property
    def free(self) -> dict[str, Parameter]:
        """The parameters that planners choose, by name so that their order in the file does not matter."""
        return {name: self.parameters[name] for name in sorted(self.parameters) if not self.parameters[name].fixed}

"""A study's `[abort]` table."""

import math
from typing import Annotated, Any, Final, Literal, Self

from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator, model_validator

from pipeline.study.base import Count, Model, NotNegative, Number, Positive, Reference, Regex

ON_A_METRIC = ("above", "below", "growth", "drift", "stall", "median")
KINDS = (*ON_A_METRIC, "silence_s", "text", "function")
CAN_FINISH = ("above", "below", "stall", "text", "function")  # The others cannot show that a run has converged.
MAX_PEERS = 100  # The finished runs that a median rule compares with.
PRUNE = "prune"  # The name of the verdicts that stop a run because it cannot beat the champion.
BUILT_IN_VERDICTS = ("nonfinite", "judge", "manual")
AUTO: Final = "auto"  # The threshold that a campaign learns from its own runs.


def _number_or_auto(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    try:
        return validate(value)
    except ValidationError:  # It has one complaint for each side of the union.
        raise ValueError(f'expected a number, inf or "{AUTO}"') from None


Threshold = Annotated[Number | Literal["auto"], WrapValidator(_number_or_auto)]


class Rule(Model):
    """One `[abort.rules.NAME]` table. Exactly one of KINDS is set, or both bounds."""

    metric: str | None = None
    above: Number | None = None
    below: Number | None = None
    growth: Annotated[Number, Field(gt=1)] | None = None
    drift: Annotated[Number, Field(gt=0)] | None = None
    stall: Annotated[Number, Field(gt=0)] | None = None
    median: Count | None = None
    silence_s: Positive | None = None
    text: Regex | None = None
    function: Reference | None = None
    action: Literal["abort", "prune", "finish"] | None = None
    goal: Literal["maximize", "minimize"] | None = None  # Left out, lower is better, unless the runs gainsay that.
    min_change: NotNegative = 1e-3
    absolute: bool = False
    warmup: Number = -math.inf
    patience: Count | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        given = [kind for kind in KINDS if getattr(self, kind) is not None]
        if len(given) != 1 and given != ["above", "below"]:
            raise ValueError(f"has {' and '.join(given) or 'no test'}; expected one of {', '.join(KINDS)}")
        if given[0] in ON_A_METRIC and not self.metric:
            raise ValueError(f'{given[0]} needs the name of what to watch, as in metric = "residual"')
        if self.above is not None and self.below is not None and self.below >= self.above:
            raise ValueError(
                f"below = {self.below}, above = {self.above} would abort every run; expected below < above"
            )
        return self

    @model_validator(mode="after")
    def _action_fits(self) -> Self:
        if self.action == "finish" and self.kind not in CAN_FINISH:
            raise ValueError(
                f'action = "finish" would score a run that {self.kind} stops, and that does not show it to have '
                f"converged; expected one of {', '.join(CAN_FINISH)}"
            )
        if self.action == "finish" and self.above is not None and self.below is not None:
            raise ValueError(
                'action = "finish" takes one bound; put the one that a bad run breaks in a rule of its own'
            )
        if self.action == "prune" and self.silence_s:
            raise ValueError('action = "prune" is for sound runs, and a silent one may hang; expected "abort"')
        return self

    @property
    def kind(self) -> str:
        return next(kind for kind in KINDS if getattr(self, kind) is not None)

    @property
    def effect(self) -> str:
        """Its action. Left out, a run that is only behind or has stalled is pruned, and any other is aborted."""
        return self.action or ("prune" if self.stall or self.median else "abort")

    @property
    def assumes_goal(self) -> bool:
        return self.goal is None and bool(self.stall or self.median)

    @property
    def is_off(self) -> bool:
        """Whether its bounds are infinite, as in a sweep's campaign without aborts."""
        return self.kind in ("above", "below") and self.above in (None, math.inf) and self.below in (None, -math.inf)


class AutoRule(Rule):
    """The short form with `threshold = "auto"`: an upper bound that each round's lessons give."""

    threshold: Literal["auto"]

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        return self

    @property
    def kind(self) -> str:
        return "above"

    @property
    def is_off(self) -> bool:
        return False


class Abort(Model):
    """When a running experiment is stopped. `metric`, `threshold`, `warmup` and `patience` are a rule's short form."""

    metric: str | None = None
    threshold: Threshold = math.inf
    warmup: Number = -math.inf
    patience: Count = 1
    prune: Annotated[str, Field(min_length=1)] | None = None
    rules: dict[str, Rule] = {}
    allow_nonfinite: list[str] = []
    nonfinite_patience: Count = 1
    audit: Annotated[NotNegative, Field(le=1)] = 0.0

    @model_validator(mode="after")
    def _short_form_is_whole(self) -> Self:
        if self.metric == "" or (self.metric is None and self.threshold != math.inf):
            raise ValueError(f'threshold = {self.threshold} needs the name of what to watch, as in metric = "residual"')
        if self.metric is None and (self.warmup != -math.inf or self.patience != 1):
            raise ValueError("warmup and patience here belong to metric and threshold; give each rule its own")
        short_forms = {"threshold": self.metric, PRUNE: self.prunes}
        reserved = {*BUILT_IN_VERDICTS, *(name for name, is_used in short_forms.items() if is_used)}
        if taken := self.rules.keys() & reserved:
            name = min(taken)
            raise ValueError(f"rules.{name}: that name is taken by a built-in verdict; call this rule something else")
        return self

    @property
    def all_rules(self) -> dict[str, Rule]:
        """By name, the short form first and then the others in order of name."""
        rules = dict(sorted(self.rules.items()))
        if self.metric is None:
            return rules
        common: dict[str, Any] = {"metric": self.metric, "warmup": self.warmup, "patience": self.patience}
        short = AutoRule(threshold=AUTO, **common) if self.threshold == AUTO else Rule(above=self.threshold, **common)
        return {"threshold": short, **rules}

    @property
    def auto_metric(self) -> str | None:
        """The metric whose threshold is learnt, if one is."""
        return self.metric if self.threshold == AUTO else None

    def with_rules(self, rules: dict[str, Rule]) -> "Abort":
        """Only these rules, with the same leniency towards values that are not finite."""
        running_score = ["score"] if self.finishing and "score" not in self.watched else []
        allowed = [*self.allow_nonfinite, *running_score]
        return Abort(rules=rules, allow_nonfinite=allowed, nonfinite_patience=self.nonfinite_patience)

    @property
    def alarms(self) -> set[str]:
        """The rules on an error message or a silence, which is also how a missing licence or a bad file looks."""
        return {name for name, rule in self.rules.items() if (rule.text or rule.silence_s) and rule.effect == "abort"}

    @property
    def finishing(self) -> dict[str, Rule]:
        """The rules that stop a run because it has converged, in order of name."""
        return {name: rule for name, rule in sorted(self.rules.items()) if rule.action == "finish"}

    @property
    def watched(self) -> set[str]:
        """The metrics that experiments must report."""
        metrics = [self.metric, self.prune, *(rule.metric for rule in self.rules.values())]
        return {metric for metric in metrics if metric}

    @property
    def outlined(self) -> set[str]:
        """The metrics whose curves each run records, for the rules and the planner to learn from."""
        metrics = [self.prune, *(rule.metric for rule in self.rules.values() if rule.effect != "abort")]
        return {metric for metric in [*metrics, self.auto_metric] if metric}

    @property
    def guarded(self) -> set[str]:
        """The metrics whose growth is a sign of divergence."""
        rules = (rule for rule in self.all_rules.values() if rule.effect != "finish" and rule.goal != "maximize")
        return {rule.metric for rule in rules if rule.metric and rule.kind != "below"}

    @property
    def prunes(self) -> bool:
        """Whether there may be verdicts named PRUNE. A finish rule has those for runs slower than the champion."""
        return bool(self.prune or self.finishing)

    def prunes_like(self, other: "Abort") -> bool:
        return self.prune == other.prune and bool(self.prune or self.finishing == other.finishing)

"""Applying a study's abort rules to one run."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from pipeline.records.experiment import Verdict
from pipeline.rules.checks import CHECKS, Check
from pipeline.rules.medians import Baselines
from pipeline.study.abort import Abort, Rule

RECENT_REPORTS = 1000


class Watch:
    """Judges one run's reports and lines, in order. But for silence, the verdict depends on them alone.

    `functions` has the user's own rules by name. Without it they are left out, as they must be in Dragon's processes.
    """

    def __init__(
        self, abort: Abort, baselines: Baselines | None = None, functions: Mapping[str, Callable[..., Any]] = {}
    ) -> None:
        self.step: float = 0
        self._rules = rules = abort.all_rules
        self._exempt = set(abort.allow_nonfinite)
        self._checks: list[tuple[str, str, float, Check]] = [
            (name, rule.metric, rule.warmup, CHECKS[rule.kind](rule, (baselines or {}).get(name, ([], []))))
            for name, rule in rules.items()
            if rule.metric and rule.kind in CHECKS
        ]
        self._functions = functions
        self.fatal = {name: re.compile(rule.text) for name, rule in rules.items() if rule.text}
        self.silences = {name: rule for name, rule in rules.items() if rule.silence_s}
        self._strikes: Counter[str] = Counter()
        self._recent: list[dict[str, float]] = []

    def judge(self, step: float, metrics: dict[str, float]) -> Verdict | None:
        self.step = step
        for metric, value in metrics.items():
            if not math.isfinite(value) and metric not in self._exempt:
                return Verdict(rule="nonfinite", step=step, metric=metric, value=value, evidence=f"{metric} is {value}")
        for name, metric, warmup, check in self._checks:
            if step > warmup and metric in metrics and (value := metrics[metric]) == value:
                evidence = check.evidence(step, value)
                if evidence is not None and self._patience_lost(name, bool(evidence), check.patience):
                    evidence = f"{metric} = {value:.6g} {evidence}"
                    return Verdict(rule=name, step=step, metric=metric, value=value, evidence=evidence)
        return self._ask_functions(step, metrics) if self._functions else None

    def judge_line(self, line: str) -> Verdict | None:
        for name, pattern in self.fatal.items():
            if self._awake(self._rules[name]) and pattern.search(line) and self._patience_lost(name, True):
                return Verdict(rule=name, step=self.step, evidence=f"printed {line.strip()[:200]!r}")
        return None

    def judge_silence(self, quiet_s: Callable[[str | None], float]) -> Verdict | None:
        """`quiet_s` gives the time since a metric was reported or, for None, since anything was heard."""
        for name, rule in self.silences.items():
            limit_s = (rule.silence_s or 0) * (rule.patience or 1)
            if self._awake(rule) and quiet_s(rule.metric) > limit_s:
                evidence = f"no {rule.metric or 'output'} for {limit_s:g} s"
                return Verdict(rule=name, step=self.step, metric=rule.metric, evidence=evidence)
        return None

    def relent(self) -> None:
        """From now on, only a value that is not finite or silence stops the run."""
        self._checks, self._functions, self.fatal = [], {}, {}

    def _awake(self, rule: Rule) -> bool:
        return self.step > rule.warmup

    def _patience_lost(self, name: str, broken: bool, default: int = 1) -> bool:
        self._strikes[name] = self._strikes[name] + 1 if broken else 0
        return broken and self._strikes[name] >= (self._rules[name].patience or default)

    def _ask_functions(self, step: float, metrics: dict[str, float]) -> Verdict | None:
        self._recent.append({"step": step, **metrics})
        del self._recent[:-RECENT_REPORTS]
        for name, function in self._functions.items():
            rule = self._rules[name]
            if self._awake(rule) and (rule.metric is None or rule.metric in metrics):
                answer = function(self._recent)
                if self._patience_lost(name, bool(answer)):
                    evidence = answer[:500] if isinstance(answer, str) else f"{rule.function} said so"
                    return Verdict(rule=name, step=step, metric=rule.metric, evidence=evidence)
        return None

"""The user's own rules, which are shown a run step by step."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pipeline.records.experiment import Verdict
from pipeline.rules.patience import Patience
from pipeline.study.abort import Rule

RECENT_STEPS = 1000

Functions = Mapping[str, Callable[..., Any]]


class FunctionRules:
    """Gathers each step's reports into one row, and calls the functions when that row is whole.

    A row is taken to be whole once it has all that the step before it had, so a verdict seldom waits for the next
    step. The first row must have the metrics that are `expected`.
    """

    def __init__(self, rules: Mapping[str, Rule], functions: Functions, expected: Iterable[str]) -> None:
        self._rules = {
            name: (rules[name], function, Patience(rules[name].patience or 1)) for name, function in functions.items()
        }
        self._rows: list[dict[str, float]] = []
        self._expected = Counter(expected)
        self._seen: Counter[str] = Counter()
        self._unjudged = False
        self.steps_judged: Counter[str] = Counter()
        self._judged_row: dict[str, dict[str, float]] = {}

    def add(self, step: float, metrics: dict[str, float]) -> Verdict | None:
        if not metrics:
            return None
        if not self._rows or self._rows[-1]["step"] != step:
            self._rows.append({"step": step})
            del self._rows[:-RECENT_STEPS]
            self._expected, self._seen = self._seen or self._expected, Counter()
        self._rows[-1].update(metrics)
        self._seen.update(metrics.keys())
        self._unjudged = True
        if not self._seen >= self._expected:
            return None
        try:
            return self.end_step()
        except Exception:
            if len(self._rows) > 1:
                raise
            return None  # It may need a metric that is still to come. If not, it raises again when the step ends.

    def end_step(self) -> Verdict | None:
        """Judge the latest row, unless that has been done."""
        if not self._unjudged:
            return None
        row = self._rows[-1]
        for name, (rule, function, patience) in self._rules.items():
            if row["step"] > rule.warmup and (rule.metric is None or rule.metric in row):
                answer = function(self._rows)
                if self._judged_row.get(name) is not row:
                    self._judged_row[name] = row
                    self.steps_judged[name] += 1
                if patience.runs_out(row["step"], bool(answer)):
                    evidence = answer[:500] if isinstance(answer, str) else f"{rule.function} said so"
                    return Verdict(rule=name, step=row["step"], metric=rule.metric, evidence=evidence)
        self._unjudged = False
        return None

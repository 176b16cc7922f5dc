"""The user's own rules, which are shown a run step by step."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from pipeline.records.experiment import CAUSE_OF_ACTION, Verdict
from pipeline.records.steps import Place
from pipeline.rules.patience import Patience
from pipeline.study.abort import Rule

RECENT_STEPS = 1000  # The rows that a function is shown.
MAX_EVIDENCE_CHARACTERS = 500

Functions = Mapping[str, Callable[..., Any]]


class FunctionRules:
    """Gathers each step's reports into one row, and calls the functions when that row is whole.

    That is certain only once the next step begins. But where the last two steps had the same metrics, once each, a
    row that has those is judged at once. If the solver's steps are not `numbered`, a row ends when a metric comes
    again, and keeps the earlier values of the others.
    """

    def __init__(self, rules: Mapping[str, Rule], functions: Functions, numbered: bool) -> None:
        self._rules = {
            name: (rules[name], call, Patience(rules[name].patience or 1)) for name, call in functions.items()
        }
        self._numbered = numbered
        self._rows: list[dict[str, float]] = []
        self._place = Place()
        self._seen: set[str] = set()  # In the latest row.
        self._seen_before: set[str] = set()
        self._ever_seen: set[str] = set()
        self._expected: set[str] = set()
        self._has_repeats = False
        self._unjudged = False
        self._last_judged: dict[str, int] = {}
        self.steps_judged: Counter[str] = Counter()

    def begins_row(self, step: float, metrics: dict[str, float]) -> bool:
        if not self._rows:
            return True
        return step != self._rows[-1]["step"] if self._numbered else not self._seen.isdisjoint(metrics)

    def add(self, step: float, metrics: dict[str, float]) -> Verdict | None:
        if not metrics:
            return None
        if self.begins_row(step, metrics):
            carried = self._rows[-1] if self._rows and not self._numbered else {}
            self._rows.append({**carried, "step": step})
            del self._rows[:-RECENT_STEPS]
            self._expected = self._seen if self._seen == self._seen_before else set()
            self._seen_before, self._seen = self._seen, set()
        if self._numbered:
            self._place.move_to(step)
        elif self._seen:
            self._place.move_to(self._place.count)
        else:
            self._place.move_to(self._place.count + 1)  # The row is new.
        self._has_repeats = self._has_repeats or not self._seen.isdisjoint(metrics)
        self._seen.update(metrics)
        self._ever_seen.update(metrics)
        self._rows[-1].update(metrics)
        self._unjudged = True
        is_whole = self._seen == self._expected and not self._has_repeats
        return self.end_step() if is_whole or self._place.is_stuck else None

    def end_step(self) -> Verdict | None:
        """Judge the latest row, unless that has been done."""
        if not self._unjudged:
            return None
        self._unjudged = False
        row, count = self._rows[-1], self._place.count
        for name, (rule, function, patience) in self._rules.items():
            if row["step"] > rule.warmup and (rule.metric is None or rule.metric in self._seen):
                try:
                    answer = function(self._rows)
                except Exception as error:
                    if self._lacked_a_metric(error):
                        continue  # A partial row gives no verdict.
                    raise
                if self._last_judged.get(name) != count:
                    self.steps_judged[name] += 1
                    self._last_judged[name] = count
                if patience.runs_out(count, bool(answer)):
                    evidence = (
                        answer[:MAX_EVIDENCE_CHARACTERS] if isinstance(answer, str) else f"{rule.function} said so"
                    )
                    cause = CAUSE_OF_ACTION[rule.effect]
                    return Verdict(rule=name, step=row["step"], metric=rule.metric, evidence=evidence, cause=cause)
        return None

    def _lacked_a_metric(self, error: Exception) -> bool:
        """Whether a function failed only because the row is partial, as before the first step or after a crash."""
        may_be_partial = len(self._rows) == 1 or not self._ever_seen <= self._rows[-1].keys()
        return may_be_partial and any(isinstance(each, KeyError) for each in (error, error.__cause__))

"""Applying other abort rules to recorded traces, with the live rule code. The planner's choices are held fixed."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from pipeline.errors import InputError
from pipeline.records.campaign import Campaign
from pipeline.records.experiment import OUTSIDE_RULES, Experiment, Status, Verdict
from pipeline.records.trace import Trace
from pipeline.report.terminal import say, show_table
from pipeline.rules import Baselines, Peers, Watch
from pipeline.rules.checks import Bounds
from pipeline.study import usercode
from pipeline.study.abort import Abort, Rule
from pipeline.study.base import unknown, validate
from pipeline.study.load import assign, parse_override

MAX_THRESHOLDS = 1000
COLUMNS = (
    "runs",
    "aborted",
    "steps_saved",
    "good_runs_lost",
    "unknown",
    "champions_kept",
    "champions_lost",
    "champions_unknown",
)


def verdict_on(
    trace: Trace, abort: Abort, baselines: Baselines | None = None, functions: Mapping[str, Callable[..., Any]] = {}
) -> Verdict | None:
    watch = Watch(abort, baselines, functions)
    return next(filter(None, (watch.judge(*report) for report in trace.reports())), None)


def replay(
    campaigns: Iterable[Campaign], thresholds: Sequence[float] = (), overrides: Sequence[str] = ()
) -> list[dict[str, Any]]:
    """One row of COLUMNS for each threshold, or a single row for the overridden rules if there are no thresholds."""
    levels = sorted(set(thresholds))
    labels: Sequence[float | None] = levels if levels else (None,)
    totals: list[dict[str, float]] = [dict.fromkeys(COLUMNS, 0) for _ in labels]
    for campaign in campaigns:
        _Replay(campaign, _changed(campaign.study.abort, overrides), levels).add_to(totals)
    return [{"threshold": level, **total} for level, total in zip(labels, totals, strict=True)]


def spaced(low: float, high: float, count: float) -> list[float]:
    if not (0 < low < high < math.inf and count in range(2, MAX_THRESHOLDS + 1)):
        raise InputError(
            f"--range {low:g} {high:g} {count:g}: expected 0 < LOW < HIGH, and N from 2 to {MAX_THRESHOLDS}"
        )
    return [float(f"{low * (high / low) ** (index / (count - 1)):.6g}") for index in range(int(count))]


def show_replay(campaigns: list[Campaign], thresholds: list[float], overrides: list[str]) -> None:
    if any(map(math.isnan, thresholds)):
        raise InputError("--thresholds nan: expected numbers, or inf")
    if not (thresholds or overrides):
        thresholds = [campaign.study.abort.threshold for campaign in campaigns if campaign.study.abort.metric]
    rows = []
    for row in replay(campaigns, thresholds, overrides):
        fates = {"survives": row["champions_kept"], "lost": row["champions_lost"], "unknown": row["champions_unknown"]}
        champion = ", ".join(f"{fate} in {count}" for fate, count in fates.items() if count)
        rows.append([row["threshold"], *(row[name] for name in COLUMNS[:5]), champion])
    show_table(["threshold", "runs", "aborted", "steps saved", "good runs lost", "unknown", "champion"], rows)
    say(
        "\nSteps saved are estimates, against what was run: the planner's later choices are held fixed. A run is "
        "unknown, and left out of the other columns, if its trace was cut short or thinned too far to tell."
    )


def _changed(abort: Abort, overrides: Sequence[str]) -> Abort:
    table = {"abort": abort.model_dump(exclude_defaults=True)}
    for key, value in (pair for override in overrides for pair in parse_override(override)):
        if not f"{key}.".startswith("abort."):
            raise InputError(f"--set {key}: a replay can change only keys under abort")
        assign(table, key, value)
    changed = validate(Abort, table["abort"], "abort")
    for name, rule in changed.rules.items():
        if (rule.text or rule.silence_s) and rule != abort.rules.get(name):
            raise InputError(f"abort.rules.{name}: a trace has no text and no clock; try it on a log with `try`")
    return changed


class _Replay:
    def __init__(self, campaign: Campaign, abort: Abort, levels: list[float]) -> None:
        self._campaign, self._abort = campaign, abort
        if levels and not abort.metric:
            raise InputError(f"{campaign.id} has no abort.metric for the thresholds; give --set abort.metric=NAME")
        self._levels = [Bounds(Rule(metric="m", above=level), ([], [])) for level in levels or [abort.threshold]]
        self._others = Abort(rules=abort.rules, allow_nonfinite=abort.allow_nonfinite)
        self._functions = {
            name: usercode.load(rule.function, campaign.frozen.base)
            for name, rule in abort.rules.items()
            if rule.function
        }
        # A thinned trace keeps its extremes, which settles a plain bound and nothing else.
        self._needs_every_report = any(
            rule.kind not in ("above", "below", "text", "silence_s")
            or (rule.patience or 1) > 1
            or rule.warmup > -math.inf
            for rule in abort.all_rules.values()
        )

    def add_to(self, totals: list[dict[str, float]]) -> None:
        history, traces, peers = self._campaign.history(), self._campaign.traces(), Peers(self._abort)
        if history.champion and (missing := self._abort.watched - history.reported):
            raise InputError(
                f"{self._campaign.id} has no such trace: {unknown('metric', min(missing), history.reported)}"
            )
        for number, candidates in enumerate(history.rounds):
            baselines = peers.baselines(number)
            for run in history.finished(candidates):
                trace = traces.get(run.id) or Trace(experiment=run.id, metrics={})
                for total, stop in zip(totals, self._stops(run, trace, baselines), strict=True):
                    _count(total, run, stop, run is history.champion)
                if run.status is Status.DONE:
                    peers.add(run.order, trace)

    def _stops(self, run: Experiment, trace: Trace, baselines: Baselines) -> list[float | None]:
        """For each threshold, the step at which the run would stop: infinity for never, and None for unknown."""
        if trace.thinned and self._needs_every_report:
            return [None] * len(self._levels)
        verdict, stop = run.verdict, math.inf
        if verdict and self._stands(verdict):
            stop = verdict.step
        if (self._abort.rules or run.audit) and (found := verdict_on(trace, self._others, baselines, self._functions)):
            stop = min(stop, found.step)
        never = None if verdict and not run.audit else math.inf  # A trace that was cut short cannot say "never".
        stops = [min(stop, step) for step in self._crossings(trace)]
        return [never if step == math.inf else step for step in stops]

    def _stands(self, verdict: Verdict) -> bool:
        """Whether a recorded verdict holds without being replayed."""
        if verdict.rule == "nonfinite":
            return verdict.metric not in self._abort.allow_nonfinite
        rule = self._abort.rules.get(verdict.rule)
        return verdict.rule in OUTSIDE_RULES or bool(rule and (rule.text or rule.silence_s))

    def _crossings(self, trace: Trace) -> Iterator[float]:
        """Where each threshold is passed. None is passed before a lower one, so one walk serves them all."""
        waiting, recent = deque(self._levels), deque[float](maxlen=self._abort.patience)
        series, warmup = trace.metrics.get(self._abort.metric or ""), self._abort.warmup
        for step, value in zip(series.steps, series.values, strict=True) if series else ():
            if step > warmup and value == value:
                recent.append(value)
                while waiting and len(recent) == recent.maxlen and waiting[0].evidence(step, min(recent)):
                    waiting.popleft()
                    yield step
        yield from [math.inf] * len(waiting)


def _count(total: dict[str, float], run: Experiment, stop: float | None, is_champion: bool) -> None:
    total["runs"] += 1
    if stop is None:
        total["unknown"] += 1
    elif stop < math.inf:
        total["aborted"] += 1
        total["steps_saved"] += run.steps - stop
        total["good_runs_lost"] += (run.audit or run).status is Status.DONE
    elif run.audit:
        total["steps_saved"] += run.steps - run.audit.steps
    if is_champion:
        total["champions_unknown" if stop is None else "champions_kept" if stop == math.inf else "champions_lost"] += 1

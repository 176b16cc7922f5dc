"""Applying other abort rules to recorded traces, with the live rule code. The planner's choices are held fixed."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from pipeline.analysis.promise import beats_score
from pipeline.analysis.recording import Recording
from pipeline.analysis.relearning import Relearning
from pipeline.analysis.stop import Stop
from pipeline.analysis.verdicts import RuleReplay
from pipeline.errors import InputError
from pipeline.memory import explaining_memory_errors
from pipeline.records.campaign import Campaign
from pipeline.records.experiment import Experiment, Status, StopCause
from pipeline.records.history import History
from pipeline.study.abort import AUTO, Abort, Threshold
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
    "pruned",
    "finished",
    "estimated",
    "front_kept",
    "front_lost",
    "front_unknown",
)
_COLUMN_OF_CAUSE = {StopCause.PRUNED: "pruned", StopCause.CONVERGED: "finished"}  # Any other counts as aborted.


@explaining_memory_errors()
def replay(
    campaigns: Iterable[Campaign], thresholds: Sequence[Threshold] = (), overrides: Sequence[str] = ()
) -> list[dict[str, Any]]:
    """One row of COLUMNS for each threshold, or a single row for the overridden rules if there are no thresholds."""
    levels = sorted(set(thresholds), key=lambda level: (1, 0) if level == AUTO else (0, level))
    labels: Sequence[Threshold | None] = levels if levels else (None,)
    totals: list[dict[str, float]] = [dict.fromkeys(COLUMNS, 0) for _ in labels]
    for campaign in campaigns:
        _add(campaign, _changed(campaign.spec.abort, overrides), levels, totals)
    return [{"threshold": level, **total} for level, total in zip(labels, totals, strict=True)]


def spaced(low: float, high: float, count: float) -> list[float]:
    if not (0 < low < high < math.inf and count in range(2, MAX_THRESHOLDS + 1)):
        raise InputError(
            f"--range {low:g} {high:g} {count:g}: expected 0 < LOW < HIGH, and N from 2 to {MAX_THRESHOLDS}"
        )
    return [float(f"{low * (high / low) ** (index / (count - 1)):.6g}") for index in range(int(count))]


def _changed(abort: Abort, overrides: Sequence[str]) -> Abort:
    table = {"abort": abort.model_dump(exclude_defaults=True)}
    for override in overrides:
        for key, value in parse_override(override):
            if key.split(".")[0] != "abort":
                raise InputError(f"--set {key}: a replay can change only keys under abort")
            assign(table, key, value)
    changed = validate(Abort, table["abort"], "abort")
    for name, rule in changed.rules.items():
        if (rule.text or rule.silence_s) and rule != abort.rules.get(name):
            raise InputError(f"abort.rules.{name}: a trace has no text and no clock; try it on a log with `try`")
    return changed


def _add(campaign: Campaign, abort: Abort, levels: list[Threshold], totals: list[dict[str, float]]) -> None:
    if levels and not abort.metric:
        raise InputError(f"{campaign.id} has no abort.metric for the thresholds; give --set abort.metric=NAME")
    recording = Recording(campaign)
    history = recording.history
    missing = abort.watched - history.reported
    if (history.leader or history.not_feasible) and missing:
        raise InputError(
            f"{campaign.id} has no such trace: {unknown('metric', min(missing), sorted(history.reported))}"
        )
    champion = history.champion.id if history.champion else None
    front = {run.id for run in history.front} if campaign.spec.experiment.has_front else set()
    rule_replay = RuleReplay(recording, abort, campaign.frozen.base, levels, campaign.functions)
    variants = [abort.model_copy(update={"threshold": level}) for level in levels] or [abort]
    relearnings = [Relearning(recording, variant) for variant in variants]
    best_before = [None, *history.bests_so_far]  # By round.
    for run in history.experiments:
        for total, relearning, otherwise in zip(totals, relearnings, rule_replay.stops(run), strict=True):
            stop = relearning.stop(run, otherwise)
            _count(total, run, stop)
            fate = "unknown" if stop is None else "lost" if stop.is_fatal else "kept"
            total[f"champions_{fate}"] += run.id == champion
            total[f"front_{fate}"] += run.id in front
            if stop and stop.is_fatal:
                is_prized = run.id == champion or run.id in front
                total["good_runs_lost"] += is_prized or _is_loss(run, stop, best_before[run.round], history)


def _is_loss(run: Experiment, stop: Stop, best: float | None, history: History) -> bool:
    """An abort says that a run would not finish. Pruning only says that it would not beat the `best` so far."""
    end = run.audit or run
    if end.status is not Status.DONE:
        return False
    if stop.cause is not StopCause.PRUNED:
        return True
    return run.id not in history.not_feasible and beats_score(end.score, best, history.spec)


def _count(total: dict[str, float], run: Experiment, stop: Stop | None) -> None:
    total["runs"] += 1
    if stop is None:
        total["unknown"] += 1
        return
    total["estimated"] += stop.is_estimate
    if stop.cause:
        total[_COLUMN_OF_CAUSE.get(stop.cause, "aborted")] += 1
        total["steps_saved"] += run.steps - stop.steps
    elif run.audit:
        total["steps_saved"] += run.steps - run.audit.steps

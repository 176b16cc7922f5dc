"""What the page carries of one campaign."""

import itertools
from collections.abc import Sequence
from typing import Any

from pipeline.analysis.problems import label
from pipeline.analysis.recording import Recording
from pipeline.analysis.sample import Sample
from pipeline.records.confirmations import number_of
from pipeline.records.experiment import Experiment, Status
from pipeline.records.folder import Folder
from pipeline.records.history import History
from pipeline.records.outputs import ArraySummary
from pipeline.report.commands import rerun_command
from pipeline.report.formatting import number, plain
from pipeline.report.page.logs import explained, with_logs
from pipeline.report.page.thinning import short, thinned
from pipeline.report.page.traces import traces_shown
from pipeline.report.results import champions_score
from pipeline.report.tables import strict

# What all campaigns share.
MAX_RUN_VALUES = 1_000_000
MAX_CURVE_POINTS = 50_000
MAX_LOG_CHARACTERS = 2_000_000

# Of one campaign, whatever its share of those.
MAX_RUNS = 5000
MIN_CURVE_POINTS = 20
MIN_REASON_CHARACTERS = 200  # Of why it ended.

ANY_RUN = "RUN"  # The page ends the command with the run that is chosen.
VALUES_BESIDE_PARAMETERS = 5  # Of one run: its id, kind, score, reason and log.


def detail(sample: Sample, recording: Recording, folder: Folder) -> dict[str, Any]:
    campaign, champion, campaigns = sample.campaign, sample.result.champion, len(folder.campaigns)
    history, free = recording.history, campaign.spec.free
    runs = _runs_shown(sample, history, campaigns)
    lost = [run for run in runs if run.status is not Status.DONE]
    logged = with_logs(campaign, runs)
    log_characters = MAX_LOG_CHARACTERS // campaigns
    return {
        "id": campaign.id,
        "group": label(campaign.frozen.settings),
        "status": sample.result.status.value,
        "reason": plain(sample.result.reason)[: MIN_REASON_CHARACTERS + log_characters],
        "champion": strict(champion.model_dump()) if champion else None,
        "standing": _standing(sample),
        "arrays": [_array_line(name, summary) for name, summary in (sample.result.output or {}).items()],
        "rerun": rerun_command(folder, campaign.id, ANY_RUN).removesuffix(ANY_RUN),
        "parameters": [{"name": name, "log": each.log, "choices": bool(each.choices)} for name, each in free.items()],
        "objectives": [{"name": name, "sign": sign} for name, sign in sample.objectives.items()],
        "front_size": len(sample.front),
        "total": len(history.experiments) + len(history.confirmations.ended),
        "curve": _curve(history, max(MIN_CURVE_POINTS, MAX_CURVE_POINTS // campaigns)),
        "runs": _columns(sample, recording, runs),
        "logged": logged,
        "lost": explained(campaign, lost, set(logged), log_characters),
        **traces_shown(sample, recording, runs, campaigns),
    }


def _runs_shown(sample: Sample, history: History, campaigns: int) -> list[Experiment]:
    """The champion, the front, and an even sample of the runs in the room that is left, in order of id."""
    values_per_run = len(sample.campaign.spec.free) + len(sample.objectives) - 1 + VALUES_BESIDE_PARAMETERS
    most = min(MAX_RUNS, MAX_RUN_VALUES // campaigns // values_per_run)
    repeats = [run for run in history.confirmations.ended if run.original not in history.barred]
    everything = [*history.unbarred, *repeats]
    if len(everything) > most:
        front = thinned(history.front if sample.front else [], most)
        everything = [*front, *thinned(everything, most - len(front))]
    if sample.champion:
        everything.append(sample.champion)
    chosen = {(run.order, number_of(run)): run for run in everything}
    return [chosen[order] for order in sorted(chosen)]


def _columns(sample: Sample, recording: Recording, runs: Sequence[Experiment]) -> dict[str, Any]:
    """The runs as one list for each of their fields, which packs better than one record for each."""
    front = set(sample.result.front)
    others = list(sample.objectives)[1:]  # The score is the first.
    outputs = [recording.outputs.of(run) if others and run.status is Status.DONE else {} for run in runs]
    return {
        "id": [run.id for run in runs],
        "kind": [_kind(run, recording.history, front, sample.evidence.blown_up) for run in runs],
        "score": [short(run.score) for run in runs],
        "params": {name: [strict(short(run.params[name])) for run in runs] for name in sample.campaign.spec.free},
        "objectives": {
            name: [
                short(run.score if name == "score" else each.get(name)) for run, each in zip(runs, outputs, strict=True)
            ]
            for name in others
        },
    }


def _kind(run: Experiment, history: History, front: set[str], unstable: set[str]) -> str:
    """How it is drawn, unless it is the champion."""
    if run.status is not Status.DONE:
        return run.fate
    if run.id in unstable:
        return "unstable"
    if run.id in history.not_feasible or run.id in history.confirmations.not_feasible:
        return "infeasible"
    if run.confirming:
        return "confirming"
    return "front" if run.id in front else run.fate


def _standing(sample: Sample) -> str:
    """The champion in a line, or why there is none."""
    champion = sample.result.champion
    if champion is None:
        return f"No run is feasible. {sample.nearest.in_words}." if sample.nearest else "There is no champion."
    line = f"The champion is {champion.id}, with score {number(champions_score(sample.result))}."
    if sample.front:
        line += f" Of the {len(sample.front)} runs on the front, it is the best in {next(iter(sample.objectives))}."
    return line


def _array_line(name: str, array: ArraySummary) -> str:
    shape = f"{' x '.join(map(str, array.shape))} values" if array.shape else "one value"
    if array.low is None:
        return f"{name}: {shape}, {array.dtype}"
    return f"{name}: {shape}, {array.dtype}, from {number(array.low)} to {number(array.high)}"


def _curve(history: History, most: int) -> dict[str, list[Any]]:
    """The best score so far, and the compute spent, at the end of each round."""
    rounds = [history.finished(candidates) for candidates in history.rounds]
    curve: dict[str, list[Any]] = {
        "steps": list(itertools.accumulate(sum(run.steps for run in runs) for runs in rounds)),
        "core_seconds": list(itertools.accumulate(sum(run.core_seconds for run in runs) for runs in rounds)),
        "best": history.bests_so_far,
    }
    return {name: list(map(short, thinned(values, most))) for name, values in curve.items()}

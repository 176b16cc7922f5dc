"""What a campaign's rules have learnt, worked out again from its journal."""

import itertools
from typing import Any

from pipeline.records.campaign import Campaign, Result
from pipeline.records.experiment import Experiment, StopCause
from pipeline.records.history import History
from pipeline.rules import Lessons
from pipeline.rules.learner import Learner, examples, rivals
from pipeline.rules.threshold import learn_threshold
from pipeline.study.abort import PRUNE
from pipeline.study.model import CampaignSpec

RUNS_PER_BATCH = 200


def lessons_of(campaign: Campaign, history: History, number: int) -> Lessons:
    """What round `number` was taught, but for the baselines of median rules. The history may be lean."""
    return Learner(campaign.spec, _examples(campaign, history, number)).lessons(number)


def add_what_was_learnt(result: Result, campaign: Campaign, history: History) -> None:
    """What `threshold = "auto"` and `prune` have learnt from all runs so far, as `summary.json` has it."""
    spec, abort = campaign.spec, campaign.spec.abort
    runs = _examples(campaign, history, len(history.rounds)) if abort.auto_metric or abort.prune else []
    result.threshold = _threshold(spec, abort.auto_metric, runs, history) if abort.auto_metric else None
    result.pruning = _pruning(spec, abort.prune, runs, history) if abort.prune else None


def _threshold(spec: CampaignSpec, metric: str, runs: list[Experiment], history: History) -> dict[str, Any]:
    limit = learn_threshold(spec, runs).limit
    aborted = sum(bool(run.verdict and run.verdict.rule == "threshold") for run in history.experiments)
    found = {"metric": metric, "value": None, "peak": None, "peak_run": None, "grace": None, "aborted": aborted}
    if limit is None:
        return found | {"text": f"no threshold for {metric} has been learnt, so only a blow-up aborts a run"}
    text = f"learnt a threshold of {limit.threshold:.3g} for {metric}: {limit.grounds}"
    numbers = {"value": limit.threshold, "peak": limit.peak, "peak_run": limit.peak_run, "grace": limit.grace}
    return found | numbers | {"text": text}


def _pruning(spec: CampaignSpec, metric: str, runs: list[Experiment], history: History) -> dict[str, Any]:
    from pipeline.rules.forecast import Forecast  # It brings NumPy, which a report under a memory limit loads last.

    first_sign = Forecast(metric, rivals(runs, spec), spec.experiment.sign).first_sign()
    pruned = sum(
        bool(run.verdict and run.verdict.rule == PRUNE and run.cause is StopCause.PRUNED) for run in history.experiments
    )
    found = {"metric": metric, "after": None, "better": None, "pruned": pruned}
    count = f"{pruned} run was pruned" if pruned == 1 else f"{pruned} runs were pruned"
    if first_sign is None:
        return found | {"text": f"{metric} has not clearly foretold the score; {count}"}
    after, better = float(f"{first_sign[0]:.2g}"), "higher" if first_sign[1] else "lower"
    text = f"{metric} foretells the score after about {after:g} steps, and {better} is better; {count}"
    return found | {"after": after, "better": better, "text": text}


def _examples(campaign: Campaign, history: History, number: int) -> list[Experiment]:
    """A lean history has no curves or outputs, so the journal is read again. Few of its runs are held at a time."""
    wanted = {run.id: run.status for run in history.unbarred if run.round < number}
    ended = (history.as_scored_now(entry.ended, entry.version) for entry in campaign.journal() if entry.ended)
    kept: list[Experiment] = []
    for batch in itertools.batched((run for run in ended if wanted.get(run.id) is run.status), RUNS_PER_BATCH):
        runs = {run.id: run for run in (*kept, *batch)}
        kept = examples(sorted(runs.values(), key=lambda run: run.order), campaign.spec)
    return kept

"""The model as a planner. Whatever it gets wrong, the `bayes` planner makes up for."""

import json
from typing import Any

from pydantic import BaseModel

from pipeline.llm.client import Client, Messages
from pipeline.llm.questions import Question, RecordedClient
from pipeline.records.campaign import Campaign
from pipeline.records.experiment import Experiment
from pipeline.records.history import History
from pipeline.study.model import CampaignSpec
from pipeline.study.parameters import Parameter

MAX_ASKED = 12
MAX_RATIONALE = 300
SHOWN_RUNS = 15  # Of the best, and as many of the latest.

_TASK = (
    "You tune a numerical solver that diverges for some parameters. The best settings often lie close to those that "
    "diverge. Propose new parameters to {goal} the score. Repeat nothing that was tried. Answer with one JSON object "
    'and nothing else. Its "candidates" is a list; each item has "params", with a value for every parameter, and a '
    '"rationale" of a few words.'
)
_EXAMPLE = (
    {"parameters": {"gain": "a number from 0 to 8"}, "runs": [{"params": {"gain": 2}, "score": 1.5}], "wanted": 1},
    {"candidates": [{"params": {"gain": 3.1}, "rationale": "bolder than the best"}]},
)


class Plan(BaseModel):
    candidates: list[Any]  # Each is checked by itself, so that one bad candidate does not cost the rest.


class LlmPlanner:
    def __init__(self, campaign: Campaign, client: Client) -> None:
        self._client = RecordedClient(campaign, client, "planner")
        self._failures = 0  # In a row.
        self._turns_to_skip = 0

    def __call__(self, history: History, count: int) -> list[tuple[dict[str, Any], str]]:
        """Up to `count` valid, untried points, each with its rationale."""
        if self._turns_to_skip:
            self._turns_to_skip -= 1
            return []
        count, subject = min(count, MAX_ASKED), f"after {history.planned} runs"
        plan = Question(self._client, subject, _prompt(history, count), Plan, _schema(history.spec, count)).ask()
        if plan is None:
            # Each failure may have cost a time-out, so a model that keeps failing is asked less and less often.
            self._turns_to_skip = 2**self._failures - 1
            self._failures += 1
            return []
        self._failures = 0
        return _usable(plan, history)[:count]


def _usable(plan: Plan, history: History) -> list[tuple[dict[str, Any], str]]:
    spec, tried = history.spec, {repr(candidate.params) for candidate in history.candidates}
    accepted = []
    for item in plan.candidates:
        params = item.get("params") if isinstance(item, dict) else None
        if not isinstance(params, dict) or spec.problem_with(params):
            continue
        key = repr(spec.completed(params))
        if key not in tried:
            tried.add(key)
            rationale = str(item.get("rationale", ""))[:MAX_RATIONALE]
            accepted.append((params, rationale.encode(errors="replace").decode()))
    return accepted


def _prompt(history: History, count: int) -> Messages:
    spec, runs = history.spec, history.experiments
    scored = sorted(
        (run for run in runs if run.score is not None), key=lambda run: -spec.experiment.sign * (run.score or 0)
    )
    shown = {run.order: run for run in (*scored[:SHOWN_RUNS], *runs[-SHOWN_RUNS:])}
    question = {
        "parameters": {name: _domain(free) for name, free in spec.free.items()},
        "runs": [_described(shown[order], spec) for order in sorted(shown)],
        "wanted": count,
    }
    return [
        {"role": "system", "content": f"{_TASK.format(goal=spec.experiment.goal)}\n{spec.llm.description}"},
        {"role": "user", "content": json.dumps(_EXAMPLE[0])},
        {"role": "assistant", "content": json.dumps(_EXAMPLE[1])},
        {"role": "user", "content": json.dumps(question)},
    ]


def _domain(free: Parameter) -> str:
    return f"{free.domain} on a log scale" if free.log else free.domain


def _described(run: Experiment, spec: CampaignSpec) -> dict[str, Any]:
    """Numbers, and names from the study. A solver's own words could steer other runs, so they stay out."""
    params = {name: _short(run.params[name]) for name in spec.free}
    if run.score is not None:
        return {"params": params, "score": _short(run.score)}
    reason: dict[str, Any] = {"step": run.steps}
    if verdict := run.verdict:
        reason["rule"] = verdict.rule
        if verdict.metric in spec.watched and verdict.value is not None:
            reason[str(verdict.metric)] = _short(verdict.value)
    return {"params": params, run.status.value: reason}


def _short(value: Any) -> Any:
    return float(f"{value:.6g}") if isinstance(value, float) else value


def _schema(spec: CampaignSpec, count: int) -> dict[str, Any]:
    def exactly(**properties: Any) -> dict[str, Any]:
        return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}

    def of(free: Parameter) -> dict[str, Any]:
        return {"enum": free.choices} if free.choices else {"type": "integer" if free.integer else "number"}

    params = {
        "type": "object",
        "properties": {name: of(free) for name, free in spec.free.items()},
        "required": list(spec.free),
    }
    candidate = exactly(params=params, rationale={"type": "string"})
    return exactly(candidates={"type": "array", "items": candidate, "minItems": count, "maxItems": count})

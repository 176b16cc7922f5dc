"""The model as a planner. Whatever it gets wrong, the `bayes` planner makes up for."""

import json
from typing import Any

from pydantic import BaseModel

from pipeline.llm.client import Client, Counsel, Messages
from pipeline.records.campaign import Campaign
from pipeline.records.experiment import Experiment
from pipeline.records.history import History
from pipeline.study.model import CampaignSpec
from pipeline.study.parameters import Parameter

MAX_ASKED = 12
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


class Adviser:
    def __init__(self, campaign: Campaign, client: Client) -> None:
        self._counsel = Counsel(campaign, client, "planner")
        self._failures = 0
        self._rest = 0

    def __call__(self, history: History, count: int) -> list[tuple[dict[str, Any], str]]:
        """Up to `count` valid, untried points, each with its rationale."""
        if self._rest:
            self._rest -= 1
            return []
        spec, count = history.spec, min(count, MAX_ASKED)
        plan = self._counsel.pose(
            f"after {history.planned} runs", _prompt(history, count), Plan, _schema(spec, count)
        )()
        # Each failure may have cost a time-out, so a model that keeps failing is asked less and less often.
        self._failures = 0 if plan else self._failures + 1
        self._rest = 2 ** (self._failures - 1) - 1 if self._failures else 0
        tried = {repr(candidate.params) for candidate in history.candidates}
        accepted = []
        for item in plan.candidates if plan else []:
            params = item.get("params") if isinstance(item, dict) else None
            if isinstance(params, dict) and not spec.problem_with(params):
                if (key := repr(spec.completed(params))) not in tried:
                    accepted.append((params, str(item.get("rationale", ""))[:300].encode(errors="replace").decode()))
                tried.add(key)
        return accepted[:count]


def _prompt(history: History, count: int) -> Messages:
    spec, runs = history.spec, history.experiments
    scored = sorted(
        (run for run in runs if run.score is not None), key=lambda run: -spec.experiment.sign * (run.score or 0)
    )
    shown = {run.order: run for run in (*scored[:SHOWN_RUNS], *runs[-SHOWN_RUNS:])}
    question = {
        "parameters": {name: free.domain + " on a log scale" * free.log for name, free in spec.free.items()},
        "runs": [_described(shown[order], spec) for order in sorted(shown)],
        "wanted": count,
    }
    return [
        {"role": "system", "content": f"{_TASK.format(goal=spec.experiment.goal)}\n{spec.llm.description}"},
        {"role": "user", "content": json.dumps(_EXAMPLE[0])},
        {"role": "assistant", "content": json.dumps(_EXAMPLE[1])},
        {"role": "user", "content": json.dumps(question)},
    ]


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

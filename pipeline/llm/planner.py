"""The model as a planner. Whatever it gets wrong, the `bayes` planner makes up for."""

import json
import math
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from pipeline.llm.client import USUAL_MAX_TOKENS, Client, Messages
from pipeline.llm.loading import Loading
from pipeline.llm.questions import Question, RecordedClient
from pipeline.llm.tokens import tokens_in, tokens_in_prompt
from pipeline.records.campaign import Campaign
from pipeline.records.experiment import Experiment, StopCause
from pipeline.records.front import is_feasible
from pipeline.records.history import History
from pipeline.records.prior import PRIOR_ROUND
from pipeline.records.standing import best_first
from pipeline.study.model import CampaignSpec
from pipeline.study.parameters import Parameter

if TYPE_CHECKING:
    from pipeline.rules.hypotheses import Guess

MAX_ASKED = 12
MAX_RATIONALE = 300
SHOWN_RUNS = 15  # Of the best, and as many of the latest.
MAX_STEPS_LISTED = 50  # The schema lists the values of a range with a step, if it has no more.

ANSWER_SHARE = 0.5  # The most of the model's context that is kept for its answer, unless the study sets max_tokens.
RATIONALE_TOKENS = 30
LAYOUT_TOKENS_PER_LINE = 2  # Some models give each parameter a line of its own, and indent it.
WIDEST_NUMBER = -1.23456e-05  # Models write as many digits as their prompt has.

_TASK = (
    "You tune a numerical solver that diverges for some parameters. The best settings often lie close to those that "
    "diverge. Propose new parameters to {goal}. Repeat nothing that was tried. Answer with one JSON object "
    'and nothing else. Its "candidates" is a list; each item has "params", with a value for every parameter, and a '
    '"rationale" of a few words.'
)
_PRUNED = " A pruned run had not diverged: it was stopped because it was not going to beat the best."
_FRONT = " These objectives conflict, so look for runs that no other beats in all of them, and spread them out."
_CONSTRAINED = (
    ' Every one of the "constraints" must hold. Parameters that break one are not run, and a run whose outputs break '
    "one is not feasible and cannot win."
)
_EXAMPLE = (
    {"parameters": {"gain": "a number from 0 to 8"}, "runs": [{"params": {"gain": 2}, "score": 1.5}], "wanted": 1},
    {"candidates": [{"params": {"gain": 3.1}, "rationale": "bolder than the best"}]},
)


class Plan(BaseModel):
    candidates: list[Any]  # Each is checked by itself, so that one bad candidate does not cost the rest.


class LlmPlanner:
    def __init__(self, campaign: Campaign, client: Client) -> None:
        self._llm = campaign.spec.llm
        self._client = RecordedClient(campaign, client, "planner")
        self._failures = 0  # In a row.
        self._turns_to_skip = 0
        self._is_first_turn = True
        self._loading: Loading | None = None

    def __call__(self, history: History, count: int) -> list[tuple[dict[str, Any], str]]:
        """Up to `count` valid, untried points, each with its rationale."""
        is_first_turn, self._is_first_turn = self._is_first_turn, False
        if is_first_turn and self._llm.start_timeout_s:
            Loading(self._client.client, self._llm.start_timeout_s).wait()
        if self._loading and self._loading.has_answered:
            self._loading, self._failures, self._turns_to_skip = None, 0, 0  # It failed only while it was loading.
        if self._turns_to_skip:
            self._turns_to_skip -= 1
            return []
        count, answer_tokens = _what_fits(history.spec, count)
        prompt = _prompt(history, count, self._llm.max_model_len - answer_tokens)
        question = Question(self._client, f"after {history.planned} runs", prompt, Plan, _schema(history.spec, count))
        plan = question.ask(answer_tokens)
        if plan is None:
            # Each failure may have cost a time-out, so a model that keeps failing is asked less and less often.
            self._turns_to_skip = 2**self._failures - 1
            self._failures += 1
            if is_first_turn and question.fate in ("late", "error"):
                self._loading = Loading(self._client.client, self._llm.load_timeout_s)
            return []
        self._failures = 0
        return _usable(plan, history)[:count]


def _what_fits(spec: CampaignSpec, count: int) -> tuple[int, int]:
    """How many of `count` candidates to ask for, and the tokens to leave for them."""
    widest = {name: _widest(free) for name, free in spec.free.items()}
    each = tokens_in(json.dumps({"params": widest, "rationale": ""})) + RATIONALE_TOKENS
    each += LAYOUT_TOKENS_PER_LINE * len(widest)
    count = min(count, MAX_ASKED)
    wanted = max(USUAL_MAX_TOKENS, count * each)
    answer_tokens = spec.llm.max_tokens or min(wanted, math.ceil(spec.llm.max_model_len * ANSWER_SHARE))
    return max(1, min(count, answer_tokens // each)), answer_tokens


def _widest(free: Parameter) -> Any:
    """The value that takes the most tokens to write."""
    values = free.choices or [free.low, free.high, WIDEST_NUMBER]
    return max(values, key=lambda value: tokens_in(json.dumps(value)))


def _usable(plan: Plan, history: History) -> list[tuple[dict[str, Any], str]]:
    # The prompt has rounded values, so a point that the model copies from it is a repeat only when rounded.
    spec = history.spec
    known = (each.params for each in (*history.prior, *filter(history.could_run, history.candidates)))
    tried = {repr(_rounded(spec.completed(params), spec)) for params in known if not spec.distance(params)}
    accepted = []
    for item in plan.candidates:
        params = item.get("params") if isinstance(item, dict) else None
        if not isinstance(params, dict) or spec.problem_with(params):
            continue
        key = repr(_rounded(spec.completed(params), spec))
        if key not in tried:
            tried.add(key)
            rationale = str(item.get("rationale", ""))[:MAX_RATIONALE]
            accepted.append((params, rationale.encode(errors="replace").decode()))
    return accepted


def _prompt(history: History, count: int, tokens: int) -> Messages:
    """The prompt with as many of the best and the latest runs as fit in `tokens`, and at least one of each."""
    from pipeline.rules.guesses import guesses  # The head imports this module too, and needs no NumPy.

    spec, runs = history.spec, [*history.prior, *history.experiments]
    scored = best_first((run for run in runs if is_feasible(run, spec)), spec.experiment.sign)
    guessed = guesses(spec, runs, runs[-SHOWN_RUNS:])
    for of_each in range(SHOWN_RUNS, 0, -1):
        best = [*_spread(history.front, of_each), *scored] if spec.experiment.has_front else scored
        shown = {run.order: run for run in (*best[:of_each], *runs[-of_each:])}
        prompt = _messages(spec, [shown[order] for order in sorted(shown)], guessed, count)
        if tokens_in_prompt(prompt) <= tokens:
            break
    return prompt


def _spread(front: list[Experiment], count: int) -> list[Experiment]:
    """At most `count` of its runs, from one end to the other."""
    if len(front) <= count:
        return front
    return [front[round(place * (len(front) - 1) / max(count - 1, 1))] for place in range(count)]


def _task(spec: CampaignSpec) -> str:
    solver = spec.experiment
    goal = " and ".join(f"{goal} {name if solver.has_front else 'the score'}" for name, goal in solver.goals.items())
    return _TASK.format(goal=goal) + _FRONT * solver.has_front + _CONSTRAINED * bool(spec.campaign.constraints)


def _messages(spec: CampaignSpec, runs: list[Experiment], guessed: dict[str, "Guess"], count: int) -> Messages:
    question: dict[str, Any] = {
        "parameters": {name: _domain(free) for name, free in spec.free.items()},
        "runs": [_described(run, spec, guessed.get(run.id)) for run in runs],
        "wanted": count,
    }
    if spec.campaign.constraints:
        named = {name for each in (*spec.parameter_constraints, *spec.output_constraints) for name in each.names}
        fixed = {name: each.value for name, each in spec.parameters.items() if each.fixed and name in named}
        question = {"constraints": spec.campaign.constraints, **({"fixed": fixed} if fixed else {}), **question}
    task = _task(spec) + _PRUNED * any(run.cause is StopCause.PRUNED for run in runs)
    return [
        {"role": "system", "content": f"{task}\n{spec.llm.description}"},
        {"role": "user", "content": json.dumps(_EXAMPLE[0])},
        {"role": "assistant", "content": json.dumps(_EXAMPLE[1])},
        {"role": "user", "content": json.dumps(question)},
    ]


def _domain(free: Parameter) -> str:
    return f"{free.domain} on a log scale" if free.log else free.domain


def _described(run: Experiment, spec: CampaignSpec, guess: "Guess | None") -> dict[str, Any]:
    """Numbers, and names from the study. A solver's own words could steer other runs, so they stay out."""
    showable = {name: value for name, value in run.params.items() if _may_be_shown(name, value, spec)}
    described: dict[str, Any] = {"params": _rounded(showable, spec)}
    if spec.distance(run.params) or spec.broken_by(run.params):
        described["note"] = "run with other settings than are allowed now"
    if run.score is not None:
        return described | _results(run, spec)
    is_step_known = run.steps or run.round != PRIOR_ROUND
    reason: dict[str, Any] = {"step": run.steps} if is_step_known else {}
    if verdict := run.verdict:
        reason["rule"] = verdict.rule
        if verdict.metric in spec.watched and verdict.value is not None:
            reason[str(verdict.metric)] = _short(verdict.value)
    if guess:
        reason["likely score between"] = sorted(map(_short, (guess.worse, guess.better)))
    return {**described, "diverged" if run.cause is StopCause.DIVERGED else run.fate: reason}


def _results(run: Experiment, spec: CampaignSpec) -> dict[str, Any]:
    values, has_front = run.values, spec.experiment.has_front
    names = sorted((spec.needed_outputs if has_front else spec.constrained_outputs) & values.keys())
    results: dict[str, Any] = {} if has_front else {"score": _short(run.score)}
    if names:
        results["outputs"] = {name: _short(values[name]) for name in names}
    if spec.output_constraints and spec.constrained_outputs <= values.keys():
        results["feasible"] = is_feasible(run, spec)
    return results


def _may_be_shown(name: str, value: Any, spec: CampaignSpec) -> bool:
    """A file of earlier results may have any text where the study has choices."""
    return name in spec.parameters and (isinstance(value, int | float) or spec.parameters[name].holds(value))


def _rounded(params: dict[str, Any], spec: CampaignSpec) -> dict[str, Any]:
    return {name: _short(params.get(name)) for name in spec.free}


def _short(value: Any) -> Any:
    return float(f"{value:.6g}") if isinstance(value, float) else value


def _schema(spec: CampaignSpec, count: int) -> dict[str, Any]:
    def exactly(**properties: Any) -> dict[str, Any]:
        return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}

    def of(free: Parameter) -> dict[str, Any]:
        if free.choices or (free.step and free.size <= MAX_STEPS_LISTED):
            return {"enum": free.all_values}
        return {"type": "integer" if free.integer else "number"}

    params = {
        "type": "object",
        "properties": {name: of(free) for name, free in spec.free.items()},
        "required": list(spec.free),
    }
    candidate = exactly(params=params, rationale={"type": "string"})
    return exactly(candidates={"type": "array", "items": candidate, "minItems": count, "maxItems": count})

"""A solver's explanation in words, for `summary.json`, the terminal and the page."""

import math
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from pipeline.analysis.explanation.explain import explainer_of
from pipeline.analysis.explanation.shapes import (
    NOTABLE_SHARE,
    Choices,
    Edge,
    Explanation,
    Importance,
    StabilityFindings,
    Stretch,
)
from pipeline.analysis.explanation.stability import Stability
from pipeline.analysis.explanation.subject import Subject
from pipeline.report.formatting import counted_noun, number

MAX_EXPLAINED = 12  # The problems in `summary.json`. Each takes a few tenths of a second.
MAX_PRINTED = 3  # The problems in the terminal.
MAX_SAID = 4  # The parameters that one sentence names, and the stretches in the whole text.
DIGITS = 3  # At least. A narrow interval gets as many as tell its ends apart...
MAX_DIGITS = 8  # ...up to these.


def explanation_entries(subjects: list[Subject]) -> list[dict[str, Any]]:
    """A problem whose parameters are all fixed, as a rerun's are, has nothing to explain."""
    searched = [subject for subject in subjects if subject.spec.free]
    return [explanation_entry(subject) for subject in searched[:MAX_EXPLAINED]]


def explanation_entry(subject: Subject) -> dict[str, Any]:
    explanation = explainer_of(subject).explanation()
    _add_words(explanation)
    return asdict(explanation)


def explanation_lines(summary: dict[str, Any]) -> list[str]:
    """For the terminal."""
    entries, lines = summary["explanations"], []
    for entry in entries[:MAX_PRINTED]:
        if entry["points"]:
            heading = [f"For {entry['problem']}:"] if len(entries) > 1 else []
            lines += ["", *heading, entry["text"]]
    if len(entries) > MAX_PRINTED:
        lines.append(f"summary.json explains {len(entries) - MAX_PRINTED} more problems.")
    return lines


def _add_words(explanation: Explanation) -> None:
    stability, has_several = explanation.stability, len(explanation.parameters) > 1
    whose = "the champion" if stability.champion is Stability.STABLE else "the best stable run"
    anchor = stability.anchor or {}
    for stretch in stability.stretches:
        stretch.text = _stretch_text(stretch, anchor, whose)
    for choices in stability.choices:
        choices.text = _choices_text(choices, anchor, whose)
    stability.text = " ".join(_stability_sentences(stability))
    explanation.stability_importance.text = _importance_text(explanation.stability_importance, "stability")
    for objective in explanation.objectives:
        name = "the score" if objective.name == "score" else objective.name
        objective.importance.text = _importance_text(objective.importance, name)
    importances = [objective.importance for objective in explanation.objectives]
    if stability.grounds == "known":
        importances.append(explanation.stability_importance)
    lines = [stability.text, " ".join(each.text for each in importances)] if has_several else [stability.text]
    explanation.text = "\n".join(lines)


def _stability_sentences(found: StabilityFindings) -> Iterable[str]:
    known = found.stable + found.unstable
    tried = f"{counted_noun(known, 'point')} {'with a clear outcome' if found.unknown else 'tried'}"
    if not known:
        yield "No run shows whether the solver is stable."
    elif found.grounds == "none_unstable":
        yield f"The solver was stable at the {tried}, so no edge of stability is known."
    elif found.grounds == "none_stable":
        yield f"The solver was unstable at the {tried}, so no stable region is known."
    else:
        yield f"The solver was unstable at {found.unstable:,} of the {tried}."
    if found.champion is Stability.UNSTABLE:
        yield "The champion is among them, so do not trust its score."
    if found.grounds == "too_few_runs" and known:
        yield "There are too few runs to tell where the edge lies."
    elif found.grounds == "unpredictable":
        yield "The runs do not show where the edge lies: a model of it does not predict held-out runs."
    elif found.grounds == "known":
        texts = [stretch.text for stretch in found.stretches] + [choices.text for choices in found.choices]
        yield from texts[:MAX_SAID] or ["No edge was found by changing one parameter of the best stable run."]
    if found.overshooting:
        yield (
            f"Left out: {counted_noun(found.overshooting, 'point')} aborted at a level from which runs under "
            "looser rules came back."
        )
    if 2 * found.stopped_low > found.unstable:
        yield "Most unstable runs were aborted before they had grown a hundredfold, so they may only have overshot."


def _stretch_text(stretch: Stretch, anchor: dict[str, Any], whose: str) -> str:
    name, lower, upper = stretch.parameter, stretch.lower_edge, stretch.upper_edge
    edges = [edge for edge in (lower, upper) if edge]
    digits = max(_digits(edge) for edge in edges)
    low, high = _rounded(stretch.low, digits), _rounded(stretch.high, digits)
    is_whole = isinstance(anchor[name], int)
    known = "the runs go" if stretch.covers_runs else "the runs show that only"
    if lower and upper:
        span = f"from about {low} to about {high}"
    elif upper:
        span = f"{'up to' if is_whole else 'below'} about {high} ({known} down to {low})"
    else:
        span = f"{'from' if is_whole else 'above'} about {low} ({known} up to {high})"
    intervals = ", and ".join(_interval_text(edge, digits) for edge in edges)
    nearest = min(edges, key=lambda edge: edge.margin)
    side = "below" if nearest is upper else "above"
    is_relative = nearest.value > 0 and 0 < anchor[name] < 2 * nearest.value and not is_whole
    margin = f"{_rounded(100 * nearest.margin / nearest.value, 2)}%" if is_relative else _rounded(nearest.margin, 2)
    place = f"{margin} {side} {'the nearer' if len(edges) > 1 else 'it'}" if nearest.margin else "the last stable value"
    return (
        f"{_opening(name, anchor, whose)} stable for {name} {span}. "
        f"{'The edges lie' if len(edges) > 1 else 'The edge lies'} {intervals}; "
        f"{whose}'s {_rounded(anchor[name], digits)} is {place}."
    )


def _choices_text(choices: Choices, anchor: dict[str, Any], whose: str) -> str:
    stable, unstable = (" or ".join(map(number, values)) for values in (choices.stable, choices.unstable))
    name = choices.parameter
    return f"{_opening(name, anchor, whose)} stable for {name} = {stable}, and unstable for {unstable}."


def _opening(name: str, anchor: dict[str, Any], whose: str) -> str:
    others = {key: value for key, value in anchor.items() if key != name}
    if not others:
        return "It is"
    if len(others) >= MAX_SAID:
        return f"With the other parameters as in {whose}, it is"
    held = [f"{key} = {_rounded(value) if isinstance(value, float) else value}" for key, value in others.items()]
    return f"With {_listed(held)}, it is"


def _interval_text(edge: Edge, digits: int) -> str:
    low, high = (None if end is None else _rounded(end, digits) for end in (edge.low, edge.high))
    if low and high:
        return f"between {low} and {high}"
    return f"at {low} or above" if low else f"at {high} or below"


def _digits(edge: Edge) -> int:
    if edge.low is None or edge.high is None or not edge.value or edge.high <= edge.low:
        return DIGITS
    needed = math.ceil(math.log10(abs(edge.value) / (edge.high - edge.low))) + 1
    return min(max(needed, DIGITS), MAX_DIGITS)


def _rounded(value: float, digits: int = DIGITS) -> str:
    return f"{float(f'{value:.{digits}g}'):.{MAX_DIGITS}g}"


def _importance_text(importance: Importance, target: str) -> str:
    runs = counted_noun(importance.runs, "point")
    if importance.grounds == "no_variation":
        return f"No parameter changed {target} in {runs}."
    if importance.grounds == "too_few_runs":
        return f"There are too few runs to tell which parameters matter for {target}."
    if importance.grounds == "unpredictable":
        return f"The runs cannot tell which parameters matter for {target}: a model does not predict held-out runs."
    named = [f"{weight.parameter} ({weight.share:.0%})" for weight in importance.weights if weight.matters]
    if not named:
        return f"The runs cannot tell which parameters matter for {target}: none stands out from the others."
    others = [weight for weight in importance.weights if not weight.matters]
    sentences = [f"For {target}, {_listed(named)} {'matters' if len(named) == 1 else 'matter'}."]
    if likely := [weight.parameter for weight in others if weight.share >= NOTABLE_SHARE]:
        sentences.append(f"So may {_listed(likely)}.")
    if slight := [weight.parameter for weight in others if weight.share < NOTABLE_SHARE]:
        sentences.append(f"The runs show no clear effect of {_listed(slight, 'or')}.")
    return " ".join(sentences)


def _listed(words: list[str], conjunction: str = "and") -> str:
    if len(words) > MAX_SAID + 1:
        words = [*words[:MAX_SAID], f"{len(words) - MAX_SAID} more"]
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if len(words) > 1 else words[0]

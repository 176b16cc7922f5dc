"""A sweep's cost in words, for the terminal and the page alike."""

from dataclasses import asdict
from typing import Any

from pipeline.analysis.sample import Sample
from pipeline.analysis.savings import Saving, total
from pipeline.report.formatting import counted_noun, hours
from pipeline.study.base import shown

_LABELS = {
    "finished": "finished runs",
    "stopped_early": "runs stopped early",
    "pruned": "pruned runs",
    "failed": "failed runs",
    "confirming": "confirming runs",
    "control": "control runs",
    "audit": "audits",
    "interrupted": "interrupted work",
    "idle": "idle cores",
}
_ONLY_IF_ANY = ("pruned", "failed", "confirming", "control", "audit")


def total_line(cost: dict[str, Any], runs: int) -> str:
    """What the answer says of the cost."""
    line = f"The cost was {counted_noun(runs, 'run')} and {_time_of('core', sum(cost['core_hours'].values()))}."
    if node_hours := cost["node_hours_at_least"]["total"]:
        at_least = "at least " if cost["node_hours"]["total"] is None else ""
        line += f" The jobs took {at_least}{_time_of('node', node_hours)}."
    return line


def _time_of(what: str, in_hours: float) -> str:
    """In the largest unit of which there is at least one."""
    if in_hours >= 1:
        return f"{hours(in_hours)} {what}-hours"
    minutes = 60 * in_hours
    return f"{minutes:.3g} {what}-minutes" if minutes >= 1 else f"{60 * minutes:.3g} {what}-seconds"


def cost_parts(cost: dict[str, Any]) -> list[dict[str, str]]:
    """Each part of the node-hours that is worth naming, with its figure as `text`."""
    kinds = [kind for kind in _LABELS if kind not in _ONLY_IF_ANY or cost["core_hours"][kind]]
    return [
        {"kind": kind, "label": _LABELS[kind], "text": _node_hours(cost, kind) + _share(cost, kind)} for kind in kinds
    ]


def cost_lines(cost: dict[str, Any]) -> list[str]:
    """The node-hours and their parts, and then why any of them is not known."""
    parts = ", ".join(f"{part['label']} {part['text']}" for part in cost_parts(cost))
    lines = [f"Node-hours: {_node_hours(cost, 'total')}. Of these: {parts}."]
    if cost["node_hours"]["finished"] is None:
        recorded = [f"{_LABELS[kind]} {hours(value)}" for kind, value in cost["core_hours"].items() if value]
        lines.append(f"Core-hours on record: {', '.join(recorded) or 'none'}.")
    if cost["pruning"]["text"]:
        lines.append(cost["pruning"]["text"])
    return lines + [f"Not known: {sentence}." for sentence in cost["unknown"]]


def pruning_entry(samples: list[Sample]) -> dict[str, Any]:
    """`cost.pruning` of `summary.json`."""
    saved = total([each.saved for each in samples if each.saved])
    would_save = total([each.would_save for each in samples if each.would_save])
    sentences = [_saved(saved)] if saved else []
    sentences += [_would_save(would_save)] if would_save else []
    return {"saved": _entry(saved), "would_save": _entry(would_save), "text": " ".join(sentences) or None}


def _entry(saving: Saving | None) -> dict[str, Any] | None:
    return asdict(saving) | {"share": saving.share} if saving else None


def _saved(saving: Saving) -> str:
    campaigns = "their campaign" if saving.campaigns == 1 else f"their {saving.campaigns} campaigns"
    return (
        f"Pruning stopped {counted_noun(saving.pruned, 'run')} and saved an estimated {hours(saving.core_hours)} "
        f"core-hours, {saving.share:.0%} of what {campaigns} would have taken."
    )


def _would_save(saving: Saving) -> str:
    replay = f"In a replay of {saving.runs} runs, abort.prune = {shown(saving.metric)}"
    if not saving.pruned:
        return f"{replay} would have stopped none."
    lost = f", but pruned {counted_noun(saving.champions_lost, 'champion')}" if saving.champions_lost else ""
    return f"{replay} would have saved an estimated {saving.share:.0%} of their core-hours{lost}."


def _node_hours(cost: dict[str, Any], kind: str) -> str:
    least = cost["node_hours_at_least"][kind]
    if cost["node_hours"][kind] is not None:
        return hours(least)
    return f"at least {hours(least)}" if least else "unknown"


def _share(cost: dict[str, Any], kind: str) -> str:
    part, whole = cost["node_hours"][kind], cost["node_hours"]["total"]
    return f" ({part / whole:.0%})" if part and whole else ""

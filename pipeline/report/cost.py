"""A sweep's cost in words, for the terminal and the page alike."""

from typing import Any

from pipeline.report.formatting import hours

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


def cost_lines(cost: dict[str, Any]) -> list[str]:
    """The node-hours and their parts, and then why any of them is not known."""
    shown = [kind for kind in _LABELS if kind not in _ONLY_IF_ANY or cost["core_hours"][kind]]
    parts = ", ".join(f"{_LABELS[kind]} {_node_hours(cost, kind)}{_share(cost, kind)}" for kind in shown)
    lines = [f"Node-hours: {_node_hours(cost, 'total')}. Of these: {parts}."]
    if cost["node_hours"]["finished"] is None:
        recorded = [f"{_LABELS[kind]} {hours(value)}" for kind, value in cost["core_hours"].items() if value]
        lines.append(f"Core-hours on record: {', '.join(recorded) or 'none'}.")
    return lines + [f"Not known: {sentence}." for sentence in cost["unknown"]]


def _node_hours(cost: dict[str, Any], kind: str) -> str:
    least = cost["node_hours_at_least"][kind]
    if cost["node_hours"][kind] is not None:
        return hours(least)
    return f"at least {hours(least)}" if least else "unknown"


def _share(cost: dict[str, Any], kind: str) -> str:
    part, total = cost["node_hours"][kind], cost["node_hours"]["total"]
    return f" ({part / total:.0%})" if part and total else ""

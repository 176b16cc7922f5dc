"""Which of a sweep's campaigns solve the same problem, so that their scores may be held against each other."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from pipeline.records.campaign import Campaign
from pipeline.study.base import shown

SEED = "campaign.seed"
OBJECTIVE = "experiment.goal."  # Its name follows.
# The keys of `[experiment]` that change what a score means. So do constraints and a fixed parameter's value.
PROBLEM_KEYS = ("function", "command", "setup", "goal", "files", "stdin", "log", "patterns", "score")


@dataclass
class Problem:
    """`settings` are the swept ones that tell it from the sweep's other problems."""

    settings: dict[str, Any]
    campaigns: list[Campaign] = field(default_factory=list)

    @property
    def label(self) -> str:
        return label(self.settings)

    @property
    def current(self) -> list[Campaign]:
        """Without those that an amendment has passed by, which may have had another solver or goal."""
        edition = max(campaign.frozen.edition for campaign in self.campaigns)
        return [campaign for campaign in self.campaigns if campaign.frozen.edition == edition]


def label(settings: dict[str, Any]) -> str:
    def brief(value: Any) -> str:
        return f"{value:g}" if isinstance(value, float) and float(f"{value:g}") == value else shown(value)

    parts = [f"{key} = {brief(value)}" for key, value in settings.items() if key != SEED]
    return ", ".join(parts) if parts else "the study"


def problems_of(campaigns: Collection[Campaign]) -> list[Problem]:
    """In the order of the campaigns. It reads no journal."""
    keys = _keys_of_problems(campaigns)
    problems: dict[str, Problem] = {}
    for campaign in campaigns:
        swept = campaign.frozen.settings
        settings = {key: value for key, value in swept.items() if key in keys or key.startswith(OBJECTIVE)}
        problems.setdefault(label(settings), Problem(settings)).campaigns.append(campaign)
    return list(problems.values())


def _keys_of_problems(campaigns: Collection[Campaign]) -> set[str]:
    fixed = {name for campaign in campaigns for name, each in campaign.spec.parameters.items() if each.fixed}
    keys = {f"experiment.{key}" for key in PROBLEM_KEYS} | {"campaign.constraints"}
    keys |= {f"parameters.{name}{suffix}" for name in fixed for suffix in ("", ".value")}
    if len({repr(campaign.spec.experiment.objectives) for campaign in campaigns}) > 1:
        keys.add("experiment")  # A sweep may give that table whole.
    return keys

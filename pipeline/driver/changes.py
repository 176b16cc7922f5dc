"""How a study differs from the one that a campaign was frozen with."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from pipeline.records.campaign import Frozen
from pipeline.records.damage import some
from pipeline.study.abort import Abort
from pipeline.study.base import IN_PYTHON, shown
from pipeline.study.llm import CONNECTION
from pipeline.study.load import flatten, is_under
from pipeline.study.model import CampaignSpec
from pipeline.study.stored_function import ITSELF

_RULE_GOAL = re.compile(r"(abort\.rules\..*|llm\.grey_zone)\.goal")
# The keys of `[experiment]` that cannot change the score of a run that finishes.
_LEAVE_SCORES_ALONE = ("goal", "timeout_s", "grace_s", "preload", "resume", "checkpoint_signal", "checkpoint_s")


@dataclass(frozen=True)
class Difference:
    text: str
    is_in_solver: bool = False


def rules_of(spec: CampaignSpec) -> Abort:
    """Its `[abort]` table, without the leniency that only follows from naming the objectives."""
    implied = spec.experiment.objectives.keys() - spec.abort.watched if spec.experiment.names_objectives else set()
    typed = [name for name in spec.abort.allow_nonfinite if name not in implied]
    return spec.abort.model_copy(update={"allow_nonfinite": typed})


def flat_settings(frozen: Frozen) -> dict[str, Any]:
    """Every setting that has a value, by its dotted key, written in one way where a study has two."""
    settings = {}
    for key, value in flatten(frozen.spec.model_dump() | {"abort": rules_of(frozen.spec).model_dump()}):
        # A rule without a goal takes lower values for better, so to say so changes nothing.
        is_default_goal = value == "minimize" and _RULE_GOAL.fullmatch(key)
        if value is not None and not is_default_goal:
            settings[re.sub(r"^(parameters\..*)\.value$", r"\1", key)] = value
    if isinstance(goal := frozen.spec.experiment.goal, dict):
        settings["experiment.goal"] = list(goal)  # Their order says which objective is the score.
    return settings


def differences(old: Frozen, new: Frozen, swept: Collection[str] = ()) -> list[Difference]:
    """Those that make results incomparable, leaving out the `swept` settings."""
    before, after = flat_settings(old), flat_settings(new)
    may_change = [
        *swept,
        "experiment.keep_runs",
        *(f"llm.{key}" for key in CONNECTION),
        *(f"campaign.{key}" for key in new.spec.campaign.limits),
    ]
    found = [
        Difference(f"{key} was {shown(before.get(key))} and is now {shown(after.get(key))}", _is_of_solver(key))
        for key in before | after
        if before.get(key) != after.get(key) and not is_under(key, may_change)
    ]
    if old.sources.prior != new.sources.prior and "campaign.prior" not in swept:
        found.append(Difference("the earlier results of campaign.prior have changed"))
    return found + [Difference(text, is_in_solver=True) for text in _in_files(old, new)]


def _is_of_solver(key: str) -> bool:
    return is_under(key, ["experiment"]) and not is_under(key, (f"experiment.{name}" for name in _LEAVE_SCORES_ALONE))


def _in_files(old: Frozen, new: Frozen) -> list[str]:
    texts = []
    if old.spec.experiment.files == new.spec.experiment.files:
        new_or_gone = old.sources.copied.keys() ^ new.sources.copied.keys()
        texts += [f"the file {name} is new or gone" for name in sorted(new_or_gone)]
        texts += _changed_files(old.sources.copied, new.sources.copied)
    return texts + _changed_files(old.sources.checked, new.sources.checked) + _changed_functions(old, new)


def _changed_functions(old: Frozen, new: Frozen) -> list[str]:
    texts = []
    for reference, now in new.sources.functions.items():
        before = old.sources.functions.get(reference, now)
        if before.file == now.file:
            continue
        # A part that is new or gone follows from a change in another.
        changed = [name for name, digest in now.parts.items() if before.parts.get(name, digest) != digest]
        text = f"the function {reference.removeprefix(IN_PYTHON)} has changed"
        used = [name for name in changed if name != ITSELF]
        texts.append(f"{text}, in what it uses ({some(used)})" if used else text)
    return texts


def _changed_files(old: dict[str, str], new: dict[str, str]) -> list[str]:
    return [f"the file {name} has changed" for name, content in new.items() if name in old and old[name] != content]

"""Freezing a study into an output folder, and matching it with what the folder already holds."""

import hashlib
import itertools
import re
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from pipeline.errors import InputError
from pipeline.records.campaign import Campaign, Frozen, Result, Sources
from pipeline.records.experiment import Status
from pipeline.records.files import replacing
from pipeline.records.folder import Folder, Manifest
from pipeline.records.history import CampaignStatus, History
from pipeline.study.base import shown
from pipeline.study.llm import CONNECTION
from pipeline.study.load import Study, SweepPoint, flatten

MAX_ID_LENGTH = 80
HASH_LENGTH = 8
_RULE_GOAL = re.compile(r"(abort\.rules\..*|llm\.grey_zone)\.goal")


def freeze(folder: Folder, study: Study, sources: list[Sources], sharing: int) -> list[Campaign]:
    """Store the study's campaigns, each with the hashes of its `sources`, and return them ready to run.

    A campaign that the folder holds keeps its id and its results. One that its solver or study made fail starts
    afresh, and its records move to `superseded/`. Raises InputError, having changed nothing, if a change would make
    old results incomparable with new ones.
    """
    old = Manifest.read(folder.manifest_path)
    kept, without_results = _sort_out(old.campaigns if old else [], folder)
    swept = _swept_keys(kept, study)
    current = _match(study, sources, kept, swept, folder)

    no_longer_asked_for = [frozen for frozen in kept if frozen.id not in current]
    campaigns = [*current.values(), *no_longer_asked_for]
    for frozen in campaigns:
        frozen.settings = {key: _setting(frozen, key) for key in swept}
    _copy_inputs(sources, folder)
    for campaign in without_results:
        if campaign.id not in current or not _goes_on(campaign, current[campaign.id]):
            _set_aside(campaign, folder)
    if old and old.format == 1:
        for frozen in kept:
            campaign = folder.campaign(frozen)
            campaign.outputs.upgrade(campaign.history().champion)
    if old and kept:
        sharing = old.sharing
    folder.store(Manifest(name=study.name, sharing=sharing, campaigns=campaigns))
    return [folder.campaigns[name] for name in current]


def _sort_out(stored: list[Frozen], folder: Folder) -> tuple[list[Frozen], list[Campaign]]:
    """The stored campaigns that have results or an open job, and so must be kept, and the others."""
    busy = {name for job in folder.open_jobs() for name in job.ticket.campaigns}
    kept = []
    without_results = []
    for frozen in stored:
        campaign = folder.campaign(frozen)
        if frozen.id in busy or _has_results(campaign):
            kept.append(frozen)
        else:
            without_results.append(campaign)
    return kept, without_results


def _swept_keys(kept: list[Frozen], study: Study) -> list[str]:
    """The settings that an earlier study or this one sweeps, each once, oldest first."""
    keys = [key for frozen in kept for key in frozen.settings]
    keys.extend(study.points[0].settings)
    return list(dict.fromkeys(keys))


def _match(
    study: Study, sources: list[Sources], kept: list[Frozen], swept: list[str], folder: Folder
) -> dict[str, Frozen]:
    """The study's campaigns by id: that of the kept campaign with the same swept values, or else a new one."""
    by_identity = {_identity(frozen, swept): frozen for frozen in kept}
    taken = {frozen.id.casefold() for frozen in kept}
    current = {}
    for point, hashes in zip(study.points, sources, strict=True):
        new = Frozen(id="", settings=point.settings, spec=point.spec, base=study.base, sources=hashes)
        same = by_identity.get(_identity(new, swept))
        if kept:
            _require_comparable(same or kept[0], new, swept, folder)
        new.id = same.id if same else _new_id(point, taken)
        taken.add(new.id.casefold())
        current[new.id] = new
    return current


def _has_results(campaign: Campaign) -> bool:
    """Failures alone are none, so the solver may be mended."""
    result = campaign.stored_result()
    if result is None or result.status is not CampaignStatus.DONE:
        result = Result.of(campaign.history())
    if result.status is CampaignStatus.FAILED:
        return False
    return result.counts[Status.DONE] + result.counts[Status.ABORTED] > 0


def _goes_on(campaign: Campaign, new: Frozen) -> bool:
    """Whether the records of a campaign without results serve the new study as they are."""
    if _changes(campaign.frozen, new, []):
        return False
    status, _ = History(new.spec, campaign.journal()).conclusion()
    return status is not CampaignStatus.FAILED


def _set_aside(campaign: Campaign, folder: Folder) -> None:
    if campaign.path.exists():
        homes = (folder.path / "superseded" / f"{campaign.id}.{number}" for number in itertools.count(1))
        home = next(path for path in homes if not path.exists())
        home.parent.mkdir(exist_ok=True)
        campaign.path.rename(home)


def _flat_settings(frozen: Frozen) -> dict[str, Any]:
    """Every setting that has a value, by its dotted key, written in one way where a study has two."""
    settings = {}
    for key, value in flatten(frozen.spec.model_dump()):
        # A rule without a goal takes lower values for better, so to say so changes nothing.
        is_default_goal = value == "minimize" and _RULE_GOAL.fullmatch(key)
        if value is not None and not is_default_goal:
            settings[re.sub(r"^(parameters\..*)\.value$", r"\1", key)] = value
    return settings


def _is_under(key: str, parents: Iterable[str]) -> bool:
    return any(key == parent or key.startswith(f"{parent}.") for parent in parents)


def _identity(frozen: Frozen, swept: Collection[str]) -> str:
    """What tells a campaign from the others of its sweep."""
    return repr(sorted((key, value) for key, value in _flat_settings(frozen).items() if _is_under(key, swept)))


def _setting(frozen: Frozen, key: str) -> Any:
    if key in frozen.settings:
        return frozen.settings[key]
    return _flat_settings(frozen).get(key)


def _require_comparable(old: Frozen, new: Frozen, swept: list[str], folder: Folder) -> None:
    if changes := _changes(old, new, swept):
        raise InputError(
            f"{folder.path} holds results that cannot be compared with this study: {'; '.join(changes)}. "
            "Undo that to resume, or give another --out."
        )


def _changes(old: Frozen, new: Frozen, swept: list[str]) -> list[str]:
    before, after = _flat_settings(old), _flat_settings(new)
    may_change = [
        *swept,
        "experiment.keep_runs",
        *(f"llm.{key}" for key in CONNECTION),
        *(f"campaign.{key}" for key in new.spec.campaign.limits),
    ]
    changes = [
        f"{key} was {shown(before.get(key))} and is now {shown(after.get(key))}"
        for key in before | after
        if before.get(key) != after.get(key) and not _is_under(key, may_change)
    ]
    if old.spec.experiment.files == new.spec.experiment.files:
        changes += [f"the file {name} is new or gone" for name in old.sources.copied.keys() ^ new.sources.copied.keys()]
        changes += _changed_files(old.sources.copied, new.sources.copied)
    return changes + _changed_files(old.sources.checked, new.sources.checked)


def _changed_files(old: dict[str, str], new: dict[str, str]) -> list[str]:
    return [f"the file {name} has changed" for name, content in new.items() if name in old and old[name] != content]


def _copy_inputs(sources: list[Sources], folder: Folder) -> None:
    origins: dict[str, Path] = {}
    for of_campaign in sources:
        origins.update(of_campaign.origins)
    for stored_name, origin in origins.items():
        copy = folder.path / "inputs" / stored_name
        if not copy.exists():
            with origin.open("rb") as original, replacing(copy) as file:
                shutil.copyfileobj(original, file)
        shutil.copymode(origin, copy)


def _new_id(point: SweepPoint, taken: set[str]) -> str:
    """A name such as `threshold-50_seed-0`, with a hash where that would be long or ambiguous."""
    text = "_".join(f"{key.rsplit('.', 1)[-1]}-{value}" for key, value in point.settings.items()) or "main"
    name = re.sub(r"[^A-Za-z0-9_.+-]+", "-", text).strip("-.")
    if len(name) <= MAX_ID_LENGTH and name.casefold() not in taken:
        return name
    digest = hashlib.sha256(repr(point.settings).encode()).hexdigest()
    return f"{name[: MAX_ID_LENGTH - HASH_LENGTH]}-{digest[:HASH_LENGTH]}"

"""Freezing a study into an output folder, and matching it with what the folder already holds."""

import hashlib
import itertools
import re
import shutil
from collections.abc import Collection, Iterable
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

_RULE_GOAL = re.compile(r"(abort\.rules\..*|llm\.grey_zone)\.goal")


def freeze(folder: Folder, study: Study, sources: list[Sources], sharing: int) -> list[Campaign]:
    """Store the study's campaigns, each with the hashes of its `sources`, and return them ready to run.

    A campaign that the folder holds keeps its id and its results. One that its solver or study made fail starts
    afresh, and its records move to `superseded/`. Raises InputError, having changed nothing, if a change would make
    old results incomparable with new ones.
    """
    old = Manifest.read(folder.manifest_path)
    busy = {name for job in folder.open_jobs() for name in job.ticket.campaigns}
    kept: dict[str, Frozen] = {}
    void = []
    for frozen in old.campaigns if old else []:
        if frozen.id in busy or _has_results(folder.campaign(frozen)):
            kept[frozen.id] = frozen
        else:
            void.append(folder.campaign(frozen))

    swept = list(
        dict.fromkeys([*(key for frozen in kept.values() for key in frozen.settings), *study.points[0].settings])
    )
    known = {_identity(frozen, swept): frozen for frozen in kept.values()}
    first = next(iter(kept.values()), None)
    taken = {name.casefold() for name in kept}
    current: dict[str, Frozen] = {}
    for point, hashes in zip(study.points, sources, strict=True):
        new = Frozen(id="", settings=point.settings, spec=point.spec, base=study.base, sources=hashes)
        match = known.get(_identity(new, swept))
        if earlier := match or first:
            _require_comparable(earlier, new, swept, folder)
        new.id = match.id if match else _new_id(point, taken)
        current[new.id] = new

    campaigns = list(({**current, **kept, **current}).values())
    for frozen in campaigns:
        frozen.settings = {key: _setting(frozen, key) for key in swept}
    _copy_inputs(sources, folder)
    for campaign in void:
        if not (campaign.id in current and _goes_on(campaign, current[campaign.id])):
            _set_aside(campaign, folder)
    if old and old.format == 1:
        for campaign in map(folder.campaign, kept.values()):
            campaign.outputs.upgrade(campaign.history().champion)
    folder.store(Manifest(name=study.name, sharing=old.sharing if old and kept else sharing, campaigns=campaigns))
    return [folder.campaigns[name] for name in current]


def _has_results(campaign: Campaign) -> bool:
    """Failures alone are none, so the solver may be mended."""
    result = campaign.stored_result()
    if not (result and result.status is CampaignStatus.DONE):
        result = Result.of(campaign.history())
    return result.status is not CampaignStatus.FAILED and bool(
        result.counts[Status.DONE] + result.counts[Status.ABORTED]
    )


def _goes_on(campaign: Campaign, new: Frozen) -> bool:
    """Whether the records of a campaign without results serve the new study as they are."""
    if _changes(campaign.frozen, new, []):
        return False
    return History(new.spec, campaign.journal()).conclusion()[0] is not CampaignStatus.FAILED


def _set_aside(campaign: Campaign, folder: Folder) -> None:
    if campaign.path.exists():
        homes = (folder.path / "superseded" / f"{campaign.id}.{number}" for number in itertools.count(1))
        home = next(path for path in homes if not path.exists())
        home.parent.mkdir(exist_ok=True)
        campaign.path.rename(home)


def _flat(frozen: Frozen) -> dict[str, Any]:
    values = {key: value for key, value in flatten(frozen.spec.model_dump()) if value is not None}
    # A rule without a goal takes lower values for better, so to say so changes nothing.
    values = {key: value for key, value in values.items() if not (_RULE_GOAL.fullmatch(key) and value == "minimize")}
    return {re.sub(r"^(parameters\..*)\.value$", r"\1", key): value for key, value in values.items()}


def _under(key: str, parents: Iterable[str]) -> bool:
    return any(f"{key}.".startswith(f"{parent}.") for parent in parents)


def _identity(frozen: Frozen, swept: Collection[str]) -> str:
    return repr(sorted(item for item in _flat(frozen).items() if _under(item[0], swept)))


def _setting(frozen: Frozen, key: str) -> Any:
    return frozen.settings[key] if key in frozen.settings else _flat(frozen).get(key)


def _require_comparable(old: Frozen, new: Frozen, swept: list[str], folder: Folder) -> None:
    if changes := _changes(old, new, swept):
        raise InputError(
            f"{folder.path} holds results that cannot be compared with this study: {'; '.join(changes)}. "
            "Undo that to resume, or give another --out."
        )


def _changes(old: Frozen, new: Frozen, swept: list[str]) -> list[str]:
    before, after = _flat(old), _flat(new)
    free = [
        *swept,
        "experiment.keep_runs",
        *(f"llm.{key}" for key in CONNECTION),
        *(f"campaign.{key}" for key in new.spec.campaign.limits),
    ]
    changes = [
        f"{key} was {shown(before.get(key))} and is now {shown(after.get(key))}"
        for key in before | after
        if before.get(key) != after.get(key) and not _under(key, free)
    ]
    if old.spec.experiment.files == new.spec.experiment.files:
        changes += [f"the file {name} is new or gone" for name in old.sources.copied.keys() ^ new.sources.copied.keys()]
        changes += _changed_files(old.sources.copied, new.sources.copied)
    return changes + _changed_files(old.sources.checked, new.sources.checked)


def _changed_files(old: dict[str, str], new: dict[str, str]) -> list[str]:
    return [f"the file {name} has changed" for name, content in new.items() if old.get(name, content) != content]


def _copy_inputs(sources: list[Sources], folder: Folder) -> None:
    for content, origin in {key: path for item in sources for key, path in item.origins.items()}.items():
        if not (copy := folder.path / "inputs" / content).exists():
            with origin.open("rb") as original, replacing(copy) as file:
                shutil.copyfileobj(original, file)
        shutil.copymode(origin, copy)


def _new_id(point: SweepPoint, taken: set[str]) -> str:
    """A name such as `threshold-50_seed-0`, with a hash where that would be long or ambiguous."""
    text = "_".join(f"{key.rsplit('.', 1)[-1]}-{value}" for key, value in point.settings.items()) or "main"
    name = re.sub(r"[^A-Za-z0-9_.+-]+", "-", text).strip("-.")
    if len(name) > 80 or name.casefold() in taken:
        name = f"{name[:72]}-{hashlib.sha256(repr(point.settings).encode()).hexdigest()[:8]}"
    taken.add(name.casefold())
    return name

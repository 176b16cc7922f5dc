"""Freezing a study into an output folder, and matching it with what the folder already holds."""

import hashlib
import itertools
import logging
import re
import shlex
import shutil
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pipeline.driver.amend import amendment_for, obstacle
from pipeline.driver.changes import Difference, differences, flat_settings
from pipeline.errors import InputError, StudyChanged
from pipeline.experiment.progress import has_steps
from pipeline.options import option
from pipeline.records.campaign import Campaign, Frozen, Result, Sources
from pipeline.records.experiment import Status
from pipeline.records.files import replacing, write_atomically
from pipeline.records.folder import Folder, Manifest
from pipeline.records.history import CampaignStatus, History
from pipeline.study.base import IN_PYTHON
from pipeline.study.load import Study, SweepPoint, is_under

logger = logging.getLogger(__name__)

MAX_ID_LENGTH = 80
HASH_LENGTH = 8


def freeze(folder: Folder, study: Study, sources: list[Sources], sharing: int, amend: bool = False) -> list[Campaign]:
    """Store the study's campaigns, each with the hashes of its `sources`, and return them ready to run.

    A campaign that the folder holds keeps its id and its results. One that its solver or study made fail starts
    afresh, and its records move to `superseded/`. Raises InputError, having changed nothing, if a change would make
    old results incomparable with new ones, unless it may `amend` the campaigns that have them.
    """
    old = Manifest.read(folder.manifest_path)
    kept, without_results = _sort_out(old.campaigns if old else [], folder, amend)
    swept = _swept_keys(kept, study)
    current = _match(study, sources, kept, swept)
    amended = _carry_over(current, kept, swept, folder, amend)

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
    for campaign in amended:
        _set_aside_unfinished_runs(campaign)
    if old and kept:
        sharing = old.sharing
    folder.store(Manifest(name=study.name, sharing=sharing, campaigns=campaigns))
    for campaign in amended:
        campaign.outputs.link_champion(campaign.lean_history().champion)
    _announce(amended)
    return [folder.campaigns[name] for name in current]


def _sort_out(stored: list[Frozen], folder: Folder, amend: bool) -> tuple[list[Frozen], list[Campaign]]:
    """The stored campaigns that have results or an open job, and so must be kept, and the others."""
    busy = {name for job in folder.open_jobs() for name in job.ticket.campaigns}
    kept = []
    without_results = []
    for frozen in stored:
        campaign = folder.campaign(frozen)
        if frozen.id in busy or frozen.amendments or _has_results(campaign, amend):
            kept.append(frozen)
        else:
            without_results.append(campaign)
    return kept, without_results


def _swept_keys(kept: list[Frozen], study: Study) -> list[str]:
    """The settings that an earlier study or this one sweeps, each once, oldest first."""
    keys = [key for frozen in kept for key in frozen.settings]
    keys.extend(study.points[0].settings)
    return list(dict.fromkeys(keys))


def _match(study: Study, sources: list[Sources], kept: list[Frozen], swept: list[str]) -> dict[str, Frozen]:
    """The study's campaigns by id: that of the kept campaign with the same swept values, or else a new one."""
    by_identity = {_identity(frozen, swept): frozen for frozen in kept}
    taken = {frozen.id.casefold() for frozen in kept}
    current = {}
    for point, hashes in zip(study.points, sources, strict=True):
        new = Frozen(id="", settings=point.settings, spec=point.spec, base=study.base, sources=hashes)
        same = by_identity.get(_identity(new, swept))
        new.id = same.id if same else _new_id(point, taken)
        taken.add(new.id.casefold())
        current[new.id] = new
    return current


def _carry_over(
    current: dict[str, Frozen], kept: list[Frozen], swept: list[str], folder: Folder, amend: bool
) -> list[Campaign]:
    """Give the `current` campaigns their amendments and their edition. Returns those that have a new amendment."""
    if not kept:
        return []
    by_id = {frozen.id: frozen for frozen in kept}
    jobs = {name: job for job in folder.open_jobs() for name in job.ticket.campaigns}
    amended, has_changed = [], False
    for new in current.values():
        old = by_id.get(new.id, kept[0])
        found = differences(old, new, swept)
        new.edition = old.edition
        if new.id in by_id:
            new.amendments = list(old.amendments)
        if not found:
            continue
        _require_amendable(folder, found, obstacle(old, new, found) if new.id in by_id else None, amend)
        has_changed = True
        if job := jobs.get(new.id):
            raise InputError(
                f"{option('--amend')}: job {job.label} may still be at work on the campaign {new.id}. Let it end "
                f"under the unchanged study, or end it: python -m pipeline cancel {shlex.quote(str(folder.path))}"
            )
        if new.id in by_id:
            new.amendments.append(amendment_for(folder.campaign(old), new, found))
            amended.append(folder.campaign(new))
    if has_changed:
        edition = max(frozen.edition for frozen in kept) + 1
        for new in current.values():
            new.edition = edition
    return amended


def _require_amendable(folder: Folder, found: list[Difference], hindrance: str | None, amend: bool) -> None:
    changes = "; ".join(difference.text for difference in found)
    refusal = f"{folder.path} holds results that cannot be compared with this study: {changes}."
    if hindrance:
        raise StudyChanged(
            f"{refusal} {option('--amend')} cannot use the old scores, because {hindrance}. "
            f"Undo that to resume, or give another {option('--out')}."
        )
    if not amend:
        raise StudyChanged(
            f"{refusal} Add {option('--amend')} to go on with the changed study and keep the results, undo the "
            f"change to resume, or give another {option('--out')}."
        )


def _set_aside_unfinished_runs(campaign: Campaign) -> None:
    """A run must not go on from a checkpoint that another solver wrote, or that other rules let it reach."""
    amendments = campaign.frozen.amendments
    if not (amendments[-1].changes_solver or amendments[-1].changes_rules):
        return
    history = campaign.lean_history()
    for candidate in history.candidates:
        path = campaign.run_path(candidate.id)
        if not history.has_result(candidate.id) and path.exists():
            campaign.require_lease()
            path.rename(_unused(path.with_name(f"{path.name}.before-amendment")))


def _announce(amended: list[Campaign]) -> None:
    counts = Counter("; ".join(campaign.frozen.amendments[-1].changes) for campaign in amended)
    for changes, count in counts.items():
        logger.info("Amended %d campaign%s: %s.", count, "s" * (count > 1), changes)


def _has_results(campaign: Campaign, amend: bool) -> bool:
    """Failures alone are none, so the solver may be mended. Those of a failed campaign count only for `amend`."""
    result = campaign.stored_result()
    if result is None or result.status is not CampaignStatus.DONE:
        result = Result.of(campaign.history())
    if result.status is CampaignStatus.FAILED and not amend:
        return False
    if result.counts[Status.DONE] + result.counts[Status.ABORTED] > 0:
        return True
    return any(map(has_steps, campaign.path.glob("attempts/*/reports.jsonl")))


def _goes_on(campaign: Campaign, new: Frozen) -> bool:
    """Whether the records of a campaign without results serve the new study as they are."""
    if differences(campaign.frozen, new):
        return False
    status, _ = History(new.spec, campaign.journal()).conclusion()
    return status is not CampaignStatus.FAILED


def _set_aside(campaign: Campaign, folder: Folder) -> None:
    if campaign.path.exists():
        home = _unused(folder.path / "superseded" / campaign.id)
        home.parent.mkdir(exist_ok=True)
        campaign.path.rename(home)


def _unused(stem: Path) -> Path:
    numbered = (stem.with_name(f"{stem.name}.{number}") for number in itertools.count(1))
    return next(path for path in numbered if not path.exists())


def _identity(frozen: Frozen, swept: Collection[str]) -> str:
    """What tells a campaign from the others of its sweep."""
    return repr(sorted((key, value) for key, value in flat_settings(frozen).items() if is_under(key, swept)))


def _setting(frozen: Frozen, key: str) -> Any:
    if key in frozen.settings:
        return frozen.settings[key]
    return flat_settings(frozen).get(key)


def _copy_inputs(sources: list[Sources], folder: Folder) -> None:
    origins: dict[str, Path] = {}
    made: dict[str, bytes] = {}
    for of_campaign in sources:
        origins.update(of_campaign.origins)
        made.update(of_campaign.made)
    for stored_name, content in made.items():
        write_atomically(folder.path / "inputs" / stored_name, content)
    for stored_name, origin in origins.items():
        copy = folder.path / "inputs" / stored_name
        if not copy.exists():
            with origin.open("rb") as original, replacing(copy) as file:
                shutil.copyfileobj(original, file)
        shutil.copymode(origin, copy)


def _new_id(point: SweepPoint, taken: set[str]) -> str:
    """A name such as `threshold-50_seed-0`, with a hash where that would be long or ambiguous."""
    text = "_".join(f"{key.rsplit('.', 1)[-1]}-{value}" for key, value in point.settings.items()) or "main"
    name = re.sub(r"[^A-Za-z0-9_.+-]+", "-", text.replace(IN_PYTHON, "")).strip("-.")
    if len(name) <= MAX_ID_LENGTH and name.casefold() not in taken:
        return name
    digest = hashlib.sha256(repr(point.settings).encode()).hexdigest()
    return f"{name[: MAX_ID_LENGTH - HASH_LENGTH]}-{digest[:HASH_LENGTH]}"

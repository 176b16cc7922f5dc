"""How many runs a sweep has left, and how much disk the copies of its `files` will take."""

import logging
import math
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pipeline.campaign.ledger import Ledger
from pipeline.driver.checks import is_known
from pipeline.driver.preflight import input_sizes
from pipeline.errors import InputError
from pipeline.experiment.copies import is_shareable
from pipeline.options import option, option_with
from pipeline.records.campaign import Campaign
from pipeline.records.folder import Folder
from pipeline.records.history import CampaignStatus
from pipeline.study.load import Study
from pipeline.study.model import Search

logger = logging.getLogger(__name__)

BLOCK_BYTES = 4096  # On most file systems, a file takes a whole number of these.


@dataclass(frozen=True)
class DiskUse:
    """What the copies of inputs will add to the output folder. What the solver writes comes on top."""

    run_bytes: int  # Of one live run.
    runs: int
    least_bytes: int  # If each campaign that may stop early does so after one more round.
    most_bytes: int
    free_bytes: int
    has_known_slots: bool
    keeps_all: bool

    @property
    def fits(self) -> bool:
        return self.least_bytes <= self.free_bytes

    @property
    def cure(self) -> str:
        keep_less = 'set experiment.keep_runs = "best", ' if self.keeps_all else ""
        return (
            "Take large data out of files and give the solver its absolute path, "
            f"{keep_less}have fewer runs at once, or give an {option('--out')} on a larger disk"
        )

    def __str__(self) -> str:
        bound = "about" if self.has_known_slots else "at least"
        return (
            f"each run gets {_size(self.run_bytes)} of experiment.files, and the copies for {self.runs:,} runs will "
            f"take {bound} {_size(self.most_bytes)}; the output folder's disk has {_size(self.free_bytes)} free"
        )


class Work(NamedTuple):
    """What is left of one campaign."""

    runs: int
    sure_runs: int  # Those that no early stop can save.
    at_once: int
    slots: int  # Of its job, if it had that to itself.
    has_known_slots: bool
    round_size: int
    overlaps: bool
    confirming_runs: int  # The most that come on top of `runs`.


def require_extent(study: Study, folder: Folder, ledger: Ledger[None], per_job: int, jobs: int) -> None:
    """Refuse what `estimate` does, and a sweep whose inputs cannot fit on the disk."""
    disk = estimate(study, folder, ledger, per_job, jobs)
    # Open jobs have made some of the copies already, and a driver must be able to follow them in any case.
    if not disk.fits and not folder.open_jobs():
        raise InputError(f"{option_with('--out', folder.path)} has too little room: {disk}. {disk.cure}")
    if disk.most_bytes > disk.free_bytes:
        logger.warning("the disk may fill up: %s. %s", disk, disk.cure)


def estimate(study: Study, folder: Folder, ledger: Ledger[None], per_job: int, jobs: int) -> DiskUse:
    """For `jobs` jobs at once, each with `per_job` campaigns.

    Raises InputError if a campaign would have too many runs, or if the output folder is among the inputs.
    """
    all_work = work_left(study, folder, ledger, per_job)
    all_sizes = input_sizes(study, folder.path)
    once = {}  # By input, its frozen copy and any that finished runs share.
    least = most = largest_run = 0
    live: list[tuple[int, int]] = []  # By campaign, the bytes of its live runs: as it shares a job, and at the most.
    for point, work, sizes in zip(study.points, all_work, all_sizes, strict=True):
        if not work.runs:
            continue
        keeps_all = point.spec.experiment.keep_runs == "all"
        run = kept = 0
        for path, size in sizes.items():
            taken = math.ceil(size / BLOCK_BYTES) * BLOCK_BYTES
            is_shared = is_shareable(path.name, size)
            run += taken
            kept += taken if keeps_all and not is_shared else 0
            once[path] = 2 * taken if keeps_all and is_shared else taken
        champion = 0 if keeps_all else run
        least += champion + work.sure_runs * kept
        most += champion + work.runs * kept
        live.append((work.at_once * (run - kept), work.slots * (run - kept)))
        largest_run = max(largest_run, run)
    fixed = _live_bytes(live, per_job, jobs) + (0 if folder.manifest_path.exists() else sum(once.values()))
    solvers = [point.spec.experiment for point in study.points]
    return DiskUse(
        run_bytes=largest_run,
        runs=sum(work.runs for work in all_work),
        least_bytes=fixed + least,
        most_bytes=fixed + most,
        free_bytes=_free_bytes(folder.path),
        has_known_slots=all(work.has_known_slots for work in all_work),
        keeps_all=any(solver.keep_runs == "all" for solver in solvers),
    )


def _live_bytes(live: list[tuple[int, int]], per_job: int, jobs: int) -> int:
    """A job holds what its campaigns want at once, or what its slots allow."""
    by_job = []
    for first in range(0, len(live), per_job):
        wanted, allowed = zip(*live[first : first + per_job], strict=True)
        by_job.append(min(sum(wanted), max(allowed)))
    return sum(sorted(by_job, reverse=True)[:jobs])


def stored_campaigns(folder: Folder) -> dict[str, Campaign]:
    """By the repr of their swept settings. The folder need not exist."""
    stored = folder.campaigns.values() if folder.manifest_path.exists() else []
    return {repr(campaign.frozen.settings): campaign for campaign in stored}


def work_left(study: Study, folder: Folder, ledger: Ledger[None], per_job: int) -> list[Work]:
    """A job whose size is unknown counts as having one slot, so that nothing is refused on a guess."""
    by_settings = stored_campaigns(folder)
    all_work = []
    for point in study.points:
        solver, search = point.spec.experiment, point.spec.campaign
        known = is_known(ledger.machines[0], solver)
        slots = ledger.capacity(solver) if known else 1
        size, runs = _size_and_runs_left(search, slots // per_job, by_settings.get(repr(point.settings)))
        sure_runs = min(runs, size) if search.may_stop_early else runs
        confirming = search.confirming_runs(search.rounds * size)
        all_work.append(Work(runs, sure_runs, min(runs, size, slots), slots, known, size, search.overlap, confirming))
    return all_work


def _size_and_runs_left(search: Search, share: int, stored: Campaign | None) -> tuple[int, int]:
    """A campaign that has begun keeps the size of its first round."""
    size, finished = search.round_size(share), 0
    if stored:
        result = stored.stored_result()
        if result and result.status is CampaignStatus.DONE and result.holds_for(search):
            return size, 0
        history = stored.history()
        size, finished = search.candidates or history.round_size or size, history.planned - len(history.pending)
    search.require_within_limit(size)
    return size, max(0, search.rounds * size - finished)


def _free_bytes(out: Path) -> int:
    """A user's quota does not show here, though that of a folder often does."""
    return shutil.disk_usage(next(path for path in (out, *out.parents) if path.exists())).free


def _size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if round(count) < 1000:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.2f} TB"

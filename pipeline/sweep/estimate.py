"""What `--dry-run` expects the rest of a sweep to cost."""

import math
from collections.abc import Iterator

from pipeline.analysis.cost import HOUR_S
from pipeline.driver.extent import Work, stored_campaigns, work_left
from pipeline.driver.forecast import START_AND_END_S, RunLength, busy_s, working_s
from pipeline.records.folder import Folder
from pipeline.report.formatting import hours
from pipeline.study.load import Study
from pipeline.study.site import Site, seconds
from pipeline.sweep.cap import Cap
from pipeline.sweep.group import packed
from pipeline.sweep.workflow import ledger_of, per_job


def describe_estimate(site: Site, study: Study, folder: Folder, run_length_s: float | None) -> Iterator[str]:
    """From `run_length_s` if that is given, and otherwise from the runs that the folder has."""
    all_work = work_left(study, folder, ledger_of(site), per_job(site, study))
    runs = sum(work.runs for work in all_work)
    left = Cap(site, folder.jobs()).node_hours_left
    if site.max_node_hours is not None:
        yield f"Cap: max_node_hours = {site.max_node_hours:g}, of which {hours(left)} are left for new jobs."
    if not runs:
        yield "Estimate: no runs are left."
        return
    lengths, source = _lengths(study, folder, run_length_s)
    if not lengths:
        yield f"Estimate: {runs:,} runs are left. For their node-hours, give --run-length, as no run has ended yet."
        return

    waiting = [(work, length) for work, length in zip(all_work, lengths, strict=True) if work.runs]
    all_busy_s = [busy_s(pack) for pack in packed(waiting, per_job(site, study))]
    room_s = math.inf if site.scheduler == "local" else max(working_s(seconds(site.walltime)), 1)
    jobs = [max(1, math.ceil(each_s / room_s)) for each_s in all_busy_s]
    node_hours = site.nodes * (sum(all_busy_s) + START_AND_END_S * sum(jobs)) / HOUR_S
    in_jobs = "1 job" if sum(jobs) == 1 else f"at least {sum(jobs):,} jobs"
    yield f"Estimate: about {hours(node_hours)} node-hours in {in_jobs}, for the {runs:,} runs that are left, {source}."
    yield from _caveats(waiting, room_s)
    if max(jobs) > 1 + site.max_continuations:
        yield f"  To get that far with one command, give --max-continuations {max(jobs) - 1} or more."
    if node_hours > left:
        yield "  The cap is likely to end the sweep before it is done."


def _lengths(study: Study, folder: Folder, given_s: float | None) -> tuple[list[RunLength], str]:
    """By campaign, and where they are from. One that has no runs of its own is taken to be like the folder's others."""
    if given_s is not None:
        return [RunLength(given_s, given_s)] * len(study.points), f"at {given_s:g} s each"
    measured = {key: RunLength.measured(campaign) for key, campaign in stored_campaigns(folder).items()}
    usual = RunLength.pooled([length for length in measured.values() if length])
    if usual is None:
        return [], ""
    lengths = [measured.get(repr(point.settings)) or usual for point in study.points]
    return lengths, f"from {usual.runs:,} earlier runs of {usual.mean_s:,.1f} s on average"


def _caveats(waiting: list[tuple[Work, RunLength]], room_s: float) -> Iterator[str]:
    if not all(work.has_known_slots for work, _ in waiting):
        yield "  That is if a whole round fits in a job at once. To check, give --cores-per-node and --gpus-per-node."
    if any(work.sure_runs < work.runs for work, _ in waiting):
        yield "  It is less if a campaign stops early, at its target, tolerance or core_hours."
    if confirming := sum(work.confirming_runs for work, _ in waiting):
        yield f"  Confirming champions adds a run to each campaign, or up to {confirming:,} in all for a noisy solver."
    if any(length.slowest_s > room_s for _, length in waiting):
        yield f"  A job has about {room_s:,.0f} s for runs, so some will not finish within one job."

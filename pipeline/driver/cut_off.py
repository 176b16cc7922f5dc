"""Journalling the runs that were live when a job's supervisor died, as at a scheduler's signal or in a crash."""

from collections import defaultdict

from pipeline.records.campaign import Campaign
from pipeline.records.experiment import Experiment, Status
from pipeline.records.folder import Folder
from pipeline.records.history import History
from pipeline.records.job import Job, LiveRun
from pipeline.records.journal import Entry, Writer

REASON = "its job ended while it ran"


def journal_cut_off_runs(job: Job) -> None:
    """Record them as interrupted, as they were last seen. Dragon must have gone, and we must hold the job's lease."""
    last_seen = job.running()
    by_campaign = defaultdict(list)
    for run in last_seen.runs:
        by_campaign[run.campaign].append(run)
    folder = Folder.for_job(job)
    for name, runs in by_campaign.items():
        _journal(folder.campaigns[name], runs, last_seen.at)


def _journal(campaign: Campaign, runs: list[LiveRun], seen_at: float) -> None:
    history = History(campaign.spec, amendments=campaign.frozen.amendments)
    last_ends: dict[str, float] = {}
    for entry in campaign.journal():
        history.update([entry])
        if entry.ended:
            last_ends[entry.ended.id] = entry.ended.ended_at
    entries, unfinished = [], history.unfinished
    for run in runs:
        if run.experiment in unfinished and last_ends.get(run.experiment, 0) < run.started:
            seconds = max(seen_at - run.started, 0)
            interrupted = Experiment(
                **dict(unfinished[run.experiment]),
                status=Status.INTERRUPTED,
                reason=REASON,
                last_step=run.step,
                metrics=run.metrics,
                started=run.started,
                seconds=seconds,
                core_seconds=seconds * campaign.spec.experiment.total_cores,
            )
            entries.append(Entry(ended=interrupted, round_size=history.round_size))
    campaign.require_lease()
    Writer(campaign.journal_path).append(*entries)

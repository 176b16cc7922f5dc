"""Campaigns that share a job, and the decision whether they get another."""

from pipeline.records.campaign import Campaign
from pipeline.records.folder import Folder, finished_runs
from pipeline.records.history import CampaignStatus
from pipeline.records.job import Cause, Job, Shape
from pipeline.study.site import Site, seconds
from pipeline.sweep.scheduler import JobStatus, State

MAX_IDLE_EVICTIONS = 2
HANGS_IF_QUIET_FOR = 0.5  # Of the run's age.


def shape_of(site: Site) -> Shape:
    return Shape(
        scheduler=site.scheduler,
        nodes=site.nodes,
        cores_per_node=site.cores_per_node,
        gpus_per_node=site.gpus_per_node,
        walltime_s=None if site.scheduler == "local" else seconds(site.walltime),
        mpi_launcher=site.mpi_launcher,
        dragon_options=site.dragon_options,
    )


class Group:
    def __init__(self, site: Site, folder: Folder, campaigns: list[Campaign], adopted: Job | None = None) -> None:
        self.campaigns = campaigns
        self.adopted = adopted  # A job that an earlier driver left open.
        self._site = site
        self._folder = folder
        self._ended_before = bool(adopted and adopted.ending())
        self._continuations = 0
        self._idle_evictions = 0

    def next_job(self) -> Job:
        return self.adopted or self._folder.new_job(self.campaigns, shape_of(self._site), self._site.scheduler)

    def give_up(self, status: CampaignStatus, reason: str) -> None:
        for campaign in self.campaigns:
            if campaign.unfinished():
                campaign.give_up(status, reason)

    def goes_on_after(self, job: Job, status: JobStatus, seen_alive: bool) -> bool:
        """Whether to submit another job. If not, each unfinished campaign's result says why."""
        progressed = finished_runs(self.campaigns) > job.ticket.finished_before
        self.campaigns = [campaign for campaign in self.campaigns if campaign.unfinished()]
        adopted, self.adopted = self.adopted, None
        if not self.campaigns or (adopted and (self._ended_before or not seen_alive)):
            return bool(self.campaigns)  # Running the command again asks for a new try, however that job ended.
        if verdict := self._reason_to_stop(job, status, progressed):
            self.give_up(*verdict)
            return False
        self._continuations += 1
        return True

    def _reason_to_stop(self, job: Job, status: JobStatus, progressed: bool) -> tuple[CampaignStatus, str] | None:
        ending, state, label = job.ending(), status.state, f"job {job.ticket.id or job.name}"
        cause = ending.cause if ending else None
        if state is State.CANCELLED:
            return CampaignStatus.CANCELLED, f"{label} was cancelled in the scheduler: {status.words}"
        if cause is Cause.STOPPED and self._site.scheduler == "local":
            return CampaignStatus.INCOMPLETE, "stopped; the same command resumes it"
        # A job that finished with work left ran before `rounds` was raised.
        worthwhile = cause is not Cause.REFUSED and (progressed or cause is Cause.FINISHED)
        if state is State.EVICTED and not progressed:
            self._idle_evictions += 1
            worthwhile = self._idle_evictions <= MAX_IDLE_EVICTIONS
        if worthwhile and self._continuations < self._site.max_continuations:
            return None
        spent = f", and max_continuations = {self._site.max_continuations} is used up" if worthwhile else ""
        if cause is Cause.WALLTIME or state is State.TIMED_OUT:
            advice = "the same command continues it" if worthwhile else _why_none_finished(job)
            return CampaignStatus.INCOMPLETE, f"{label} ran out of walltime{spent}; {advice}"
        said = "the scheduler no longer knows it" if state is State.UNKNOWN else status.words
        words = "; ".join(filter(None, [ending.message if ending else "it ended without a result", said]))
        return CampaignStatus.FAILED, job.describe_failure((words or "it was stopped") + spent)


def _why_none_finished(job: Job) -> str:
    last = job.running()
    for run in last.runs:
        if run.straggles or run.quiet_s > HANGS_IF_QUIET_FOR * (last.at - run.started):
            return (
                f"no run finished in it. At its end, {run.campaign}: {run.describe_delay(last.at)}. If that is a hang, "
                "abort the run or set experiment.timeout_s; if not, give a longer --walltime"
            )
    return "no run finished in it: give a longer --walltime"

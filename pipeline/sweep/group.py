"""Campaigns that share a job, and the decision whether they get another."""

from pipeline.records.campaign import Campaign
from pipeline.records.folder import Folder, finished_runs
from pipeline.records.history import CampaignStatus
from pipeline.records.job import Cause, Job, Shape
from pipeline.sweep.scheduler import Sighting


class Group:
    def __init__(
        self, folder: Folder, campaigns: list[Campaign], shape: Shape, continuations: int, adopted: Job | None = None
    ) -> None:
        self.campaigns = campaigns
        self.adopted = adopted  # A job that an earlier driver left open.
        self._folder = folder
        self._shape = shape
        self._continuations = continuations

    def next_job(self) -> Job:
        return self.adopted or self._folder.new_job(self.campaigns, self._shape)

    def give_up(self, status: CampaignStatus, reason: str) -> None:
        for campaign in self.campaigns:
            if campaign.unfinished():
                campaign.give_up(status, reason)

    def goes_on_after(self, job: Job, sighting: Sighting) -> bool:
        """Whether to submit another job. If not, each unfinished campaign's result says why."""
        progressed = finished_runs(self.campaigns) > job.ticket.finished_before
        self.campaigns = [campaign for campaign in self.campaigns if campaign.unfinished()]
        ending = job.ending()
        cause = ending.cause if ending else Cause.CRASHED
        words = (ending.message if ending else "") or sighting.words or "it ended without a result"
        adopted, self.adopted = self.adopted, None
        if not self.campaigns or adopted:
            return bool(self.campaigns)  # Running the command again asks for a new try, however that job ended.
        if cause is Cause.STOPPED:
            self.give_up(CampaignStatus.INCOMPLETE, "stopped; the same command resumes it")
        elif cause is Cause.REFUSED or not (progressed or cause is Cause.FINISHED) or not self._continuations:
            self.give_up(CampaignStatus.FAILED, job.describe_failure(words))
        else:
            self._continuations -= 1
            return True
        return False

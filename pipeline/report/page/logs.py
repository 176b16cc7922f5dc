"""Why a campaign's runs were lost, and which runs have a log to link to."""

from collections.abc import Iterable

from pipeline.records.campaign import Campaign
from pipeline.records.experiment import Experiment
from pipeline.records.files import last_lines
from pipeline.report.formatting import number, plain

LOG = "output.log"
MAX_RUN_REASON_CHARACTERS = 300
MAX_RUN_LOG_CHARACTERS = 1500
LOST_ROW_CHARACTERS = 50  # What a lost run's row is charged beside its log.


def with_logs(campaign: Campaign, runs: Iterable[Experiment]) -> list[str]:
    """The ids of those that have one. A run that printed nothing has none, and usually no folder to look in."""
    folders = {path.name for path in campaign.path.glob("runs/*")}
    return [run.id for run in runs if run.id in folders and (campaign.run_path(run.id) / LOG).is_file()]


def explained(campaign: Campaign, lost: Iterable[Experiment], logged: set[str], budget: int) -> dict[str, list[str]]:
    """By id, each lost run's reason and, while the budget of characters lasts, the end of its log."""
    rows = {}
    for run in lost:
        reason, _, log = plain(run.reason).partition("\n")
        if run.audit:
            reason += f". Audited: it went on to end as {run.audit.status.value}, with score {number(run.audit.score)}"
        if budget <= 0:
            log = ""
        elif not log and run.id in logged:
            log = plain(last_lines(campaign.run_path(run.id) / LOG))
        log = log[-MAX_RUN_LOG_CHARACTERS:]
        budget -= len(log) + LOST_ROW_CHARACTERS
        rows[run.id] = [reason[:MAX_RUN_REASON_CHARACTERS], log]
    return rows

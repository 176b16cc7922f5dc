"""`status`: how a sweep stands, read from its files alone."""

import time
from collections import Counter

from pipeline.records.campaign import Campaign, Result
from pipeline.records.folder import Folder
from pipeline.records.history import CampaignStatus, History
from pipeline.records.job import Job
from pipeline.records.journal import segments
from pipeline.report.progress import live_runs, progress, round_reached
from pipeline.report.results import champions_score, count_columns, counted, with_infeasible
from pipeline.report.terminal import say, show_reasons, show_table

POLL_S = 0.5
MAX_CHECKED_BYTES = 1 << 30  # Of traces and exchanges. To read more would keep the user waiting.


def show_status(folder: Folder) -> None:
    folder.mention_damage()
    jobs = folder.jobs()
    activity = {job.name: _activity(job) for job in jobs}
    latest = {name: job for job in jobs for name in job.ticket.campaigns}
    checks_logs = sum(map(_log_bytes, folder.campaigns.values())) <= MAX_CHECKED_BYTES
    results, tallies, rounds = {}, {}, {}
    for name, campaign in folder.campaigns.items():
        history = campaign.history()
        results[name] = _result(campaign, history, checks_logs)
        tallies[name] = with_infeasible(results[name].tally, len(history.not_feasible))
        rounds[name] = round_reached(history)
    kinds = count_columns(tallies.values())
    rows, states = [], Counter[str]()
    for name, result in results.items():
        job, state = latest.get(name), result.status.value
        if result.status is CampaignStatus.INCOMPLETE and not result.reason:
            state = activity[job.name] if job else "waiting"
        states[state] += 1
        counts = counted(tallies[name], kinds)
        rows.append([name, state, job.label if job else None, rounds[name], champions_score(result), *counts])
    show_table(["campaign", "status", "job", "round", "best", *kinds], rows)
    show_reasons(results)
    for run in live_runs([job for job in jobs if activity[job.name] == "running"]):
        if run.straggles:
            say(run.as_straggler())
    say("\n" + ", ".join(f"{count} {state}" for state, count in states.items()) + ".")
    if damaged := sum(bool(result.damage) for result in results.values()):
        say(f"The records of {damaged} of the campaigns are damaged.")
    if not checks_logs:
        say("The traces are too large to be checked for damage here. `report` checks them.")
    if holder := folder.driver.settled_holder():
        say(f"The driver is alive ({holder}).")
    elif states.keys() & {"waiting", "submitted", "running"}:
        say(
            f"No driver is alive. Jobs already submitted go on. Waiting for a driver: {states['waiting']} of the "
            "campaigns, any continuation, and the summary. Run the same sweep command again to re-attach."
        )


def watch_status(folder: Folder) -> None:
    """Follow the sweep for as long as a driver or a job is at work, or a job is waiting in the queue."""
    show_status(folder)
    jobs = folder.open_jobs()

    def at_work() -> bool:
        return bool(folder.driver.holder()) or any(_activity(job) != "waiting" for job in jobs)

    if at_work():
        with progress(lambda: jobs, folder, show_runs=True) as tick:
            while at_work():
                time.sleep(POLL_S)
                jobs = folder.open_jobs()
                tick()
        show_status(folder)


def _log_bytes(campaign: Campaign) -> int:
    folders = (campaign.traces_path, campaign.exchanges_path)
    return sum(path.stat().st_size for folder in folders for path in segments(folder).values())


def _result(campaign: Campaign, history: History, checks_logs: bool) -> Result:
    result = campaign.result(history)
    if checks_logs:
        result.damage += campaign.damage_to_logs(history)
    return result


def _activity(job: Job) -> str:
    if not job.ticket.closed and job.lease.holder():
        return "running"
    return "waiting" if job.ticket.closed or job.lease.ever_held() else "submitted"

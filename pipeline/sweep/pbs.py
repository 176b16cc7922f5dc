"""PBS Pro and OpenPBS."""

import itertools
import json
import re
from typing import Any

from parsl.providers import PBSProProvider

from pipeline.records.job import Job
from pipeline.sweep.scheduler import JobStatus, Scheduler, State, call

MAX_EXTRA_CALLS = 6
_WALLTIME_EXCEEDED = -29
# PBS's JOB_EXEC_* codes for a job that its nodes lost or sent back.
_LOST_BY_NODE = (-3, -4, -5, -6, -11, -14, -20)


class Pbs(Scheduler):
    name = "pbs"
    commands = ("qsub", "qstat", "qdel")
    provider = PBSProProvider
    try_later = r"would exceed|Maximum number of jobs|Queue is not enabled|cannot connect to server"
    in_doubt = r"End of File|Premature end of message|[Tt]imed out"

    def __init__(self) -> None:
        self._history = ["-x"]
        self._asked: dict[str, int] = {}
        self._clock = itertools.count(1)

    def adapt(self, provider: Any) -> None:
        provider.scheduler_options += "\n#PBS -r n"  # The driver decides whether a job runs again.

    def look(self, jobs: list[Job]) -> dict[str, JobStatus]:
        statuses = self._status([job for job in jobs if job.ticket.id])
        # A real server, asked about three live jobs in JSON, listed only the first. So ask about the missing ones
        # by themselves, in turns. A job with a heartbeat needs no asking.
        missing = []
        for job in (job for job in jobs if job.name not in statuses):
            if job.ticket.id and job.lease.holder():
                statuses[job.name] = JobStatus(State.RUNNING)
            else:
                missing.append(job)
        for job in sorted(missing, key=lambda job: self._asked.get(job.name, 0))[:MAX_EXTRA_CALLS]:
            self._asked[job.name] = next(self._clock)
            statuses |= self._status([job]) if job.ticket.id else self._find(job)
        return statuses

    def cancel(self, jobs: list[Job]) -> None:
        if ids := [job.ticket.id for job in jobs if job.ticket.id]:
            call(["qdel", *ids])  # It deletes the live ones even if it complains about others.

    def _ask(self, command: str, *arguments: str) -> tuple[int, str, str]:
        answer = call([command, *self._history, *arguments])
        if self._history and "not configured to maintain job history" in answer[2]:
            self._history = []
            return self._ask(command, *arguments)
        return answer

    def _find(self, job: Job) -> dict[str, JobStatus]:
        code, found, _ = self._ask("qselect", "-N", job.script_name) if job.script_name else (0, "", "")
        if code:
            return {}
        return {job.name: JobStatus(State.QUEUED, id=found.split()[0]) if found.split() else JobStatus(State.UNKNOWN)}

    def _status(self, jobs: list[Job]) -> dict[str, JobStatus]:
        if not jobs:
            return {}
        _, answer, complaints = self._ask("qstat", "-f", "-F", "json", *(str(job.ticket.id) for job in jobs))
        try:
            listed = {_number(job_id): entry for job_id, entry in json.loads(answer, strict=False)["Jobs"].items()}
        except (ValueError, KeyError):
            listed = {}
        unknown = set(map(_number, re.findall(r"Unknown Job Id (\S+)", complaints)))
        finished = set(map(_number, re.findall(r"(\S+) Job has finished", complaints)))
        statuses = {}
        for job in jobs:
            number = _number(str(job.ticket.id))
            if number in listed:
                statuses[job.name] = _job_status(listed[number])
            elif number in unknown | finished:
                statuses[job.name] = JobStatus(State.UNKNOWN if number in unknown else State.ENDED)
        return statuses


def _number(job_id: str) -> str:
    return job_id.partition(".")[0]  # Answers may shorten the server's name.


def _job_status(entry: dict[str, Any]) -> JobStatus:
    letter, comment, code = entry.get("job_state"), str(entry.get("comment", "")), entry.get("Exit_status")
    if letter == "H" and "too many failed attempts" in comment:
        return JobStatus(State.STUCK, comment)
    if letter not in ("F", "X"):
        return JobStatus(State.RUNNING) if letter in ("R", "E", "B") else JobStatus(State.QUEUED, comment)
    owner = str(entry.get("Job_Owner", "")).partition("@")[0]
    deleted_by = re.search(r"terminated by (\w[^@\s]*)", comment)
    if code == _WALLTIME_EXCEEDED or "exceeded resource walltime" in comment:
        state = State.TIMED_OUT
    elif code in _LOST_BY_NODE or "preempt" in comment.lower() or (deleted_by and deleted_by[1] != owner):
        state = State.EVICTED
    else:
        state = State.CANCELLED if entry.get("substate") == 91 else State.ENDED
    return JobStatus(state, comment if code is None else f"{comment} (exit status {code})")

"""`max_node_hours`, against a scripted scheduler, and the estimate of `--dry-run`."""

import os
import random
import re

import pytest

import pipeline
from pipeline.cli import main
from pipeline.driver.freeze import freeze
from pipeline.driver.preflight import inspect
from pipeline.records.experiment import Status
from pipeline.records.folder import Folder
from pipeline.records.job import Cause, Shape, Span
from pipeline.records.journal import Entry, Writer
from pipeline.study.load import load_study
from pipeline.study.site import load_site
from pipeline.sweep.group import Group
from pipeline.sweep.scheduler import State
from pipeline.sweep.submit import SCHEDULERS, submit
from tests.scripted import Driver
from tests.support import REFERENCE, candidates, ended, run, sets

HOUR_S = 3600


@pytest.fixture
def drive(out, monkeypatch):
    for name in ("fsync", "fdatasync"):
        monkeypatch.setattr(os, name, lambda descriptor: None)
    return lambda **settings: Driver(out, **{"rounds": 50, **settings})


def spend(scripted, seconds=None):
    """Run a round, and leave after so long, or at the walltime."""
    scripted.start().work()
    scripted.job.save_span(Span(started=0, seconds=seconds or walltime_s(scripted), is_over=True))
    scripted.leave(State.ENDED, Cause.WALLTIME)


def walltime_s(scripted):
    return scripted.job.ticket.shape.walltime_s


def test_queued_jobs_reserve_their_walltime_and_the_last_gets_what_they_leave(drive):
    driver = drive(campaigns=3, nodes=2, max_node_hours=4.5)
    driver.steps(5)
    first, second = driver.scheduler.jobs
    spend(first)
    driver.steps(5)
    assert len(driver.scheduler.jobs) == 2
    spend(second, seconds=2990)
    last = driver.next_job()
    assert walltime_s(last) == 25 * 60  # 1510 s are left, and Slurm counts whole minutes.
    spend(last)
    results = driver.run_out()
    assert len(driver.scheduler.jobs) == 3
    assert all(result.status == "incomplete" and "higher --max-node-hours" in result.reason for result in results)


@pytest.mark.parametrize("seed", range(5))
def test_no_course_of_events_passes_the_cap(drive, seed):
    chance = random.Random(seed)
    driver = drive(campaigns=4, nodes=3, max_node_hours=20, scheduler="pbs", max_continuations=50)
    driver.scheduler.answers.extend(chance.choices(["accepted", "later", "unclear", "lost"], k=6))
    spent_s = 0
    while driver.tasks:
        driver.step()
        live = driver.scheduler.live()
        assert 3 * (spent_s + sum(map(walltime_s, live))) <= 20 * HOUR_S
        if live and chance.random() < 0.7:
            job = chance.choice(live)
            seconds = chance.randint(1, walltime_s(job))
            if chance.random() < 0.2:
                job.start().work().leave(State.TIMED_OUT)
                seconds = walltime_s(job)
            else:
                spend(job, seconds)
            spent_s += seconds
        if chance.random() < 0.1:
            driver.restart()
    assert 3 * spent_s > 19.9 * HOUR_S


def test_a_later_command_counts_the_earlier_jobs_but_not_one_that_never_started(drive):
    driver = drive(max_node_hours=1.5)
    driver.next_job().leave(State.CANCELLED)
    driver.run_out()
    driver.restart()
    driver.next_job().start().leave(State.CANCELLED)
    driver.run_out()
    driver.restart()
    assert walltime_s(driver.next_job()) == 1800


@pytest.mark.parametrize(("run_s", "jobs"), [(600, 1), (1000, 0)])
def test_a_shortened_job_is_submitted_only_if_a_run_can_finish_in_it(drive, run_s, jobs):
    driver = drive(max_node_hours=0.25)
    Writer(driver.campaigns[0].journal_path).append(Entry(ended=ended(candidates(0, 1)[0], 1.0, seconds=run_s)))
    driver.steps(3)
    assert len(driver.scheduler.jobs) == jobs


def test_a_local_job_gets_the_rest_of_the_cap_as_its_walltime(drive):
    driver = drive(scheduler="local", max_node_hours=2)
    spend(driver.next_job(), seconds=1200)
    last = driver.next_job()
    assert walltime_s(last) == 6000
    last.start().leave(State.ENDED, Cause.WALLTIME)
    assert "raise --max-node-hours" in driver.run_out()[0].reason


@pytest.mark.parametrize(
    ("name", "command", "directive"), [("slurm", "sbatch", "--time=15\n"), ("pbs", "qsub", "walltime=00:15:00\n")]
)
def test_the_scheduler_is_given_the_shortened_walltime(out, tmp_path, monkeypatch, name, command, directive):
    for program in (command, "sinfo", "scontrol", "pbsnodes"):
        (tmp_path / program).write_text("#!/bin/sh\n")
        (tmp_path / program).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    site = load_site(name).with_options(max_node_hours=0.25)
    job = Group(site, Folder(out), []).next_job()
    submit(site, SCHEDULERS[name](), job)
    assert directive in (job.path / job.script_name).read_text()


@pytest.mark.parametrize(
    ("cap", "shape", "words"),
    [
        (0.001, None, "allows no job.*at least 0.0084"),
        (-1, None, "max_node_hours = -1"),
        (3, Shape(scheduler="slurm", nodes=4, walltime_s=HOUR_S), "may reach 4 node-hours"),
        (3, Shape(), "has no walltime"),
    ],
)
def test_a_cap_that_cannot_be_kept_is_refused(out, cap, shape, words):
    if shape:
        Folder(out).new_job([], shape)
    with pytest.raises(pipeline.InputError, match=words):
        pipeline.run_sweep("local", out=out, max_node_hours=cap)


@pytest.fixture
def estimate(out, capsys):
    def estimate(*options, rounds):
        settings = sets(f"campaign.rounds={rounds}", "campaign.candidates=6", "experiment.cores=1")
        assert main(["sweep", "slurm", str(REFERENCE), "--out", str(out), "--dry-run", *settings, *options]) == 0
        printed = capsys.readouterr().out
        found = re.search(r"about (\S+) node-hours", printed)
        return float(found[1].replace(",", "")) if found else printed

    return estimate


def test_the_estimate_follows_the_rounds_the_slots_and_the_run_length(estimate):
    assert "6 runs are left. For their node-hours, give --run-length" in estimate(rounds=1)
    assert estimate("--run-length=30m", rounds=1) == pytest.approx(0.5, rel=0.01)
    assert estimate("--run-length=00:30:00", rounds=5000) == pytest.approx(2500, rel=0.01)
    assert estimate("--run-length=1800", "--cores-per-node=2", rounds=10) == pytest.approx(15, rel=0.01)
    assert estimate("--run-length=0.5h", "--nodes=4", rounds=10) == pytest.approx(20, rel=0.01)


def test_the_estimate_names_the_runs_that_confirming_may_add(out, capsys):
    for confirm in (7, 0):
        settings = sets(f"campaign.confirm={confirm}", "sweep.campaign.seed=[0, 1]")
        assert (
            main(["sweep", "local", str(REFERENCE), "--out", str(out), "--dry-run", "--run-length=1", *settings]) == 0
        )
    assert re.findall(r"up to (\d+) in all for a noisy solver", capsys.readouterr().out) == ["14"]


def test_the_estimate_takes_earlier_runs_whose_rounds_wait_for_the_slowest(estimate, out):
    study = load_study(REFERENCE, ["campaign.candidates=6", "experiment.cores=1"])
    (campaign,) = freeze(Folder(out), study, inspect(study), 1)
    runs = [ended(each, None, Status.ABORTED, seconds=300 * (each.index + 1)) for each in candidates(0, 6)]
    Writer(campaign.journal_path).append(*(Entry(ended=each) for each in runs))
    assert estimate("--cores-per-node=8", rounds=11) == pytest.approx(5, rel=0.01)
    assert estimate("--cores-per-node=8", "--run-length=3m", rounds=11) == pytest.approx(0.5, rel=0.01)


@pytest.mark.parametrize(
    "options", [["--dry-run", "--run-length=soon"], ["--dry-run", "--run-length=0"], ["--run-length=5m"]]
)
def test_a_run_length_that_cannot_be_used_is_refused(out, capsys, options):
    assert main(["sweep", "local", "--out", str(out), *options]) == 2
    assert "--run-length" in capsys.readouterr().err


@pytest.mark.dragon
def test_a_local_sweep_stops_within_its_cap_and_accounts_for_all_of_its_time(out, tmp_path):
    command = [
        "pipeline.sweep",
        "local",
        REFERENCE,
        "--out",
        out,
        "--max-node-hours=0.0125",
        *sets("campaign.rounds=5000"),
    ]
    assert "--max-node-hours" in run(*command, "--set=campaign.planner=random", cwd=tmp_path, code=1).output
    hours = pipeline.load_results(out).cost["node_hours"]
    total = hours.pop("total")
    assert 0.005 < total <= 0.0125 and hours["finished"] > 0
    assert sum(hours.values()) == pytest.approx(total)

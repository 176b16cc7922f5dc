"""The planner, the supervisor and the analyzer together, on simulated nodes and in random orders of events."""

import errno
import itertools
import os

import numpy as np
import pytest

from pipeline.campaign.lifecycle import Attempt, Owner
from pipeline.campaign.rounds import Outage, Stopping
from pipeline.campaign.stragglers import Pace
from pipeline.driver.driving import driving
from pipeline.errors import PipelineError
from pipeline.experiment.messages import Lost
from pipeline.records.aborts import AbortRequests
from pipeline.records.campaign import Result
from pipeline.records.experiment import Status
from pipeline.records.folder import Folder
from pipeline.records.job import Running
from pipeline.rules import Lessons
from pipeline.study.load import load_study
from tests.simulated_nodes import BAD_STEP, STEPS, Nodes, SimulatedJob, campaign_in, expected_status
from tests.support import MOODY, candidates

SEEDS = range(12)
SETTINGS = ("campaign.candidates=6", "campaign.rounds=3")


def assert_complete(campaign):
    """Each run has the one outcome that its parameters give it, and the champion's output is kept and described."""
    history = campaign.history()
    runs = history.experiments
    assert (len(runs), campaign.result().status) == (18, "done")
    assert [run.status for run in runs] == [expected_status(run.params["x"]) for run in runs]
    assert [run.steps for run in runs] == [BAD_STEP if run.verdict else STEPS for run in runs]
    final = [entry for entry in campaign.journal() if entry.ended and entry.ended.status is not Status.INTERRUPTED]
    assert len(final) == len(campaign.traces()) == 18
    best = max(run.params["x"] for run in runs if run.status is Status.DONE)
    assert history.champion.score == np.load(campaign.path / "champion.npz")["field"][0] == best
    assert [path.stem for path in campaign.path.glob("outputs/*")] == [history.champion.id]
    field = campaign.outputs.description(history.champion.id)["field"]
    assert (field.shape, field.low, field.high) == ([2], best, 2 * best)


@pytest.mark.parametrize("overlap", ["false", "true"])
@pytest.mark.parametrize("seed", SEEDS)
def test_outcomes_do_not_depend_on_the_order_of_events_or_on_lost_keepers(monkeypatch, out, seed, overlap):
    campaign = campaign_in(out, *SETTINGS, f"campaign.overlap={overlap}", f"campaign.seed={seed}")
    assert SimulatedJob(monkeypatch, campaign, Nodes(seed, lose=0.05)).run() is None
    assert_complete(campaign)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_job_that_ends_at_any_moment_is_resumed_without_repeating_a_result(monkeypatch, out, seed):
    campaign = campaign_in(out, *SETTINGS, f"campaign.seed={seed}")

    def end_job(job):
        if job.events == 1 + 2 * seed:
            job.supervisor.stop()

    assert isinstance(SimulatedJob(monkeypatch, campaign, Nodes(seed), end_job).run(), Stopping)
    assert SimulatedJob(monkeypatch, campaign, Nodes(seed)).run() is None
    assert_complete(campaign)


@pytest.mark.parametrize("seed", SEEDS)
def test_an_outage_stops_the_campaign_and_blames_no_run(monkeypatch, out, seed):
    campaign = campaign_in(out, *SETTINGS, f"campaign.seed={seed}")

    def lose_licence(job):
        job.nodes.is_down = job.nodes.is_down or bool(job.histories["main"].champion)

    assert isinstance(SimulatedJob(monkeypatch, campaign, Nodes(seed), lose_licence).run(), Outage)
    assert SimulatedJob(monkeypatch, campaign, Nodes(seed)).run() is None
    assert_complete(campaign)


def test_the_saved_result_is_the_journals_own_account_controls_included(monkeypatch, out):
    campaign = campaign_in(out, *SETTINGS, "campaign.start=[{x=0.05}, {x=0.5}]")
    SimulatedJob(monkeypatch, campaign, Nodes()).run()
    assert campaign.stored_result() == Result.of(campaign.history())
    # Besides the 18 runs, the crash costs a control and a first try, which is recorded as interrupted.
    assert campaign.stored_result().core_seconds == 18 + 2


def test_a_run_that_is_lost_again_and_again_fails_the_campaign(monkeypatch, out):
    nodes = Nodes()
    nodes.advance = lambda *_: Lost("its keeper died")
    with pytest.raises(PipelineError, match="interrupted 3 times"):
        SimulatedJob(monkeypatch, campaign_in(out), nodes).run()


def test_a_standing_request_aborts_a_run_that_is_planned_later_and_is_then_removed(monkeypatch, out):
    campaign, nodes = campaign_in(out), Nodes()
    Folder(out).aborts.add("main", "it1-e2")
    SimulatedJob(monkeypatch, campaign, nodes).run()
    assert campaign.history().experiments[6].verdict.rule == "manual"
    assert not [key for key in nodes.started if "it1-e2" in key] and not Folder(out).aborts.pending()


def test_a_line_torn_after_the_campaign_finished_is_made_good(monkeypatch, out):
    campaign, nodes = campaign_in(out, *SETTINGS), Nodes()
    SimulatedJob(monkeypatch, campaign, Nodes()).run()
    (journal,) = campaign.journal_path.iterdir()
    os.truncate(journal, journal.stat().st_size - 10)
    study = load_study(MOODY, ["experiment.cores=1", *SETTINGS])
    with driving(Folder(out), study, 1, None, [], retry_failed=False) as (campaign,):
        assert campaign.unfinished()
        SimulatedJob(monkeypatch, campaign, nodes).run()
    assert len(nodes.started) == 1
    assert_complete(campaign)


class Turns:
    """Stands in for the event that ends the job, and lets one of the supervisor's loops go round so many times."""

    def __init__(self, count):
        self.left = count

    def wait(self, seconds):
        self.left -= 1
        return self.left < 0


def failing_twice(function):
    calls = itertools.count()

    def flaky(*arguments):
        if next(calls) < 2:
            raise OSError(errno.ESTALE, "Stale file handle")
        return function(*arguments)

    return flaky


def job_with_a_live_run(monkeypatch, out):
    job = SimulatedJob(monkeypatch, campaign := campaign_in(out), Nodes())
    owner = Owner(campaign, Pace(campaign.spec), None, lambda _: None, print)
    job.dispatcher.submit([Attempt(owner, candidates(0, 1)[0], Lessons())])
    job.supervisor._job_ending = Turns(3)
    return job


def test_failed_writes_of_running_json_give_one_warning_and_are_made_good(monkeypatch, out, caplog):
    job = job_with_a_live_run(monkeypatch, out)
    monkeypatch.setattr(Running, "save", failing_twice(Running.save))
    job.supervisor._show_live_runs()
    assert [run.experiment for run in Folder(out).jobs()[0].running().runs] == ["it0-e0"]
    assert caplog.text.count("running.json cannot be written") == 1


def test_failed_listings_of_abort_requests_give_one_warning_and_are_made_good(monkeypatch, out, caplog):
    monkeypatch.setattr(AbortRequests, "pending", failing_twice(AbortRequests.pending))
    job = job_with_a_live_run(monkeypatch, out)
    Folder(out).aborts.add("main", "it0-e0")
    job.supervisor._keep_watch()
    assert list(job.nodes.flags) == job.nodes.started
    assert caplog.text.count("cannot be listed") == 1

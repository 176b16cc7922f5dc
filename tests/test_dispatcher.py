"""The supervisor's engine and a run's life cycle, on simulated nodes."""

import marshal
import pickle
import time

import pytest

from pipeline.campaign.dispatcher import Dispatcher
from pipeline.campaign.lifecycle import Attempt, Owner, Phase, Purpose
from pipeline.campaign.stragglers import Pace
from pipeline.campaign.walltime import Walltime
from pipeline.experiment.messages import Cleared, Exited, Reports, Silence
from pipeline.experiment.outcome import Exit, Outcome
from pipeline.records.experiment import Status
from pipeline.records.job import Shape
from pipeline.rules import Lessons
from tests.simulated_nodes import BAD_STEP, Nodes, campaign_in, expected_status
from tests.support import candidates

DONE = Exit(Outcome(Status.DONE, score=1))
MPI = ("experiment={command='a {x}', patterns=['(?P<size>.) (?P<score>.)'], ranks=3}",)


def exited(exit):
    return Exited(marshal.dumps([]), pickle.dumps(exit))


def reported(size):
    return Reports(marshal.dumps([(1, {"size": size})]))


class Job:
    def __init__(self, out, count=2, settings=(), seed=0, shape=None):
        campaign = campaign_in(out, *settings)
        self.nodes, self.ended = Nodes(seed), []
        self.owner = Owner(campaign, Pace(campaign.spec, longest_s=2), None, lambda _: 2.0, self.ended.append)
        self.dispatcher = Dispatcher(self.nodes, shape or Shape())
        self.attempts = [Attempt(self.owner, each, Lessons()) for each in candidates(0, count)]
        self.dispatcher.submit(self.attempts)

    def tell(self, index, message):
        key = self.nodes.started[index]
        if isinstance(message, Exited):
            del self.nodes.running[key]
        self.dispatcher.handle(key, message)
        return self.attempts[index].phase


@pytest.mark.parametrize("settings", [(), MPI], ids=["serial", "mpi"])
@pytest.mark.parametrize("seed", range(20))
def test_each_attempt_ends_once_and_gives_back_its_slot_and_flag_whoever_stops_it(out, seed, settings):
    job, asked = Job(out, 12, settings, seed), set()
    while job.nodes.busy:
        if job.nodes.rng.random() < 0.1:
            asked.add(name := job.nodes.rng.choice(job.attempts).candidate.id)
            job.dispatcher.abort("main", name, "judge", "it looks bad")
        if job.nodes.busy:
            job.dispatcher.handle(*job.nodes.next_message())
    assert sorted(each.run.index for each in job.ended) == list(range(12))
    assert not job.nodes.flags and not job.dispatcher.live_runs()
    for run in (each.run for each in job.ended):
        if run.params["x"] > 0.7 and run.reports >= BAD_STEP:
            assert (run.verdict.rule, run.steps) == ("threshold", BAD_STEP)
        elif run.verdict:
            assert run.verdict.rule == "judge" and run.id in asked
        else:
            assert run.status is expected_status(run.params["x"])
    job.dispatcher.submit([Attempt(job.owner, each, Lessons()) for each in candidates(1, 12)])
    assert len(job.nodes.running) == (1 if settings else 4)


def test_a_report_that_breaks_a_rule_raises_the_flag_and_outranks_the_score(out):
    job = Job(out)
    assert [job.tell(0, reported(1.0)), job.tell(1, reported(1e9))] == [Phase.RUNNING, Phase.STOPPING]
    assert list(job.nodes.flags) == job.nodes.started[1:]
    assert (job.tell(1, exited(DONE)), job.nodes.flags) == (Phase.ENDED, {})
    assert (job.ended[0].run.status, job.ended[0].run.score) == (Status.ABORTED, None)


def test_a_launchers_slot_is_free_only_once_each_of_its_nodes_is_cleared(out):
    job = Job(out, settings=MPI)
    assert [job.tell(0, exited(DONE)), job.tell(0, Cleared())] == [Phase.CLEARING] * 2
    assert job.attempts[1].phase is Phase.WAITING
    assert (job.tell(0, Cleared()), job.attempts[1].phase) == (Phase.ENDED, Phase.RUNNING)


def test_a_run_that_reported_and_then_hangs_is_failed(out):
    job = Job(out)
    job.tell(0, reported(1.0))
    assert [job.tell(index, Silence(600)) for index in (0, 1)] == [Phase.STOPPING, Phase.RUNNING]
    assert [run.quiet_s for run in job.dispatcher.live_runs()] == [600, 600]
    job.tell(0, exited(Exit()))
    assert (job.ended[0].run.status, job.ended[0].run.reason[:4]) == (Status.FAILED, "hung")


def test_a_full_disk_interrupts_the_other_runs_even_if_they_then_finish(out):
    job = Job(out)
    job.tell(0, exited(Exit.interrupted("no space", full_disk=True)))
    job.tell(1, exited(DONE))
    assert [(each.run.status, each.run.reason) for each in job.ended] == [(Status.INTERRUPTED, "no space")] * 2


def test_withdrawing_forgets_the_waiting_runs_and_flags_the_live_ones(out):
    job = Job(out, 7)
    assert (job.dispatcher.withdraw(job.owner, "the job ended"), len(job.nodes.flags)) == (3, 4)
    job.tell(0, exited(Exit()))
    assert (len(job.nodes.started), job.ended[0].run.status) == (4, Status.INTERRUPTED)


def test_an_attempt_that_has_ended_cannot_be_stopped(out):
    job = Job(out)
    job.tell(0, exited(DONE))
    with pytest.raises(RuntimeError, match="from ENDED to STOPPING"):
        job.attempts[0].stop(None)


def test_aborting_a_waiting_run_lets_the_next_one_have_its_turn(out):
    job = Job(out, 6)
    for name in ("it0-e4", "it0-e4", "it9-e9"):
        job.dispatcher.abort("main", name, "manual", "not wanted")
    job.tell(0, exited(DONE))
    assert [(each.run.index, each.run.status) for each in job.ended] == [(4, Status.ABORTED), (0, Status.DONE)]
    assert job.attempts[5].phase is Phase.RUNNING


def test_all_live_runs_are_listed_so_that_a_crash_can_account_for_them_and_the_oldest_with_metrics(out, monkeypatch):
    monkeypatch.setattr("pipeline.campaign.dispatcher.SHOWN_RUNS", 1)
    job = Job(out, 4)
    job.tell(0, reported(1))
    job.tell(1, reported(2))
    assert [run.metrics for run in job.dispatcher.live_runs()] == [{"size": 1}, {}, {}, {}]
    later = time.time() + 3600
    monkeypatch.setattr(time, "time", lambda: later)
    assert [run.straggles for run in job.dispatcher.live_runs()] == [True] * 4


def test_the_jobs_limit_on_launchers_holds_runs_back(out):
    job = Job(out, 3, [MPI[0].replace("ranks=3", "ranks=1")], shape=Shape(max_launches=2))
    assert [attempt.phase for attempt in job.attempts] == [Phase.RUNNING, Phase.RUNNING, Phase.WAITING]


def ending_in(job, left_s):
    job.dispatcher._walltime = Walltime(time.time() + left_s, 1000)


def test_a_run_that_would_be_cut_off_is_held_back_and_the_job_ends_when_it_is_idle(out, monkeypatch):
    monkeypatch.setattr("pipeline.campaign.dispatcher.PLANNING_S", 0)
    job, took_100_s = Job(out, 7), exited(Exit(Outcome(Status.DONE, score=1), seconds=100))
    ending_in(job, 200)
    job.tell(0, took_100_s)
    ending_in(job, 90)
    for index in (1, 2, 3):
        job.tell(index, took_100_s)
    assert len(job.nodes.started) == 5 and not job.dispatcher.spent_by()
    job.tell(4, took_100_s)
    assert job.dispatcher.spent_by() == "walltime"
    job.dispatcher.abort("main", "it0-e5", "manual", "not wanted")
    assert (len(job.ended), job.dispatcher.withdraw(job.owner, "the job ended")) == (6, 1)


def test_a_control_is_not_held_back(out):
    job = Job(out, 1)
    ending_in(job, 10)
    job.tell(0, exited(Exit(Outcome(Status.DONE, score=1), seconds=100)))
    job.dispatcher.submit([Attempt(job.owner, job.attempts[0].candidate, Lessons(), Purpose.CONTROL)])
    assert len(job.nodes.started) == 2


def test_a_job_tries_its_first_runs_however_long_earlier_ones_took(out):
    job = Job(out, 0)
    job.owner.pace.recent_s.append(1e6)
    ending_in(job, 100)
    job.dispatcher.submit([Attempt(job.owner, each, Lessons()) for each in candidates(0, 2)])
    assert len(job.nodes.started) == 2


def test_each_node_of_a_run_signals_it_once_and_what_it_then_scores_is_no_result(out):
    patterns = "'(?P<step>.) (?P<size>.) (?P<score>.)'"
    solver = f"experiment={{command='a {{x}}', patterns=[{patterns}], ranks=3, resume=true, checkpoint_signal='USR1'}}"
    job, signalled = Job(out, 2, [solver]), []
    job.nodes.signal_checkpoint = lambda node, key, mark, name: signalled.append((node, name))
    for left_s, expected in ((30, []), (10, [(0, "USR1"), (1, "USR1")]), (5, [(0, "USR1"), (1, "USR1")])):
        ending_in(job, left_s)
        job.dispatcher.signal_checkpoints()
        assert signalled == expected
    for message in (exited(DONE), Cleared(), Cleared()):
        job.tell(0, message)
    assert (job.ended[0].run.status, len(job.nodes.started)) == (Status.INTERRUPTED, 1)

"""How full the jobs were, and what pruning saves."""

import statistics

import pytest

import pipeline
from pipeline.analysis.timeline import STEPS_OF_ALL_JOBS, TimelineBuilder
from pipeline.records.experiment import Status, StopCause, Verdict
from tests.test_cost import Books
from tests.test_replay_learnt import PRUNING, history_in, sweep_of


def test_a_jobs_timeline_has_the_runs_of_all_campaigns_and_agrees_with_the_idle_share(tmp_path):
    books = Books(tmp_path, {"cores": 2}, {"cores": 2})
    books.job(0, 4, nodes=2, cores=4)
    books.run(0, Status.DONE, 0, 4)
    books.run(0, Status.DONE, 1, 2, campaign=1)
    books.run(1, Status.FAILED, 1.01, 0.5, campaign=1)
    cost = books.cost
    (job,) = cost["jobs"]
    assert (job["slots"], job["cores"], job["campaigns"]) == (4, 8, 2)
    assert job["busy"] == cost["busy"] == pytest.approx(6.5 / 16)
    assert job["busy"] == pytest.approx(1 - cost["node_hours"]["idle"] / cost["node_hours"]["total"])
    shares = job["timeline"]["shares"]
    assert sum(map(statistics.fmean, shares.values())) == pytest.approx(job["busy"], abs=1e-4)
    assert (shares["finished"][0], shares["finished"][100], shares["failed"][100]) == (0.25, 0.5, 0)


@pytest.mark.parametrize(
    ("solvers", "slots"),
    [([{"gpus": 1}], 6), ([{"cores": 5}], 2), ([{"cores": 0.1}], 160), ([{}, {"cores": 2}], None)],
)
def test_slots_follow_from_the_size_of_the_runs(tmp_path, solvers, slots):
    books = Books(tmp_path, *solvers)
    books.job(0, 1, nodes=2, cores=8, gpus=3)
    for campaign in range(len(solvers)):
        books.run(0, Status.DONE, 0, 0.7, campaign=campaign)
    assert books.cost["jobs"][0]["slots"] == slots


def test_a_job_without_an_end_has_no_busy_share(tmp_path):
    books = Books(tmp_path)
    books.job(0, 1, is_over=False)
    books.run(0, Status.DONE, 0, 1)
    assert books.cost["jobs"][0]["busy"] is books.cost["busy"] is None


def test_the_timelines_of_many_jobs_are_coarser():
    builder = TimelineBuilder(nodes=1, seconds=10, jobs=500)
    builder.add("finished", 1, 0, 10)
    assert builder.build().shares == {"finished": [1] * (STEPS_OF_ALL_JOBS // 500)}


def test_a_pruned_run_saves_what_it_lacks_of_a_finished_one(tmp_path):
    books = Books(tmp_path)
    books.job(0, 9)
    for index, hours in enumerate([3, 4, 8]):
        books.run(index, Status.DONE, 0, hours)
    books.run(3, Status.ABORTED, 0, 1, verdict=Verdict(rule="prune", step=1, evidence="", cause=StopCause.PRUNED))
    books.run(4, Status.ABORTED, 0, 1, verdict=Verdict(rule="threshold", step=1, evidence=""))
    pruning = books.cost["pruning"]
    assert (pruning["saved"]["core_hours"], pruning["saved"]["share"]) == pytest.approx((3, 3 / 20))
    assert "saved an estimated 3 core-hours" in pruning["text"]


def test_what_pruning_would_save_is_what_it_saves_on_the_same_runs(tmp_path):
    plain, pruning = sweep_of(tmp_path / "plain"), sweep_of(tmp_path / "pruning", PRUNING)
    real = 1 - history_in(pruning).core_seconds / history_in(plain).core_seconds
    foretold = pipeline.load_results(plain.path).cost["pruning"]["would_save"]
    assert real > 0.1 and foretold["share"] == pytest.approx(real)
    afterwards = pipeline.load_results(pruning.path).cost["pruning"]
    assert afterwards["would_save"] is None and afterwards["saved"]["share"] == pytest.approx(real, abs=0.1)

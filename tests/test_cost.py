"""The account of a sweep's node-hours, from jobs and journals that are written by hand."""

import json
import shutil
import sys
import time

import pytest

import pipeline
from pipeline.cli import main
from pipeline.driver import launch
from pipeline.driver.freeze import freeze
from pipeline.records.campaign import Sources
from pipeline.records.experiment import Audit, Status
from pipeline.records.folder import Folder
from pipeline.records.job import Cause, Job, Shape, Span
from pipeline.records.journal import Entry, Writer
from pipeline.runtime.machine import Machine, numbered, save_machines
from pipeline.study.load import Study, SweepPoint
from tests.support import ROOT, candidates, ended, spec

HOUR_S = 3600
DAWN = 1_800_000_000


class Books:
    """A folder with a campaign for each of the `solvers`. Times are in hours since DAWN."""

    def __init__(self, out, *solvers):
        tables = [{"function": "solver.py:run", **solver} for solver in solvers or [{}]]
        points = [SweepPoint({"campaign.seed": seed}, spec(experiment=table)) for seed, table in enumerate(tables)]
        self.folder = Folder(out)
        self.campaigns = freeze(self.folder, Study("study", out, points), [Sources()] * len(points), len(points))

    def job(self, start, hours, nodes=1, cores=4, gpus=0, is_over=True):
        job = self.folder.new_job(self.campaigns, Shape(scheduler="slurm", nodes=nodes, walltime_s=10 * HOUR_S))
        job.save_span(Span(started=DAWN + start * HOUR_S, seconds=hours * HOUR_S, is_over=is_over))
        save_machines([Machine("node", cores, numbered(gpus))] * nodes, job.path)
        return job

    def run(self, index, status, start, hours, resumed=0, line="ended", campaign=0, **fields):
        chosen = self.campaigns[campaign]
        run = ended(
            candidates(0, index + 1)[index],
            1.0 if status is Status.DONE else None,
            status,
            started=DAWN + start * HOUR_S,
            seconds=(hours + resumed) * HOUR_S,
            resumed_seconds=resumed * HOUR_S,
            core_seconds=hours * HOUR_S * chosen.spec.experiment.total_cores,
            **fields,
        )
        Writer(chosen.journal_path).append(Entry(**{line: run}))

    @property
    def cost(self):
        return pipeline.load_results(self.folder.path).cost

    @property
    def parts(self):
        return {name: hours for name, hours in self.cost["node_hours"].items() if hours != 0}


def test_the_parts_add_up_to_what_the_job_held_in_every_output(out, capsys):
    books = Books(out, {"cores": 2})
    books.job(0, 5, nodes=2)
    books.run(0, Status.DONE, 0, 4)
    books.run(1, Status.ABORTED, 0, 2, audit=Audit(status=Status.DONE, steps=9, extra_seconds=0.2 * HOUR_S))
    books.run(2, Status.FAILED, 0, 1)
    books.run(0, Status.DONE, 1, 0.4, line="control")
    books.run(3, Status.INTERRUPTED, 2, 3)
    work = {"finished": 2, "stopped_early": 1, "failed": 0.5, "control": 0.2, "audit": 0.1, "interrupted": 1.5}
    assert books.parts == pytest.approx({"total": 10, **work, "idle": 4.7})
    assert books.cost["core_hours"] == pytest.approx(
        {"pruned": 0, "confirming": 0} | {kind: 4 * hours for kind, hours in work.items()}
    )

    assert main(["report", str(out)]) == 0
    line = (
        "Node-hours: 10. Of these: finished runs 2 (20%), runs stopped early 1 (10%), failed runs 0.5 (5%), "
        "control runs 0.2 (2%), audits 0.1 (1%), interrupted work 1.5 (15%), idle cores 4.7 (47%)."
    )
    assert line in capsys.readouterr().out and line in (out / "report.html").read_text()
    assert json.loads((out / "summary.json").read_text())["cost"] == books.cost


def test_what_a_resumed_run_kept_is_finished_work_at_the_price_of_the_job_that_did_it(out):
    books = Books(out)
    for start, cores in [(0, 1), (10, 2), (20, 4)]:
        books.job(start, 4, cores=cores)
    books.run(0, Status.INTERRUPTED, 0, 4)
    books.run(0, Status.INTERRUPTED, 10, 4, resumed=3)
    assert books.parts == pytest.approx({"total": 12, "interrupted": 6, "idle": 6})
    books.run(0, Status.DONE, 20, 4, resumed=7)
    assert books.parts == pytest.approx({"total": 12, "finished": 3 + 2 + 1, "interrupted": 1, "idle": 5})


def test_runs_that_fill_the_gpus_fill_the_node_and_a_shared_node_is_paid_for_once(out):
    books = Books(out, {"gpus": 1}, {"cores": 16})
    books.job(0, 1, cores=32, gpus=2)
    for index in range(2):
        books.run(index, Status.DONE, 0, 1)
    assert books.parts == pytest.approx({"total": 1, "finished": 1})
    books.run(0, Status.ABORTED, 0, 1, campaign=1)
    assert books.parts == pytest.approx({"total": 1, "finished": 2 / 3, "stopped_early": 1 / 3})


def test_a_job_without_an_end_gives_lower_bounds_and_a_queued_one_costs_nothing(out, capsys):
    books = Books(out)
    books.folder.new_job(books.campaigns, Shape(nodes=50))
    job = books.job(0, 2, is_over=False)
    books.run(0, Status.DONE, 0, 1)
    with job.lease.held("it is running"):
        assert books.parts == {"total": None, "finished": 0.25, "idle": None}
    assert books.parts == {"total": None, "finished": 0.25, "interrupted": None, "idle": None}
    main(["report", str(out)])
    printed = capsys.readouterr().out
    assert "Node-hours: at least 2. " in printed and "interrupted work unknown" in printed
    assert f"{job.label}: killed" in printed


def test_runs_that_a_damaged_journal_has_lost_do_not_pass_for_idle_time(out):
    books = Books(out)
    books.job(0, 2)
    for index in range(2):
        books.run(index, Status.DONE, 0, 1)
    (books.campaigns[0].journal_path / "000001.jsonl").write_text("garbled\n")
    assert (books.parts["total"], books.parts["finished"], books.parts["idle"]) == (2, None, None)
    assert books.cost["node_hours_at_least"]["idle"] == 0


@pytest.mark.parametrize("name", ["format1", "format2"])
def test_an_earlier_versions_node_hours_are_unknown_also_once_a_new_job_has_run(tmp_path, name):
    folder = Folder(shutil.copytree(ROOT / "tests" / "stored" / name, tmp_path / name))
    job = folder.new_job(list(folder.campaigns.values()), Shape(cores_per_node=2))
    job.save_span(Span(started=2 * DAWN, seconds=HOUR_S, is_over=True))
    cost = pipeline.load_results(folder.path).cost
    assert set(cost["node_hours"].values()) == {None} and cost["core_hours"]["finished"] > 0
    assert cost["node_hours_at_least"]["total"] == cost["node_hours_at_least"]["idle"] == 1


def test_a_job_publishes_its_deadline_and_ends_within_its_walltime_though_nothing_heeds_it(out, monkeypatch):
    monkeypatch.setattr(launch, "script_command", lambda *_: [sys.executable, "-c", "import time; time.sleep(60)"])
    monkeypatch.setattr(launch, "CLEANUP_S", 8)
    books = Books(out)
    job = books.folder.new_job(books.campaigns, Shape(walltime_s=30))
    assert job.deadline() is None
    began, seen = time.time(), set()
    ending = launch.run_job(job, [], lambda: seen.add(Job.open(job.path).deadline()), elapsed_s=19)
    assert ending.cause is Cause.WALLTIME
    assert list(seen) == [pytest.approx(began + 1, abs=0.9)]
    assert job.span().is_over and 22 <= job.span().seconds < 30

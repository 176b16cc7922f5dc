"""Whole sweeps under faults. `benchmarks/faults.py` runs the trials for every kind of fault, with many seeds."""

from collections import Counter

import pytest

from pipeline.cli import main
from pipeline.records.folder import Folder
from tests import faults
from tests.support import MOODY, Command, journalled, require_root, rows, run, sets, summary, wait_until

pytestmark = pytest.mark.dragon


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    faults.undisturbed(home := tmp_path_factory.mktemp("undisturbed"))
    return home


@pytest.fixture
def expected(undisturbed):
    return faults.results(undisturbed / "out")


@pytest.mark.parametrize(
    ("fault", "seed"),
    [
        ("supervisor", 5),
        ("ddict-manager", 7),
        ("torn-journal", 10),
        ("full-ddict", 11),
        ("full-disk", 12),
        ("garbled-line", 13),
    ],
)
def test_a_fault_changes_no_result_and_leaves_nothing_behind(tmp_path, expected, fault, seed):
    faults.Trial(fault, seed, tmp_path).check(expected)


def test_a_job_that_loses_a_node_ends_and_the_next_cleans_up_after_it(slurm, tmp_path, expected):
    assert faults.Trial("node", 22, tmp_path, slurm).check(expected).jobs == 2


def test_runs_in_flight_at_a_sigkill_each_run_once_more_and_none_is_blamed(tmp_path, out):
    settings = sets(
        "parameters.mode=gated", "campaign.candidates=3", "campaign.rounds=1", "parameters.tally='../tally'"
    )
    tally = out / "campaigns" / "main" / "runs" / "tally"
    with Command("pipeline.sweep", "local", MOODY, "--out", out, *settings, cwd=tmp_path) as first:
        wait_until(lambda: tally.exists() and len(tally.read_text().split()) == 3)
        faults.kill_all(first.processes)
        first.finish()
        (tmp_path / "gate").touch()
        run("pipeline.sweep", "local", MOODY, "--out", out, *settings, cwd=tmp_path)
        assert not first.leftovers()
    assert list(Counter(tally.read_text().split()).values()) == [2, 2, 2]
    assert summary(out)["main"]["counts"] == {"done": 3, "aborted": 0, "failed": 0}


def test_instant_runs_get_one_final_state_each_though_a_worker_dies_and_status_reads(tmp_path, out, capsys):
    settings = ["parameters.mode=half_diverge", "campaign.candidates=5", "campaign.rounds=4", "experiment.cores=1"]
    settings.append(f"sweep.campaign.seed={list(range(10))}")
    with Command("pipeline.sweep", "local", MOODY, "--out", out, *sets(*settings), cwd=tmp_path) as sweep:
        wait_until(lambda: list(out.glob("campaigns/*/journal")))
        (worker,) = (process for process in sweep.processes() if process.name() == "batch-worker")
        wait_until(lambda: journalled(out) >= 20)
        worker.kill()
        wait_until(lambda: main(["status", str(out)]) or sweep.process.poll() is not None)
        assert sweep.finish().code == 0, sweep.output
    assert ("running" in (printed := capsys.readouterr()).out, printed.err) == (True, "")
    assert (len(faults.final_lines(out)), len(Folder(out).jobs())) == (200, 2)
    runs = rows(out / "experiments.csv")
    assert [row["status"] for row in runs] == ["aborted" if float(row["param.x"]) > 0.5 else "done" for row in runs]


@pytest.mark.parametrize(("size", "code", "words"), [("64m", 1, "--shm-size=2g"), ("1536m", 0, "done")])
def test_a_small_shared_memory_is_enough_or_is_named(tmp_path, size, code, words):
    require_root("a /dev/shm of its own")
    prefix = ["unshare", "--mount", "sh", "-c", f'mount -t tmpfs -o size={size} tmpfs /dev/shm && exec "$@"', "sh"]
    settings = sets(
        "parameters.tally=/dev/null", "parameters.kilobytes=30000", "campaign.rounds=1", "experiment.cores=0.1"
    )
    assert words in run("pipeline.campaign", faults.STUDY, *settings, cwd=tmp_path, prefix=prefix, code=code).output

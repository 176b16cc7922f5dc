"""Real Slurm: a controller and two nodes in namespaces."""

import os
import re
import sys
import time

import pytest

from pipeline.records.folder import Folder
from tests.support import (
    MOODY,
    REFERENCE,
    REFERENCE_BESTS,
    ROOT,
    SOLVERS,
    Command,
    journalled,
    rows,
    run,
    sets,
    site_with,
    summary,
    wait_until,
)

pytestmark = pytest.mark.dragon


@pytest.fixture
def login(slurm, tmp_path):
    return {"cwd": tmp_path, "prefix": slurm.login}


@pytest.fixture
def site(tmp_path):
    return site_with(tmp_path, "slurm", poll_s=1)


def test_a_sweep_of_several_jobs_survives_its_driver(slurm, site, out, login):
    arguments = ["pipeline.sweep", site, "--out", out, "--max-jobs=3"]
    misleading = {"SQUEUE_STATES": "none", "SBATCH_JOB_NAME": "other", "SLURM_JOB_NUM_NODES": "7"}
    with Command(*arguments, env=misleading, **login) as first:
        wait_until(lambda: len(slurm.queue()) == 3 and journalled(out))
        assert "The driver is alive" in run("pipeline", "status", out, **login).output
        first.process.kill()
    status = run("pipeline", "status", out, **login).output
    assert "No driver is alive" in status and "1 waiting" in status
    assert "re-attached" in run(*arguments, env=misleading, **login).output
    campaigns = summary(out)
    assert [campaign["steps"] for campaign in campaigns.values()] == [990, 1020, 1050, 1080]
    assert len(slurm.submitted(out)) == 4


def test_one_campaign_spans_two_nodes(slurm, site, out, login):
    run("pipeline.sweep", site, REFERENCE, "--nodes=2", "--out", out, **login)
    assert summary(out)["main"]["history"] == pytest.approx(REFERENCE_BESTS, abs=5e-5)
    assert {run.node for run in Folder(out).campaigns["main"].history().experiments} == {"n1", "n2"}
    placed = dict(
        line.split(" on ") for line in Folder(out).jobs()[0].log_path.read_text().splitlines() if " on n" in line
    )
    assert (placed["planner and analyzer"], placed["supervisor"]) == ("n1", "n2")
    assert (out / "campaigns" / "main" / "champion.npz").exists()


def test_a_campaign_outlasts_its_walltime(slurm, site, tmp_path, out, login):
    settings = sets("parameters.mode=slow", "campaign.rounds=130", f"parameters.tally='{tmp_path}/tally'")
    output = run("pipeline.sweep", site, MOODY, "--walltime=00:01:00", "--out", out, *settings, **login).output
    assert "ended (walltime); continuing" in output
    assert summary(out)["main"]["counts"] == {"done": 520, "aborted": 0, "failed": 0}
    interrupted = journalled(out, '"interrupted"')
    assert 520 <= len((tmp_path / "tally").read_text().split()) <= 520 + interrupted
    assert len(slurm.submitted(out)) == len(Folder(out).jobs()) >= 2


def test_cancel_empties_the_queue_and_a_live_driver_does_not_refill_it(slurm, site, out, login):
    settings = sets("parameters.mode=waits", "sweep.campaign.seed=[0, 1, 2, 3]")
    with Command("pipeline.sweep", site, MOODY, "--max-jobs=3", "--out", out, *settings, **login) as driver:
        wait_until(lambda: list(out.glob("campaigns/*/runs/*/pid")))
        run("pipeline", "cancel", out, **login)
        assert (slurm.queue(), driver.finish(20).code) == ([], 1)
    assert len(slurm.submitted(out)) == 3
    assert {campaign["status"] for campaign in summary(out).values()} == {"cancelled"}
    assert rows(out / "experiments.csv") == []


def test_cancelling_a_job_does_no_harm_to_another_on_the_same_nodes(slurm, tmp_path, login):
    def submit(name, *settings):
        script = (ROOT / "jobscripts" / "slurm_sweep.sh").read_text().replace("--exclusive", "--oversubscribe")
        script = script.replace("--mem=0", "--mem=1000")
        (tmp_path / "shared.sh").write_text(script)
        options = {"cwd": tmp_path, "env": {**os.environ, "PYTHON": sys.executable}}
        return slurm.call(
            "sbatch", "--parsable", "shared.sh", MOODY, "--out", name, *sets(*settings), **options
        ).strip()

    doomed = submit("doomed", "parameters.mode=waits")
    spared = submit("spared", "parameters.mode=gated")
    wait_until(lambda: all(list(tmp_path.glob(f"{name}/campaigns/*/runs/*")) for name in ("doomed", "spared")))
    slurm.call("scancel", doomed)
    wait_until(lambda: slurm.queue() == [spared])
    (tmp_path / "gate").touch()
    wait_until(lambda: not slurm.queue())
    assert summary(tmp_path / "spared")["main"]["counts"] == {"done": 8, "aborted": 0, "failed": 0}
    assert not journalled(tmp_path / "spared", '"interrupted"') + journalled(tmp_path / "doomed", '"failed"')


@pytest.mark.parametrize(("script", "nodes"), [("slurm_campaign.sh", {"n1"}), ("slurm_sweep.sh", {"n1", "n2"})])
def test_the_job_scripts_run_by_hand_with_any_task_layout_and_path(slurm, tmp_path, script, nodes):
    out = tmp_path / "it's here"
    command = ["sbatch", "--ntasks-per-node=2", ROOT / "jobscripts" / script, MOODY, "--out", out]
    slurm.call(*command, cwd=tmp_path, env={**os.environ, "PYTHON": sys.executable})
    wait_until(lambda: not slurm.queue())
    assert summary(out)["main"]["status"] == "done"
    assert {run.node for run in Folder(out).campaigns["main"].history().experiments} == nodes


def test_what_slurm_rejects_or_would_never_start_fails_in_its_words(slurm, site, out, login):
    assert "FAILED" not in run("pipeline", "check", site, **login).output
    assert "invalid partition" in run("pipeline", "check", site, "--queue=nosuch", code=1, **login).output
    spaced = run("pipeline", "check", site, "--out", out / "a b", code=1, **login).output
    assert "the path has ' ' in it" in spaced and "sbatch: error" not in spaced
    sweep = ["pipeline.sweep", site, MOODY, "--out", out]
    assert "Invalid partition name" in run(*sweep, "--queue=nosuch", code=1, **login).output
    assert "PartitionTimeLimit" in run(*sweep, "--walltime=09:00:00", code=1, **login).output


def test_a_suspended_job_times_no_run_out(slurm, site, out, login):
    settings = sets("parameters.mode=gated", "campaign.rounds=1", "experiment.timeout_s=8")
    with Command("pipeline.sweep", site, MOODY, "--out", out, *settings, **login) as driver:
        wait_until(lambda: list(out.glob("campaigns/*/runs/*")))
        slurm.call("scontrol", "suspend", *slurm.queue())
        time.sleep(12)  # Slurm takes two seconds to stop a job.
        slurm.call("scontrol", "resume", *slurm.queue())
        time.sleep(1)
        (out.parent / "gate").touch()
        assert driver.finish().code == 0, driver.output
    assert summary(out)["main"]["counts"] == {"done": 4, "aborted": 0, "failed": 0}
    assert not journalled(out, '"interrupted"')


def test_each_port_of_a_job_lets_in_only_that_job(slurm, site, out, login):
    settings = sets("parameters.mode=gated", "campaign.rounds=1")
    with Command("pipeline.sweep", site, MOODY, "--nodes=2", "--out", out, *settings, **login) as driver:
        wait_until(lambda: list(out.glob("campaigns/*/runs/*")))
        (credentials,) = out.glob("jobs/*/credentials.pem")
        assert credentials.stat().st_mode & 0o077 == 0
        key = credentials.read_text().splitlines()[1]
        ports = []
        for node in slurm.nodes:
            listening = slurm.call("ss", "--listening", "--tcp", "--udp", "--numeric", "--processes", "-H", on=node)
            ports += [line.split()[4] for line in listening.splitlines() if not re.search('"(slurm|srun)', line)]
            assert "@" not in slurm.call("ss", "--listening", "--unix", on=node)  # Anyone may use an abstract socket.
            assert slurm.call("find", "/dev/shm", "-type", "f", "-perm", "/o=rw", on=node) == ""
            assert key not in slurm.call("ps", "axeww", on=node)
        assert "srun --network=no_vni" in slurm.call("ps", "axww", on="n1")  # It leaves Slingshot to the solvers.
        assert len(ports) == 5  # The launcher's agent, and two agents on each node.
        answers = slurm.call(sys.executable, ROOT / "tests" / "knock.py", credentials, *ports).splitlines()
        assert answers == [f"{port} own-key" for port in ports]
        (out.parent / "gate").touch()
        assert driver.finish().code == 0, driver.output
    assert not credentials.exists()
    assert summary(out)["main"]["counts"] == {"done": 4, "aborted": 0, "failed": 0}


def test_ranks_under_srun_get_their_gpus_their_grace_and_an_end_when_one_crashes(slurm, tmp_path, out, login):
    (tmp_path / "study.toml").write_text(
        f"""
        parameters.mode.choices = ["finishes", "diverges", "crashes"]
        campaign = {{ rounds = 1, start = [{{ mode = "finishes" }}, {{ mode = "diverges" }}, {{ mode = "crashes" }}] }}
        abort = {{ metric = "res", threshold = 100 }}
        [experiment]
        command = "bash {SOLVERS}/rank.sh {{mode}}"
        patterns = ['step (?P<step>.+) res (?P<res>.+)', 'final (?P<score>.+)']
        ranks = 4
        gpus = 8
        grace_s = 20
        """
    )
    site = site_with(tmp_path, "slurm", poll_s=1, mpi_launcher="srun -n {ranks} -N {nodes} -w {hosts}")
    shape = ["--nodes=2", "--cores-per-node=2", "--gpus-per-node=4"]
    run("pipeline.sweep", site, "study.toml", *shape, "--set=campaign.candidates=3", "--out", out, **login)
    campaign = Folder(out).campaigns["main"]
    runs = campaign.history().experiments
    assert [(run.status, run.node) for run in runs] == [(status, "n1,n2") for status in ("done", "aborted", "failed")]
    assert sorted(re.findall("rank.*", (campaign.run_path("it0-e0") / "output.log").read_text())) == [
        "rank 0 on n1 has 0,1",
        "rank 1 on n1 has 2,3",
        "rank 2 on n2 has 0,1",
        "rank 3 on n2 has 2,3",
    ]
    assert len(list(campaign.run_path("it0-e1").glob("saved.*"))) == 4
    (job,) = slurm.submitted(out)
    assert re.search(r"TRES=.*mem=16000M", slurm.call("scontrol", "show", "job", job))


def test_a_job_that_uses_up_its_steps_finishes_its_live_runs_and_is_continued(slurm, tmp_path, out, login):
    (tmp_path / "study.toml").write_text(
        """
        parameters.x = { low = 0, high = 1 }
        campaign = { rounds = 1, candidates = 24, confirm = 0 }
        [experiment]
        command = "bash -c 'echo {x} >> $0; sleep 0.3; echo final {x}' TALLY"
        patterns = ['final (?P<score>.+)']
        ranks = 1
        """.replace("TALLY", str(tmp_path / "tally"))
    )
    site = site_with(tmp_path, "slurm", poll_s=1, mpi_launcher="srun --overlap -n {ranks} -N {nodes} -w {hosts}")
    output = run("pipeline.sweep", site, "study.toml", "--out", out, **login).output
    assert "limit on steps (MaxStepCount)); continuing" in output
    assert summary(out)["main"]["counts"] == {"done": 24, "aborted": 0, "failed": 0}
    assert len((tmp_path / "tally").read_text().split()) == 24

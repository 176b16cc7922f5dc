"""Runs that outlive their jobs, on real Slurm."""

import sys

import pytest

from pipeline.records.folder import Folder
from tests.support import ROOT, SOLVERS, require, run, site_with

pytestmark = pytest.mark.dragon

COMMON = """
pair_style      lj/cut 2.5
pair_modify     shift yes
pair_coeff      * * 1.0 1.0
fix             motion all nve
timestep        {timestep}
thermo_style    custom step temp etotal
thermo          50
restart         100 melt.restart melt.restart
run             4100 upto every 50 "shell sleep 1"
print           "survived $(step)"
"""


def interrupted_lines(campaign):
    return [entry.ended for entry in campaign.journal() if entry.ended and entry.ended.status == "interrupted"]


def test_one_lammps_run_goes_on_from_its_restart_files_over_three_jobs(slurm, tmp_path, out):
    require("lmp")
    start = (ROOT / "examples" / "melt.in.template").read_text()
    start = start[start.index("units") : start.index("pair_style")] + "velocity all create 3.0 1\n"
    (tmp_path / "melt.in.template").write_text(start + COMMON)
    (tmp_path / "again.in.template").write_text("read_restart melt.restart\n" + COMMON)
    (tmp_path / "study.toml").write_text(
        r"""
        parameters.timestep = 0.003
        campaign = { rounds = 1, candidates = 1, planner = "random", confirm = 0 }
        abort.rules.conserved = { metric = "energy", drift = 0.01 }
        [experiment]
        command = "lmp -in melt.in -log none"
        resume = "lmp -in again.in -log none"
        files = ["melt.in.template", "again.in.template"]
        patterns = ['^\s*(?P<step>\d+)\s+(?P<temperature>\S+)\s+(?P<energy>\S+)\s*$', '^survived (?P<score>\S+)']
        """
    )
    site = site_with(tmp_path, "slurm", poll_s=1)
    arguments = ["pipeline.sweep", site, "study.toml", "--walltime=00:01:00", "--out", out]
    run(*arguments, cwd=tmp_path, prefix=slurm.login)
    campaign = Folder(out).campaigns["main"]
    (result,) = campaign.history().experiments
    assert len(slurm.submitted(out)) == len(interrupted_lines(campaign)) + 1 >= 3
    assert (result.status, result.score, result.steps) == ("done", 4100, 4100)
    assert 0 < result.resumed_steps < 4100
    steps = campaign.traces()["it0-e0"].metrics["energy"].steps
    assert steps == sorted(steps) and set(steps) == set(range(0, 4101, 50))


def test_the_checkpoint_signal_reaches_each_rank_on_two_nodes(slurm, tmp_path, out):
    (tmp_path / "study.toml").write_text(
        rf"""
        parameters.x = 0.999
        campaign = {{ rounds = 1, candidates = 1, planner = "random", confirm = 0 }}
        [experiment]
        command = "{sys.executable} {SOLVERS}/stepper.py {{x}} 300 0.3 1000"
        resume = "{sys.executable} {SOLVERS}/stepper.py {{x}} 300 0 1000"
        patterns = ['step (?P<step>\S+) size (?P<size>\S+)', 'final (?P<score>\S+)']
        ranks = 4
        checkpoint_signal = "USR1"
        """
    )
    site = site_with(tmp_path, "slurm", poll_s=1, mpi_launcher="srun -n {ranks} -N {nodes} -w {hosts}")
    arguments = ["pipeline.sweep", site, "study.toml", "--nodes=2", "--cores-per-node=2", "--out", out]
    # The first attempt outlasts any job of this length, which leaves a busy machine time to start two nodes.
    run(*arguments, "--walltime=00:01:30", cwd=tmp_path, prefix=slurm.login)
    campaign = Folder(out).campaigns["main"]
    (result,) = campaign.history().experiments
    assert (result.score, result.steps, result.node) == (pytest.approx(0.999**300), 300, "n1,n2")
    assert len(list(campaign.run_path("it0-e0").glob("signalled.*"))) == 4
    assert result.resumed_steps > 0

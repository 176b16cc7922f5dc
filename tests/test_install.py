"""The product as it is installed, away from this checkout."""

import os
import subprocess
import sys
import sysconfig

import pipeline
from tests.support import ROOT, run, summary


def test_every_export_imports():
    assert [getattr(pipeline, name).__name__ for name in pipeline.__all__] == pipeline.__all__


def test_a_wheel_runs_the_default_sweep_from_any_folder_without_activation(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    home = tmp_path / "an env"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home], check=True)
    python = home / "bin" / "python"
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index"]
    subprocess.run([*install, *tmp_path.glob("*.whl")], check=True)
    # Borrow the dependencies. This does not run that folder's .pth files, so the checkout stays out of sight.
    (next(home.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    run("pipeline.sweep", "local", "--set", "campaign.rounds=1", cwd=tmp_path, python=python, env={"PATH": os.defpath})
    out = tmp_path / "runs" / "reference-thresholds"
    assert [campaign["status"] for campaign in summary(out).values()] == ["done"] * 4
    assert str(home) in (out / "sweep.json").read_text()

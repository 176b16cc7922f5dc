"""The product as it is installed, away from this checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

import pipeline
from tests.support import REFERENCE_BESTS, ROOT, run, summary, unavailable


def test_every_export_imports():
    assert [getattr(pipeline, name).__name__ for name in pipeline.__all__] == pipeline.__all__


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def git_url(tmp_path_factory):
    """A repository of the files as they are now, committed or not."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("pipeline", "examples", "site_configs"):
        shutil.copytree(ROOT / name, folder / name, symlinks=True)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    for command in ("init", "add .", "-c user.name=test -c user.email=test commit -m test"):
        subprocess.run(["git", *command.split()], cwd=folder, check=True)
    return f"git+{folder.as_uri()}"


def new_environment(python, home):
    subprocess.run([python, "-m", "venv", "--without-pip", home], check=True)
    return home / "bin" / "python"


def pip(python, *arguments):
    subprocess.run([sys.executable, "-m", "pip", "--python", python, "install", "-q", *arguments], check=True)


def assert_runs_the_default_sweep(python, folder):
    folder.mkdir()
    plain = {"PATH": os.defpath, "PYTHONPATH": "", "PYTHONDONTWRITEBYTECODE": ""}
    run("pipeline.sweep", "local", "--set", "campaign.rounds=1", cwd=folder, python=python, env=plain)
    out = folder / "runs" / "reference-thresholds"
    assert [round(campaign["history"][0], 4) for campaign in summary(out).values()] == REFERENCE_BESTS[:1] * 4
    assert str(python.parents[1]) in (out / "sweep.json").read_text()


@pytest.mark.dragon
def test_a_wheel_runs_the_default_sweep_from_any_folder_without_activation(tmp_path, wheel):
    python = new_environment(sys.executable, home := tmp_path / "an env")
    pip(python, "--no-deps", "--no-index", wheel)
    # Borrow the dependencies. This does not run that folder's .pth files, so the checkout stays out of sight.
    (next(home.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert_runs_the_default_sweep(python, tmp_path / "work")


@pytest.mark.parametrize(("version", "source"), [("3.12", "wheel"), ("3.13", "git_url")])
@pytest.mark.dragon
def test_a_fresh_install_runs_the_default_sweep(request, tmp_path, version, source):
    """This downloads every dependency, so it runs only with the interpreters that TEST_PYTHONS leads to."""
    if not (found := shutil.which(f"python{version}", path=os.environ.get("TEST_PYTHONS", ""))):
        unavailable(f"TEST_PYTHONS, a list of folders like PATH, has no python{version}")
    python = new_environment(found, tmp_path / "env")
    pip(python, "--no-compile", request.getfixturevalue(source))
    assert_runs_the_default_sweep(python, tmp_path / "work")

"""Submitting through a stock Parsl provider, to an sbatch that gives a set answer."""

import pytest
from parsl.providers.cluster_provider import ClusterProvider

from pipeline.errors import InputError, PipelineError
from pipeline.records.folder import Folder
from pipeline.study.site import load_site
from pipeline.sweep.group import shape_of
from pipeline.sweep.slurm import Slurm
from pipeline.sweep.submit import Rejected, TryLater, build_provider, render, submit


@pytest.fixture
def submit_to(tmp_path, out, monkeypatch):
    def submit_to(sbatch):
        (tmp_path / "sbatch").write_text(f"#!/bin/sh\n{sbatch}\n")
        (tmp_path / "sbatch").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
        site = load_site("slurm")
        return submit(site, Slurm(), Folder(out).new_job([], shape_of(site), "slurm"))

    return submit_to


@pytest.mark.parametrize(
    ("sbatch", "job_id"),
    [
        ("echo Welcome; echo Submitted batch job 17", "17"),
        ("true", None),
        ("echo Socket timed out on send/recv operation >&2; exit 1", None),
    ],
)
def test_a_submission_gives_the_id_or_leaves_it_open(submit_to, sbatch, job_id):
    assert submit_to(sbatch) == job_id


@pytest.mark.parametrize(("words", "kind"), [("Invalid account", Rejected), ("QOSMaxSubmitJobPerUserLimit", TryLater)])
def test_a_refusal_has_the_schedulers_words(submit_to, words, kind):
    with pytest.raises(Rejected, match=words) as refusal:
        submit_to(f"echo {words} >&2; exit 1")
    assert refusal.type is kind


def test_parsl_is_left_as_it_was_though_a_provider_cannot_be_built():
    stock = ClusterProvider.execute_wait
    with pytest.raises(InputError, match="ZeroDivisionError"):
        build_provider(load_site("slurm").model_copy(update={"provider": lambda site: 1 / 0}))
    assert ClusterProvider.execute_wait is stock


@pytest.mark.parametrize(
    ("name", "owner"),
    [("slurm", "parsl.providers.cluster_provider.ClusterProvider"), ("local", "parsl.providers.local.local")],
)
def test_a_parsl_whose_commands_cannot_be_held_back_is_refused(out, monkeypatch, name, owner):
    site = load_site(name)
    job = Folder(out).new_job([], shape_of(site))
    assert job.name in render(site, job)[0]
    monkeypatch.delattr(f"{owner}.execute_wait")
    with pytest.raises(PipelineError, match="has no execute_wait"):
        render(site, job)

"""GPU pinning on a real NVIDIA GPU. CI has none; masks alone are tested in test_real_solvers.py."""

import os
import subprocess

import numpy as np
import pytest

from pipeline.records.folder import Folder
from tests.support import MOODY, run, sets

pytestmark = [
    pytest.mark.dragon,
    pytest.mark.skipif(not os.path.exists("/dev/nvidiactl"), reason="there is no NVIDIA GPU"),
]
SETTINGS = sets("experiment.function=cuda.py:run", "experiment.gpus=1")


@pytest.mark.parametrize("masked", [False, True])
def test_each_run_has_a_gpu_to_itself_and_an_abort_frees_its_memory(tmp_path, out, monkeypatch, masked):
    uuids = subprocess.check_output(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], text=True).split()
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if masked:
        uuids = uuids[-1:]
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", uuids[0])
    run("pipeline.sweep", "local", MOODY, "--out", out, *SETTINGS, cwd=tmp_path)
    campaign = Folder(out).campaigns["main"]
    runs = campaign.history().experiments
    assert {(run.status, run.metrics.get("devices")) for run in runs} == {("done", 1), ("aborted", 1)}
    assert str(np.load(campaign.path / "champion.npz")["uuid"]) in [uuid[4:].replace("-", "") for uuid in uuids]


def test_a_job_whose_mask_hides_every_gpu_is_refused(tmp_path):
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    assert "0 GPUs" in run("pipeline.sweep", "local", MOODY, *SETTINGS, cwd=tmp_path, env=hidden, code=2).output


@pytest.mark.parametrize(
    ("module", "at_import", "field"),
    [
        ("torch", "torch.cuda.is_available()", "torch.ones(3, device='cuda', requires_grad=True)"),
        ("cupy", "cupy.zeros(1)", "cupy.ones(3, 'float32')"),
        ("jax", "jax.devices('gpu')", "jax.numpy.ones(3)"),
    ],
)
def test_a_solver_may_use_its_gpu_at_import_and_return_arrays_on_it(tmp_path, out, module, at_import, field):
    pytest.importorskip(module)
    (solver := tmp_path / "solver.py").write_text(
        f"import {module}\n{at_import}\ndef run(params, report):\n    field = {field}\n"
        "    report(1, size=field.sum())\n    return {'score': field.sum(), 'field': field}\n"
    )
    settings = sets(f"experiment.function={solver}:run", "experiment.gpus=1", "campaign.candidates=1")
    run("pipeline.sweep", "local", MOODY, "--out", out, *settings, cwd=tmp_path)
    campaign = Folder(out).campaigns["main"]
    assert [run.score for run in campaign.history().experiments] == [3, 3]
    stored = np.load(campaign.path / "champion.npz")["field"]
    assert (stored.dtype, stored.tolist()) == (np.float32, [1, 1, 1])

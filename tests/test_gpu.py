"""GPU pinning on a real NVIDIA GPU. CI has none; masks alone are tested in test_real_solvers.py."""

import os
import subprocess

import numpy as np
import pytest

from pipeline.records.folder import Folder
from tests.support import MOODY, run, sets

pytestmark = pytest.mark.skipif(not os.path.exists("/dev/nvidiactl"), reason="there is no NVIDIA GPU")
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
    assert str(np.load(campaign.output_path)["uuid"]) in [uuid[4:].replace("-", "") for uuid in uuids]


def test_a_job_whose_mask_hides_every_gpu_is_refused(tmp_path):
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    assert "0 GPUs" in run("pipeline.sweep", "local", MOODY, *SETTINGS, cwd=tmp_path, env=hidden, code=2).output

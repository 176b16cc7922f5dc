"""A sweep in a real Jupyter kernel."""

import os
import re
import sys
import uuid
from dataclasses import dataclass, field

import psutil
import pytest
from jupyter_client import KernelManager

from pipeline.records.folder import Folder
from tests.support import journalled, run, site_with, wait_until

TIMEOUT_S = 150
DEFINITIONS = """
import os, time
from pathlib import Path
import numpy as np
import pipeline
import beside

HOME = Path.cwd()
TARGET = np.array([0.25, 0.75])

def distance(x):
    return float(np.abs(TARGET - x).max())

def simulate(params, report):
    run = Path.cwd().name
    while run == "it1-e1" and not (HOME / "gate").exists():
        (HOME / "waiting").touch()
        time.sleep(0.05)
    report(1, error=distance(params["x"]))
    with open(HOME / "paid", "a") as paid:
        print(run, file=paid)
    return beside.SIGN * distance(params["x"])
"""
SWEEP = """
study = {
    "experiment": {"function": simulate},
    "parameters": {"x": {"low": 0, "high": 1}, "label": "<b>"},
    "campaign": {"planner": "random", "rounds": 2, "candidates": 2, "confirm": 0},
}
results = pipeline.run_sweep("local", study)
results
"""


def expected_score(x):
    return -max(abs(0.25 - x), abs(0.75 - x))


@dataclass
class Outputs:
    """What a notebook would show below a cell."""

    displays: dict = field(default_factory=dict)  # By id, each version of the HTML.
    printed: str = ""
    result: dict = field(default_factory=dict)
    error: str = ""


class Kernel:
    def __init__(self, folder, variables):
        self._mark = uuid.uuid4().hex
        self.manager = KernelManager(transport="ipc", ip=str(folder / "k"), connection_file=str(folder / "k.json"))
        self.manager.kernel_spec.argv[0] = sys.executable
        variables = variables | {"TEST_MARK": self._mark, "SPT_NOENV": "1", "IPYTHONDIR": str(folder / "ipython")}
        self.manager.start_kernel(cwd=folder, env=os.environ | variables)
        self._connect()

    def _connect(self):
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(TIMEOUT_S)

    def restart(self):
        self.client.stop_channels()
        self.manager.restart_kernel()
        self._connect()

    def processes(self):
        return [p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get("TEST_MARK") == self._mark]

    def run(self, cell, meanwhile=lambda: None):
        request, outputs = self.client.execute(cell, stop_on_error=False), Outputs()
        meanwhile()
        while True:
            message = self.client.get_iopub_msg(timeout=TIMEOUT_S)
            kind, content = message["msg_type"], message["content"]
            if message["parent_header"].get("msg_id") != request:
                continue
            if kind in ("display_data", "update_display_data"):
                outputs.displays.setdefault(content["transient"]["display_id"], []).append(content["data"]["text/html"])
            elif kind == "stream":
                outputs.printed += content["text"]
            elif kind == "execute_result":
                outputs.result = content["data"]
            elif kind == "error":
                outputs.error = f"{content['ename']}: {content['evalue']}"
            elif kind == "status" and content["execution_state"] == "idle":
                return outputs

    def close(self):
        self.client.stop_channels()
        self.manager.shutdown_kernel()


@pytest.fixture
def kernel(tmp_path, pbs):
    kernel = Kernel(tmp_path, pbs.env)
    yield kernel
    kernel.close()


@pytest.mark.dragon
def test_a_cell_is_interrupted_resumes_in_a_new_kernel_and_displays_its_results(kernel, tmp_path):
    def interrupt():
        wait_until(lambda: (tmp_path / "waiting").exists() and journalled(out) == 3, TIMEOUT_S)
        kernel.manager.interrupt_kernel()

    out, segments = tmp_path / "runs" / "simulate", set(os.listdir("/dev/shm"))
    (tmp_path / "beside.py").write_text("SIGN = -1")
    assert not kernel.run(DEFINITIONS).error
    interrupted = kernel.run(SWEEP, interrupt)
    assert interrupted.error.startswith("KeyboardInterrupt")
    assert "The best score so far" in interrupted.printed
    assert len(kernel.processes()) == 1 and set(os.listdir("/dev/shm")) == segments
    assert kernel.run("len(pipeline.load_results('runs/simulate').experiments)").result["text/plain"] == "3"

    kernel.restart()
    (tmp_path / "gate").touch()
    assert not kernel.run("unrelated = 1").error
    resumed = kernel.run(f"import asyncio\nawait asyncio.sleep(0)\n{DEFINITIONS}{SWEEP}")
    assert not resumed.error
    (versions,) = resumed.displays.values()
    assert any("<td>2/2</td>" in version for version in versions) and len(resumed.printed.splitlines()) < 10
    assert "The best score is" in resumed.printed and "The best score is" not in resumed.result["text/html"]
    assert re.search(r"The best score is .*<table>.*label=&lt;b&gt;", kernel.run("results").result["text/html"], re.S)

    assert kernel.run(SWEEP).result["text/html"].count("<table>") == 1
    assert "in what it uses (TARGET). Add amend=True" in kernel.run(f"TARGET[0] = 0\n{SWEEP}").error
    (tmp_path / "beside.py").unlink()
    assert "Results:" in run("pipeline.sweep", "local", out, cwd=tmp_path).output
    assert sorted((tmp_path / "paid").read_text().split()) == ["it0-e0", "it0-e1", "it1-e0", "it1-e1"]
    assert len(Folder(out).jobs()) == 2
    for each in Folder(out).campaigns["main"].history().experiments:
        assert each.score == expected_score(each.params["x"])


def test_an_interrupt_leaves_a_clusters_job_in_the_queue_and_the_cell_finds_it_again(kernel, pbs, tmp_path):
    def interrupt_once_polled():
        polls = pbs.calls("qstat")
        wait_until(lambda: pbs.live() and pbs.calls("qstat") > polls + 3, TIMEOUT_S)
        kernel.manager.interrupt_kernel()

    pbs.configure(paused=True)
    (pbs.home / "calls").touch()
    (tmp_path / "beside.py").write_text("SIGN = -1")
    cell = DEFINITIONS + SWEEP.replace('"local"', repr(str(site_with(tmp_path, "pbs", poll_s=0.2))))
    first, second = (kernel.run(cell, interrupt_once_polled) for _ in range(2))
    assert first.error.startswith("KeyboardInterrupt") and "Still in the scheduler" in first.printed
    (versions,) = second.displays.values()
    assert "re-attached" in versions[-1]
    assert len(pbs.live()) == len(pbs.jobs()) == 1


@pytest.mark.dragon
def test_a_function_of_the_main_program_runs_on_both_nodes_under_slurm(slurm, tmp_path):
    site = site_with(tmp_path, "slurm", poll_s=1, nodes=2)
    sweep = SWEEP.replace('"local"', repr(str(site))).replace('"candidates": 2', '"candidates": 4')
    (tmp_path / "script.py").write_text(DEFINITIONS + sweep)
    (tmp_path / "beside.py").write_text("SIGN = -1")
    (tmp_path / "gate").touch()
    run("script", cwd=tmp_path, prefix=slurm.login)
    runs = Folder(tmp_path / "runs" / "simulate").campaigns["main"].history().experiments
    assert len(runs) == 8 and {each.node for each in runs} == {"n1", "n2"}
    assert all(each.score == expected_score(each.params["x"]) for each in runs)

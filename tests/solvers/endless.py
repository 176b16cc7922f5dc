"""The reference solver, except that a run which resonates never ends unless it is stopped."""

import runpy
import time
from pathlib import Path

reference = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "sinusoid.py"))["run"]


def run(params, report):
    def report_and_note(step, amplitude):
        report(step, amplitude=amplitude)
        Path(f"reported-{step}").touch()

    result = reference(params, report_and_note)
    if params["freq"] > 1.5:
        time.sleep(600)
    return result

"""Running the product as a user does, and reading what it recorded."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from pipeline.records.experiment import Experiment
from pipeline.records.folder import Folder

HERE = Path(__file__).parent
REFERENCE = HERE.parent / "examples" / "reference.toml"


def timed(command: Sequence[object], **options: object) -> float:
    """The seconds that a whole process takes, in an empty folder."""
    with tempfile.TemporaryDirectory() as scratch:
        start = time.perf_counter()
        subprocess.run(
            list(map(str, command)), cwd=scratch, check=True, stdout=subprocess.DEVNULL, timeout=1500, **options
        )
        return time.perf_counter() - start


def sweep(study: Path, *settings: str) -> tuple[float, list[Experiment]]:
    """The seconds that `pipeline.sweep local` takes, and all of its runs in the order they started."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "pipeline.sweep", "local", study, "--out", out]
        seconds = timed([*command, *(f"--set={setting}" for setting in settings)])
        runs = [run for campaign in Folder(Path(out)).campaigns.values() for run in campaign.history().experiments]
    return seconds, sorted(runs, key=lambda run: run.started)

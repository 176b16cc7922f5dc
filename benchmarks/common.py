"""Running the product as a user does, and reading what it recorded."""

import contextlib
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import psutil

from pipeline.experiment.tree import adopt_orphans, descendants
from pipeline.planners import Planning
from pipeline.records.experiment import Experiment
from pipeline.records.folder import Folder
from pipeline.records.history import History
from pipeline.records.journal import Entry, Writer
from pipeline.records.trace import TraceBuilder
from pipeline.rules import Watch

HERE = Path(__file__).parent
REFERENCE = HERE.parent / "examples" / "reference.toml"
WORKLOADS = HERE / "workloads.toml"


def timed(command: Sequence[object], **options: object) -> float:
    """The seconds that a whole process takes, in an empty folder."""
    with tempfile.TemporaryDirectory() as scratch:
        start = time.perf_counter()
        subprocess.run(
            list(map(str, command)), cwd=scratch, check=True, stdout=subprocess.DEVNULL, timeout=1500, **options
        )
        return time.perf_counter() - start


def pipeline(*arguments: object) -> float:
    return timed([sys.executable, "-m", "pipeline", *arguments])


@contextlib.contextmanager
def sampled(measure: Callable[[psutil.Process], float]) -> Iterator[list[dict[tuple[str, int], float]]]:
    """Twice a second, the measure of each process that we have started, by its name and id."""
    adopt_orphans()  # Parsl's local provider leaves its job to run alone.
    samples, done = [], threading.Event()

    def sample() -> None:
        while not done.wait(0.5):
            samples.append({})
            for process in descendants():
                with contextlib.suppress(psutil.Error):
                    samples[-1][process.name(), process.pid] = measure(process)

    (thread := threading.Thread(target=sample)).start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()


def sweep(study: Path, *settings: str) -> tuple[float, list[Experiment]]:
    """The seconds that `pipeline.sweep local` takes, and all of its runs in the order they started."""
    with tempfile.TemporaryDirectory() as out:
        seconds = pipeline("sweep", "local", study, "--out", out, *(f"--set={setting}" for setting in settings))
        runs = [run for campaign in Folder(Path(out)).campaigns.values() for run in campaign.history().experiments]
    return seconds, sorted(runs, key=lambda run: run.started)


def fill(folder: Folder, candidates: int = 6, reports: int = 0) -> None:
    """Give every campaign of a frozen reference sweep the records of a finished one, without running anything."""
    for campaign in folder.campaigns.values():
        history, entries, traces = History(campaign.spec), [], []
        while history.conclusion()[0] == "incomplete":
            entries.append(Entry(planned=Planning(campaign.spec, HERE).next(history, candidates, candidates)))
            history.update(entries[-1:])
            for candidate in list(history.pending.values()):
                freq, trace, watch, verdict = (
                    candidate.params["freq"],
                    TraceBuilder(),
                    Watch(campaign.spec.abort),
                    None,
                )
                for step in range(1, reports + 1):
                    trace.add(step, metrics := {"amplitude": max(freq / 1.2, 1) ** step})
                    if verdict := watch.judge(step, metrics):
                        break
                outcome = (
                    {"status": "aborted", "verdict": verdict}
                    if verdict
                    else {"status": "done", "score": -abs(freq - 1)}
                )
                cost = {"steps": (steps := trace.counter.total), "seconds": steps / 50, "core_seconds": steps / 50}
                first, last = {"amplitude": max(freq / 1.2, 1)}, {"amplitude": 1} | trace.latest()
                seen = {"reports": trace.reports, "initial": first, "metrics": last}
                entries.append(
                    Entry(ended=Experiment(**dict(candidate), **outcome, **cost, **seen, started=candidate.round))
                )
                traces.append(trace.build(candidate.id))
                history.update(entries[-1:])
        Writer(campaign.traces_path).append(*traces)
        Writer(campaign.journal_path).append(*entries)
        campaign.settle(history)

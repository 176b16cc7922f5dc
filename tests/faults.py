"""Seeded fault trials: a sweep is struck at a random moment, run again if need be, and held against an undisturbed one.

`test_faults.py` runs a few, and `benchmarks/faults.py` many. Only processes that the trial itself started are struck.
"""

import contextlib
import json
import os
import random
import signal
import time
from collections import Counter
from dataclasses import dataclass

import numpy as np
import psutil

from pipeline.records.folder import Folder
from tests.support import SOLVERS, Command, journalled, rows, run, sets, site_with, small_disk, summary, wait_until

STUDY = SOLVERS / "frail.toml"
RUNS = 60
FIRST_ROUNDS = 12  # The runs of both campaigns' round 0.
NOTICE_S = 30
SUSPENSION_S = (2, 20)  # The shortest and the longest.
# What is killed, by its process's name or by what its command line runs.
VICTIMS = {
    "job": "pipeline.campaign",
    "launcher": "script_main('dragon')",
    "head": "pipeline.campaign.head",
    "planner": "planner",
    "supervisor": "supervisor",
    "batch-worker": "batch-worker",
    "ddict-manager": "ddict-manager",
    "keeper": "keeper",
    "any-of-dragon": "process_main()",
}
# These are found after a power cut.
DAMAGE = ("torn-journal", "garbled-line", "deleted-line", "empty-ticket", "empty-lease")
# These strike a sweep that has finished.
LATE_DAMAGE = ("lost-oldest-segment", "empty-result")
FULL = ("full-ddict", "full-disk", "briefly-full-disk")
LOCAL = ("driver", *VICTIMS, *DAMAGE, *LATE_DAMAGE, *FULL, "suspended", "outage")
# Dragon has these processes only in a job of several nodes. The kernel cuts their names short.
SERVICES = {
    "backend": "dragon-backend",
    "transport": "dragon-tcp",
    "overlay": "dragon-overlay-",
    "local-services": "dragon-localser",
    "global-services": "dragon-globalse",
}
ON_SLURM = ("node", "scancel", "full-shm", *SERVICES, "driver", "launcher", "supervisor", "ddict-manager")
# Any other fault ends its job, and costs one more.
JOBS = {
    **dict.fromkeys(("driver", "keeper", "full-ddict", "suspended", "empty-result"), (1,)),
    "briefly-full-disk": (1, 2),
    "lost-oldest-segment": (3,),
}
MAY_END_THE_DRIVER = ("driver", "scancel", *DAMAGE, *LATE_DAMAGE, "full-disk", "briefly-full-disk", "outage")


@dataclass
class Verdict:
    """A trial that passed. `noticed_s` is from the blow until the job had gone, if the blow ended it."""

    noticed_s: float | None
    jobs: int
    commands: int
    redone: int


def results(out):
    """All that must not depend on faults."""
    campaigns = {
        name: [
            *(campaign[key] for key in ("status", "history", "counts", "steps")),
            *(campaign["champion"][key] for key in ("id", "score")),
            np.load(out / "campaigns" / name / "champion.npz")["field"][0],
        ]
        for name, campaign in summary(out).items()
    }
    columns = ("campaign", "experiment", "status", "score", "steps", "param.x")
    reports = [[run.reports for run in campaign.history().experiments] for campaign in Folder(out).campaigns.values()]
    return campaigns, reports, [[row[column] for column in columns] for row in rows(out / "experiments.csv")]


def undisturbed(home):
    run("pipeline.sweep", "local", STUDY, "--out", home / "out", *sets(f"parameters.tally='{home}/tally'"), cwd=home)
    return results(home / "out")


def final_lines(out):
    """The whole journal lines that say a run is over."""
    lines = [line for path in out.glob("campaigns/*/journal/*") for line in path.read_text().split("\n")[:-1]]
    return [line for line in lines if _is_final(line)]


def _is_final(line):
    try:
        return json.loads(line).get("ended", {"status": "interrupted"})["status"] != "interrupted"
    except json.JSONDecodeError:
        return False


class Trial:
    def __init__(self, fault, seed, home, cluster=None):
        self.fault, self.home, self.cluster = fault, home, cluster
        self.rng = random.Random(f"{fault} {seed}")
        self.out = home / "disk" / "out"
        self.out.parent.mkdir()
        settings = [f"parameters.tally='{home}/tally'"]
        if fault == "full-ddict":
            settings += ["parameters.kilobytes=30000", "experiment.cores=0.1"]
            (home / "tally.hold").touch()
        site = [site_with(home, "slurm", poll_s=1), "--nodes=2", "--campaigns-per-job=all"] if cluster else ["local"]
        self.arguments = ["pipeline.sweep", *site, STUDY, "--out", self.out, *sets(*settings)]
        self.stack = contextlib.ExitStack()
        self.commands = []

    def check(self, expected):
        """Run the trial. Raises AssertionError if a promise is broken."""
        with self.stack:
            if "disk" in self.fault:
                self.stack.enter_context(small_disk(self.out.parent, "64m"))
            self.start()
            self.await_moment()
            self.recorded = set(final_lines(self.out))
            noticed_s = getattr(self, self.fault.replace("-", "_"), self.kill)()
            if self.commands[0].finish().code or self.fault in LATE_DAMAGE:
                assert self.start().finish().code == 0, self.commands[-1].output
            ours = self.commands[1:] if self.fault == "outage" else self.commands  # An outage quotes the solver's.
            assert not any("Traceback" in line[:9] for c in ours for line in c.output.splitlines())
            return self.audit(expected, noticed_s)

    def start(self):
        command = Command(*self.arguments, cwd=self.home, prefix=self.cluster.login if self.cluster else ())
        self.commands.append(self.stack.enter_context(command))
        return command

    def await_moment(self):
        """A quarter of the blows fall during start-up."""
        wait_until(lambda: list(self.out.glob("jobs/*/job.log")))
        if self.rng.random() < 0.25 or self.fault == "full-ddict":
            time.sleep(self.rng.uniform(0, 3))
        else:
            count = self.rng.randrange(1, RUNS - 20)
            wait_until(lambda: journalled(self.out) >= count, 90)
            time.sleep(self.rng.uniform(0, 0.2))

    def processes(self, words=None):
        found = []
        for process in self.commands[0].processes(in_jobs=True):
            with contextlib.suppress(psutil.Error):
                # A Python program's own name comes first; the command that it starts may follow.
                own = "".join(process.cmdline()[2:3]).rpartition("; ")[2]
                if words in (None, process.name(), own):
                    found.append(process)
        return found

    def until_noticed(self):
        def gone():
            return self.commands[0].process.poll() is not None or Folder(self.out).jobs()[0].ticket.closed

        struck = time.monotonic()
        wait_until(gone, NOTICE_S)
        return time.monotonic() - struck

    def kill(self):
        self.rng.choice(wait_until(lambda: self.processes((VICTIMS | SERVICES)[self.fault]))).kill()
        return None if self.fault == "keeper" else self.until_noticed()  # A keeper costs one attempt at one run.

    def driver(self):
        self.commands[0].process.kill()

    def await_champions(self):
        """Each campaign then has results to lose, and a point that worked to test the machine with."""
        wait_until(lambda: all(campaign.history().champion for campaign in Folder(self.out).campaigns.values()), 90)

    def power_cut(self):
        """Everything dies at once."""
        kill_all(self.processes)
        wait_until(lambda: not self.processes())

    def torn_journal(self):
        """A power cut, after which the last line is only partly on disk."""
        wait_until(lambda: journalled(self.out))
        self.power_cut()
        path = self.rng.choice([path for path in sorted(self.out.glob("campaigns/*/journal/*")) if path.stat().st_size])
        last = path.read_text().splitlines(keepends=True)[-1]
        os.truncate(path, path.stat().st_size - self.rng.randrange(1, len(last)))
        self.recorded.discard(last.strip())

    def require_told(self, name):
        """The commands that only read must go on, and name the damaged file."""
        for command in ("status", "report"):
            output = run("pipeline", command, self.out, cwd=self.home).output
            assert name in output, output
        run("pipeline", "replay", self.out, cwd=self.home)

    def replace_a_line(self, replacement):
        """Any line but the last, whose loss looks like a crash before it was written."""
        self.await_champions()
        self.power_cut()
        path = self.rng.choice(sorted(self.out.glob("campaigns/*/journal/*")))
        *lines, torn = path.read_text().split("\n")
        index = self.rng.randrange(len(lines) - 1)
        lines[index : index + 1] = replacement(lines[index])
        path.write_text("\n".join([*lines, torn]))
        self.recorded = set(final_lines(self.out))
        self.require_told(f"journal/{path.name}")

    def garbled_line(self):
        def garbled(line):
            cut = self.rng.randrange(len(line))
            return [line[:cut] + "\0" * (len(line) - cut)]

        self.replace_a_line(garbled)

    def deleted_line(self):
        self.replace_a_line(lambda line: [])

    def empty(self, paths):
        for path in paths:
            os.truncate(path, 0)
        self.recorded = set(final_lines(self.out))
        self.require_told(paths[0].name)

    def empty_ticket(self):
        self.await_champions()
        self.power_cut()
        self.empty(list(self.out.glob("jobs/*/ticket.json")))

    def empty_lease(self):
        """The driver's, and the job's."""
        self.await_champions()
        self.power_cut()
        self.empty([*self.out.glob("driver/[0-9]*.json"), *self.out.glob("jobs/*/lease/[0-9]*.json")])

    def empty_result(self):
        assert self.commands[0].finish().code == 0, self.commands[0].output
        self.empty([self.rng.choice(sorted(self.out.glob("campaigns/*/result.json")))])

    def lost_oldest_segment(self):
        """The first job is killed, so that the sweep finishes with a second segment."""
        self.await_champions()
        (supervisor,) = self.processes("supervisor")
        supervisor.kill()
        assert self.commands[0].finish().code == 0, self.commands[0].output
        second = self.rng.choice(sorted(self.out.glob("campaigns/*/journal/000002.jsonl")))
        second.with_name("000001.jsonl").unlink()
        self.recorded = set(final_lines(self.out))
        self.require_told("journal/000001.jsonl is missing")

    def suspended(self):
        """The whole job stands still, as under `scontrol suspend`, while its driver goes on."""

        def job():
            return [process for process in self.processes() if process.pid != self.commands[0].process.pid]

        self.await_champions()
        try:
            signal_all(job, signal.SIGSTOP, signal.SIGSTOP)
            time.sleep(self.rng.uniform(*SUSPENSION_S))
        finally:
            signal_all(job, signal.SIGCONT)

    def outage(self):
        """The solver's licence server is down until the first command has ended."""
        self.await_champions()
        (down := self.home / "tally.down").touch()
        first = self.commands[0].finish()
        assert first.code and "stopped for an outage" in first.output, first.output
        down.unlink()

    def full_ddict(self):
        """Hold up the supervisor until the DDict has no room for the first round's output, which then goes to disk."""
        wait_until(lambda: len(self.processes("solver")) == FIRST_ROUNDS)
        (supervisor,) = self.processes("supervisor")
        supervisor.suspend()
        try:
            (self.home / "tally.hold").unlink()
            wait_until(lambda: list(self.out.glob("campaigns/*/outputs/*.npz")))
        finally:
            supervisor.resume()

    @contextlib.contextmanager
    def ballast(self):
        path = self.out.parent / "ballast"
        with path.open("wb", buffering=0) as file:

            def top_up():
                with contextlib.suppress(OSError):
                    while file.write(bytes(1 << 16)):
                        pass

            top_up()
            yield top_up
        path.unlink()

    def full_disk(self):
        with self.ballast() as top_up:
            struck = time.monotonic()
            wait_until(lambda: top_up() or self.commands[0].process.poll() is not None, NOTICE_S)
            noticed_s = time.monotonic() - struck
        assert "No space left on device" in self.commands[0].finish().output
        return noticed_s

    def briefly_full_disk(self):
        with self.ballast():
            time.sleep(self.rng.uniform(0.05, 0.5))

    def node(self):
        """Every process of the job on one node, the one that would clean up included."""
        host = os.readlink(f"/proc/{self.cluster.pid(self.rng.choice(['n1', 'n2']))}/ns/uts")

        def there():
            return [process for process in self.processes() if _host_of(process) == host]

        wait_until(there)
        kill_all(there)
        return self.until_noticed()

    def scancel(self):
        self.cluster.call("scancel", *self.rng.choice([[], ["--full", "--signal=KILL"]]), *self.cluster.queue())
        return self.until_noticed()

    def full_shm(self):
        """The memory under a node's DDicts and queues runs out."""
        node = self.rng.choice(["n1", "n2"])
        used_kb = int(self.cluster.call("df", "--output=used", "/dev/shm", on=node).split()[1])
        self.cluster.call("mount", "-o", f"remount,size={used_kb + 400}k", "/dev/shm", on=node)
        try:
            return self.until_noticed()
        finally:
            self.cluster.call("mount", "-o", "remount,size=2g", "/dev/shm", on=node)

    def audit(self, expected, noticed_s):
        assert results(self.out) == expected
        lines = final_lines(self.out)
        assert self.recorded <= set(lines), "a finished run was lost"
        assert len(lines) == RUNS, "a run was journalled twice"
        starts = [tuple(map(float, line.split())) for line in (self.home / "tally").read_text().splitlines()]
        ends = {run["params"]["x"]: run["started"] + run["seconds"] for run in (json.loads(x)["ended"] for x in lines)}
        # A failure of a new kind is tested with a point that worked, once in each campaign and job.
        controls = Counter(x for x, started in starts if started >= ends[x])
        assert controls.total() <= 2 * len(Folder(self.out).jobs()), "a finished run was started again"
        jobs = Folder(self.out).jobs()
        assert len(jobs) in JOBS.get(self.fault, [2]), "a job too many, or the blow missed"
        assert len(self.commands) == 1 or not self.recorded or self.fault in MAY_END_THE_DRIVER, "no continuation"
        if self.cluster:
            assert (self.cluster.queue(), len(self.cluster.submitted(self.out))) == ([], len(jobs))
            self.cluster.require_clean()
        assert not [item for command in self.commands for item in command.leftovers()]
        redone = sum(count - 1 for count in Counter(x for x, _ in starts).values())
        return Verdict(noticed_s, len(jobs), len(self.commands), redone)


def _host_of(process):
    with contextlib.suppress(OSError):
        return os.readlink(f"/proc/{process.pid}/ns/uts")


def signal_all(find, *numbers):
    for number in numbers:
        for process in find():
            with contextlib.suppress(psutil.Error):
                process.send_signal(number)


def kill_all(find):
    """Stop them all first, so that none can react to another's death."""
    signal_all(find, signal.SIGSTOP, signal.SIGSTOP, signal.SIGKILL)

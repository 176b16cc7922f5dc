"""Helpers shared by the tests."""

import contextlib
import csv
import json
import os
import pwd
import shlex
import shutil
import signal
import stat
import subprocess
import sys
import time
import uuid
from collections import defaultdict
from pathlib import Path

import psutil
import pytest

from pipeline.records.experiment import Candidate, Experiment, Status
from pipeline.records.history import History
from pipeline.study.model import CampaignSpec

ROOT = Path(__file__).parents[1]
SOLVERS = ROOT / "tests" / "solvers"
MOODY = SOLVERS / "moody.toml"
REFERENCE = ROOT / "examples" / "reference.toml"
REFERENCE_BESTS = [-0.2318, -0.0343, -0.0647]
# These only end a test that hangs. Beside other tests on two cores, a job can take four times as long as alone.
WAIT_TIMEOUT_S, COMMAND_TIMEOUT_S = 180, 420


def spec(**tables):
    defaults = {"experiment": {"function": "solver.py:run"}, "parameters": {"x": {"low": 0, "high": 1}}}
    search = tables.get("campaign", {})
    return CampaignSpec.model_validate(defaults | tables | {"campaign": {"confirm": 0} | search})


def ended(candidate, score=None, status=None, **fields):
    status = status or (Status.ABORTED if score is None else Status.DONE)
    return Experiment(**dict(candidate), status=status, score=score, **fields)


def candidates(number, count):
    return [
        Candidate(round=number, index=index, params={"x": index / count}, proposer="test") for index in range(count)
    ]


def history_of(settings, *rounds):
    """A history with these scores, round by round. None is an aborted run."""
    history = History(settings)
    for number, scores in enumerate(rounds):
        history.plan(planned := candidates(number, len(scores)))
        for candidate, score in zip(planned, scores, strict=True):
            history.add(ended(candidate, score))
    return history


def require(*programs):
    """Skip on a machine that lacks a program, except in CI."""
    if missing := [
        program for program in programs if not shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin")
    ]:
        unavailable(f"{', '.join(missing)} is not installed")


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_root(purpose):
    if os.geteuid():
        unavailable(f"{purpose} needs root")


@contextlib.contextmanager
def small_disk(path, size):
    require_root("a disk that can be filled")
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", path], check=True)
    try:
        yield path
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)


def wait_until(condition, timeout_s=WAIT_TIMEOUT_S):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"not true within {timeout_s} s"
        time.sleep(0.05)
    return value


def alive(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    return False


class Command:
    """`python -m pipeline ...` as a user would run it. All that it starts carries a mark, so strays can be found."""

    def __init__(self, *arguments, cwd, env=None, prefix=(), python=sys.executable):
        self._mark = uuid.uuid4().hex
        self._segments = set(os.listdir("/dev/shm"))
        self.process = subprocess.Popen(
            [*prefix, python, "-m", *map(str, arguments)],
            cwd=cwd,
            env={**os.environ, "TEST_MARK": self._mark, "SPT_NOENV": "1", **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            process_group=0,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for number in (signal.SIGTERM, signal.SIGKILL):
            for process in (left := self.processes()):
                with contextlib.suppress(psutil.Error):
                    process.send_signal(number)
            psutil.wait_procs(left, timeout=10)

    def finish(self, timeout_s=COMMAND_TIMEOUT_S):
        self.output = self.process.communicate(timeout=timeout_s)[0]
        self.code = self.process.returncode
        return self

    def processes(self, in_jobs=False):
        environments = {process: process.info["environ"] or {} for process in psutil.process_iter(["environ"])}
        # The test cluster's jobs inherit the mark and may outlive this command; they are checked on their nodes.
        return [
            p
            for p, env in environments.items()
            if env.get("TEST_MARK") == self._mark and (in_jobs or "SLURM_JOB_ID" not in env)
        ]

    def leftovers(self):
        return [*self.processes(), *(set(os.listdir("/dev/shm")) - self._segments)]


def run(*arguments, code=0, timeout_s=COMMAND_TIMEOUT_S, **options):
    """Run a command to its end, and check its exit code and that it left nothing behind."""
    with Command(*arguments, **options) as command:
        command.finish(timeout_s)
        assert command.code == code, command.output
        assert not command.leftovers()
    return command


def summary(out):
    def refuse(constant):
        raise AssertionError(f"{constant} is not strict JSON")

    document = json.loads((out / "summary.json").read_text(), parse_constant=refuse)
    return {campaign["id"]: campaign for campaign in document["campaigns"]}


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def journalled(out, pattern='"ended"'):
    """How many journal lines hold the pattern."""
    return sum(path.read_text().count(pattern) for path in out.glob("campaigns/*/journal/*.jsonl"))


class Cluster:
    """The cluster of slurm_cluster.sh."""

    script = ROOT / "tests" / "slurm_cluster.sh"

    def __init__(self, home, nodes=2):
        self.home = home
        self.login = [self.script, "run", home]
        names = [f"n{number + 1}" for number in range(nodes)]
        self.nodes = {name: [str(self.script), "on", str(home), name] for name in names}

    @contextlib.contextmanager
    def running(self):
        try:
            subprocess.run([self.script, "start", self.home, str(len(self.nodes))], check=True, timeout=120)
            yield self
        finally:
            subprocess.run([self.script, "stop", self.home], check=True, timeout=60)

    def pid(self, node):
        return int((self.home / node / "pid").read_text())

    def call(self, *command, on=None, **options):
        prefix = self.nodes[on] if on else self.login
        return subprocess.run(
            [*prefix, *command], check=True, capture_output=True, text=True, timeout=200, **options
        ).stdout

    def queue(self):
        return self.call("squeue", "--noheader", "--format=%i").split()

    def submitted(self, out):
        """The ids of all jobs that Slurm has had from this output folder."""
        listing = self.call("squeue", "--noheader", "--states=all", "--sort=i", "--format=%i %o").splitlines()
        return [line.split()[0] for line in listing if f"{out}/" in line]

    def leftovers(self):
        listings = {node: self.call("sh", "-c", "ls /dev/shm; pgrep -a python; true", on=node) for node in self.nodes}
        return {node: listing for node, listing in listings.items() if listing}

    def require_clean(self):
        """Fail if something stays on a node, and name it. It is removed, so that no later test fails for it too."""
        with contextlib.suppress(AssertionError):
            wait_until(lambda: not self.leftovers(), 30)
        left = self.leftovers()
        for node in left:  # Each node has its own processes and its own /dev/shm.
            self.call("sh", "-c", "pkill -KILL python; rm -f /dev/shm/*", on=node)
        assert not left, f"left on the nodes: {left}"


def site_with(folder, name, **changes):
    """A shipped site with some settings changed, such as how often it polls."""
    path = folder / f"{name}_site.py"
    path.write_text(
        f"from pipeline.study.site import load_site\nsite = load_site({name!r}).model_copy(update={changes!r})"
    )
    return path


def as_ordinary_user(home):
    """The prefix and environment of a command that is not run as root, and may write only in `home`."""
    if os.geteuid():
        return {}
    require("setpriv")
    shutil.chown(home, "nobody")
    # Python, this checkout or `home` may be inside a folder that only root can enter. In a mount namespace of its own,
    # the command sees an open folder there instead, with only the parts that it needs.
    needed = defaultdict(set)
    for path in (Path(each).resolve() for each in (sys.base_prefix, sys.prefix, ROOT, home)):
        for part in (path, *path.parents[:-1]):
            if not part.parent.stat().st_mode & stat.S_IXOTH:
                needed[part.parent].add(part.name)
    commands = []
    for folder, names in sorted(needed.items()):
        commands += [["cd", folder], ["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", folder]]
        commands += [["mount", "--mkdir", "--no-canonicalize", "--rbind", name, folder / name] for name in names]
    script = " && ".join([*(shlex.join(map(str, command)) for command in [*commands, ["cd", home]]), 'exec "$@"'])
    nobody = pwd.getpwnam("nobody")
    become = ["setpriv", f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"]
    return {
        "prefix": ["unshare", "--mount", "sh", "-c", script, "sh", *become],
        "env": {"HOME": str(home), "USER": "nobody", "LOGNAME": "nobody"},
    }


def sets(*settings):
    return [f"--set={setting}" for setting in settings]

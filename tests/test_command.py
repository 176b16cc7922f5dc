"""Unmodified programs, each run through a real keeper."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

from pipeline.errors import InputError
from pipeline.logs import log_to_stderr
from pipeline.records.experiment import Status
from pipeline.records.files import remove_tree
from pipeline.study.base import validate
from pipeline.study.model import CampaignSpec
from tests.support import SOLVERS, alive, require, small_disk, wait_until

PATTERNS = [r"step\s+(?P<step>\S+) res\s+(?P<res>\S+)", r"final (?P<score>\S+)"]


@pytest.fixture
def home(tmp_path):
    (home := tmp_path / "my study's files").mkdir()
    return home


@pytest.fixture
def program(execute, home, tmp_path):
    def call(command, params=None, rules=None, **experiment):
        table = {
            "experiment": {"command": command, "patterns": PATTERNS, "timeout_s": 20, "grace_s": 0.2, **experiment},
            "parameters": params or {"x": 1},
            "abort": {"metric": "res", "threshold": 100, "rules": rules or {}},
        }
        return execute(validate(CampaignSpec, table, "study"), home, tmp_path, params or {})

    return call


def shell(script):
    return shlex.join(["sh", "-c", script])


def test_inputs_are_copied_and_templates_filled_byte_for_byte(program, home):
    (home / "in.template").write_bytes(b"caf\xe9 { dt {dt}; $x ${dt} }\r\n")
    (home / "mesh").mkdir()
    (home / "mesh" / "cells.template").write_text("{dt}")
    (home / "solver").write_text('#!/bin/sh\ncat > seen; echo "$# $1" > arguments; echo final $(cat mesh/cells)')
    (home / "solver").chmod(0o755)
    params = {"dt": 0.25, "name": "a b; touch $HOME'"}
    ran = program("./solver {name}", params, files=["in.template", "mesh"], stdin="in")
    assert (ran.outcome.status, ran.outcome.score) == (Status.DONE, 0.25)
    assert (ran.folder / "seen").read_bytes() == b"caf\xe9 { dt 0.25; $x ${dt} }\r\n"
    assert (ran.folder / "arguments").read_text() == "1 a b; touch $HOME'\n"


@pytest.mark.parametrize("where", ["stdout", "pipe", "redirected", "log"])
@pytest.mark.parametrize(("source", "compiler"), [("mute.c", "gcc"), ("mute.f90", "gfortran"), ("mute.py", None)])
def test_a_program_that_never_flushes_is_read_live(program, home, source, compiler, where):
    command = shlex.join([sys.executable, str(SOLVERS / source)])
    if compiler:
        require(compiler)
        subprocess.run([compiler, SOLVERS / source, "-o", home / "mute"], check=True)
        command = shlex.quote(str(home / "mute"))
    elif where in ("pipe", "redirected"):
        command = shlex.join([sys.executable, "-c", "import time; print('step 2 res 1e100'); time.sleep(600)"])
    suffix = {"stdout": "", "pipe": " | cat", "redirected": " > solver.log", "log": " solver.log"}[where]
    terminal = where == "log" and compiler != "gfortran"
    ran = program(shell(command + suffix), log="solver.log", log_as_terminal=terminal)
    assert ran.outcome.status is Status.ABORTED, ran.outcome.reason
    assert (ran.outcome.verdict.step, ran.outcome.verdict.value) == (2, 1e100)
    kept = ran.folder / ("output.log" if where in ("stdout", "pipe") else "solver.log")
    assert "step 2" in kept.read_text()


def test_stderr_is_read_and_cannot_split_a_line_of_stdout(program):
    ran = program(shell("printf 'step 1 res 1'; sleep .05; echo 'step 5 res 7' >&2; sleep .05; echo 0; echo final 3"))
    assert ran.reports == [(5, {"res": 7}), (1, {"res": 10})]


def test_a_log_is_followed_when_it_is_rewritten_or_replaced(program):
    script = "echo step 1 res 1 > l; sleep .1; echo step 2 res 22 > l; sleep .1; mv l old; echo step 3 res 3 > l; "
    ran = program(shell(script + "printf 'final 4' >> l"), log="l")
    assert ([step for step, _ in ran.reports], ran.outcome.score) == ([1, 2, 3], 4)


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("echo final 1; echo mesh is bad >&2; exit 3", "exited with code 3\nfinal 1\nmesh is bad"),
        ("echo all is well", "no line gave a readable score\nall is well"),
        ("echo final NaN", "the score is nan"),
        ("kill -SEGV $$", "SIGSEGV"),
        ("exec solvr", "solvr: not found"),
        ("sleep 600", "timed out after 0.5 s"),
    ],
)
def test_a_failure_comes_with_the_last_lines(program, script, words):
    outcome = program(shell(script), timeout_s=0.5).outcome
    assert (outcome.status, outcome.score) == (Status.FAILED, None)
    assert words in outcome.reason


def test_a_score_never_comes_from_a_stale_file(program, home):
    (home / "solver.log").write_text("final 99\n")
    assert program("true", files=["solver.log"], log="solver.log").outcome.status is Status.FAILED
    assert program(shell("echo final 1 > kept"), log="kept").outcome.score == 1
    assert program(shell("cat kept; true")).outcome.status is Status.FAILED


def test_a_score_function_gets_the_folder_and_every_report(program, home):
    (home / "post.py").write_text(
        "def score(folder, trace):\n"
        "    print('step 9 res 1e9')\n"
        "    return int((folder / 'result').read_text()) + sum(row['step'] for row in trace if row['res'])"
    )
    ran = program(shell("seq -f 'step %g res 1' 5000; echo 7 > result"), score="post.py:score")
    assert (ran.outcome.status, ran.outcome.score) == (Status.DONE, 7 + 5000 * 5001 / 2)
    assert "FileNotFoundError" in program("true", score="post.py:score").outcome.reason


def test_an_abort_is_polite_first_and_then_ends_the_whole_tree(program):
    stubborn = "setsid sh -c 'trap \"echo > asked\" TERM; echo $$ > pid; while :; do sleep .01; done' &"
    script = f"trap 'echo > saved; exit' TERM; {stubborn} until [ -s pid ]; do :; done; echo step 1 res 1e9; wait"
    ran = program(shell(script))
    assert ran.outcome.status is Status.ABORTED
    assert (ran.folder / "saved").exists() and (ran.folder / "asked").exists()
    assert not alive((ran.folder / "pid").read_text())


def test_a_wrappers_ranks_that_ignore_sigterm_do_not_survive(program):
    require("mpirun")
    rank = (
        "trap '' TERM; echo $$ >> pids; until [ $(wc -l < pids) = 2 ]; do :; done; echo step 1 res 1e9; exec sleep 600"
    )
    ran = program(shell(f"mpirun -np 2 {shell(rank)}; true"))
    assert ran.outcome.status is Status.ABORTED
    assert [alive(pid) for pid in (ran.folder / "pids").read_text().split()] == [False, False]


@pytest.mark.parametrize(("rule", "chatter"), [({}, "sleep 600"), ({"metric": "res"}, "yes")])
def test_silence_aborts(program, rule, chatter):
    verdict = program(
        shell(f"echo step 4 res 1; {chatter}"), rules={"quiet": {"silence_s": 0.3, **rule}}
    ).outcome.verdict
    assert (verdict.rule, verdict.step) == ("quiet", 4)


def test_the_users_own_rule_decides_and_its_fault_is_not_the_runs(program, home):
    (home / "mine.py").write_text(
        "def rises(trace): return len(trace) > 1 and trace[-1]['res'] > trace[-2]['res'] and 'it rose'\n"
        "def broken(trace): return trace[-1]['oops']"
    )
    command = shell("echo step 1 res 2; echo step 2 res 1; echo step 3 res 2; sleep 600")
    verdict = program(command, rules={"own": {"function": "mine.py:rises"}}).outcome.verdict
    assert (verdict.rule, verdict.step, verdict.evidence) == ("own", 3, "it rose")
    outcome = program(command, rules={"own": {"function": "mine.py:broken"}}).outcome
    assert (outcome.status, "KeyError('oops')" in outcome.reason) == (Status.INTERRUPTED, True)


@pytest.mark.parametrize(
    ("command", "settings", "words"),
    [
        ("./solver < in", {}, "no shell runs the command"),
        ("solver | tee log", {}, "no shell runs the command"),
        ("solver 'unclosed", {}, "No closing quotation"),
        ("true\N{NO-BREAK SPACE}-v", {}, "has a NO-BREAK SPACE"),
        ("true", {"setup": "mesh && solve"}, "no shell runs the command"),
        ("true", {"setup": ["./missing"]}, r"experiment\.setup: ./missing will not be"),
        ("true {x:10.3q}", {}, r"\{x:10.3q\} cannot write 1"),
        ("true {x:d}", {"params": {"x": {"low": 0, "high": 1}}}, "cannot write 0.0"),
        ("true {x:.2f}", {"params": {"x": {"low": 1e-4, "high": 1}}}, "writes 0.0001 as 0.00"),
        ("true '{{ x | float }}'", {}, "has a filter"),
        ("./missing", {}, "add it to files"),
        ("./plain", {}, "chmod"),
        ("./windows", {}, "Windows line endings"),
        ("true", {"files": ["gone"]}, "there is no"),
        ("true", {"files": ["."]}, "name the files themselves"),
        ("true", {"log": "../shared.log"}, "inside the run's own folder"),
        ("true", {"patterns": ["res (?P<res>"]}, "regular expression"),
        ("true", {"patterns": [r"res (?P<res>\S+)"]}, "needs a pattern with"),
        ("true", {"patterns": [r"(?P<rez>\S+) (?P<score>\S+)"]}, "Did you mean 'rez'"),
        ("mpirun a", {"ranks": 2}, "adds a launcher itself"),
        ("true", {"ranks": 2, "launcher": "mpirun -n {rank}"}, "Did you mean 'ranks'"),
        ("true", {"rules": {"r": {"above": 1, "drift": 1}}}, "has above and drift"),
        ("true {dtt}", {"params": {"dt": {"low": 0, "high": 1}}, "log": "{dt}.log"}, "Is {dtt} meant"),
        ("true {dtt}", {"params": {"dt": {"low": 0, "high": 1}}}, "Is {dtt} meant"),
        ("true", {"params": {"dt": {"low": 0, "high": 1}}, "files": ["plain"]}, r"rename that plain\.template"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(program, home, command, settings, words):
    (home / "plain").write_text("{dt}")
    (home / "windows").write_bytes(b"#!/bin/sh\r\n")
    shutil.copymode("/bin/sh", home / "windows")
    with pytest.raises(InputError, match=words):
        program(command, **settings)


def test_a_program_that_outlasts_its_limit_is_gone_and_has_timed_out(program):
    ran = program(shell("echo $$ > pid; exec sleep 600"), timeout_s=0.5)
    assert (ran.outcome.status, ran.outcome.reason) == (Status.FAILED, "timed out after 0.5 s")
    assert not alive((ran.folder / "pid").read_text())


@pytest.mark.parametrize("ending", ["exit 1", "echo final 2 >> log"])
def test_a_full_disk_is_not_held_against_a_run_and_gives_no_stale_score(program, tmp_path, ending):
    script = shell(f"exec 2> /dev/null; printf '%4095s\\n' 'final 1' > log; cat /dev/zero > dump; {ending}; true")
    (tmp_path / "out").mkdir()
    with small_disk(tmp_path / "out", "1m"):
        ran = program(script, log="log")
    outcome = ran.outcome
    assert (outcome.status, "No space left on device" in outcome.reason) == (Status.INTERRUPTED, True)
    assert ran.exit.full_disk


def test_setup_runs_once_before_the_ranks_and_its_output_is_only_logged(program, home):
    require("mpirun")
    (home / "case" / "results").mkdir(parents=True)
    mesh = shell("echo {x:03d} >> case/results/mesh; echo step 1 res 1e9; echo final 5 | tee log; echo End")
    ran = program(
        shell("echo final $(cat case/results/mesh)"), {"x": 1}, setup=[mesh], ranks=2, files=["case"], log="log"
    )
    assert (ran.outcome.score, ran.reports, (ran.folder / "case/results/mesh").read_text()) == (1, [], "001\n")
    assert program("true", setup=[mesh], log="log").outcome.status is Status.FAILED
    assert "no line matched" in program("echo final 1", setup=[mesh], success="^End$").outcome.reason


def test_a_setup_may_make_the_program_and_its_failure_is_the_runs(program):
    assert program("./made final 4", setup="cp /bin/echo made").outcome.score == 4
    ran = program("touch solved", setup=["true", shell("echo bad mesh; exit 3"), "touch decomposed"])
    assert ran.outcome.reason.endswith("exited with code 3\nbad mesh") and "setup command" in ran.outcome.reason
    assert os.listdir(ran.folder) == ["output.log"]


def test_a_shell_that_would_mesh_once_per_rank_is_pointed_out(program, capsys):
    require("mpirun")
    log_to_stderr()
    program(shell("cd . && export A=1; echo final 1"), ranks=2)
    assert not capsys.readouterr().err
    program(shell("touch mesh && echo final 1"), ranks=2)
    assert "warning: experiment.command: each of the 2 ranks will run touch" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("script", "status"), [("echo End", Status.DONE), ("echo ERROR", Status.FAILED), ("echo End; false", Status.FAILED)]
)
def test_success_needs_its_line_and_an_exit_code_of_0(program, script, status):
    assert program(shell(f"echo final 1; {script}"), success="^End$").outcome.status is status


def test_a_folder_with_read_only_ones_is_cleared_by_a_user_who_is_not_root(tmp_path):
    (tmp_path / "home").mkdir()
    (tmp_path / "home").chmod(0o777)
    if pid := os.fork():
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 0
        assert [path.name for path in (tmp_path / "home").rglob("*")] == ["shared", "mesh"]
        assert (tmp_path / "home/shared").stat().st_mode & 0o777 == 0o555
        return
    try:
        os.chdir(tmp_path / "home")
        if not os.geteuid():
            os.setuid(65534)
        script = "mkdir -p run/a/b shared; touch run/a/b/c shared/mesh; ln -s ../shared run/link"
        subprocess.run(f"{script}; chmod 0 run/a/b; chmod 555 run/a run shared", shell=True, check=True)
        remove_tree(Path("run"))
        os._exit(0)
    finally:
        os._exit(1)


@contextlib.contextmanager
def meanwhile(tmp_path, act):
    """Call `act` with the keeper and the solver, once the solver has written its pid."""

    def watch():
        (path,) = wait_until(lambda: [path for path in tmp_path.rglob("pid") if path.read_text()])
        solver = psutil.Process(int(path.read_text()))
        time.sleep(0.2)
        act(next(process for process in solver.parents() if process.name() == "keeper"), solver)

    (thread := threading.Thread(target=watch)).start()
    yield
    thread.join()


def test_the_time_for_which_a_job_is_suspended_is_not_the_runs(program, tmp_path):
    def suspend(*processes):
        for number, pause_s in ((signal.SIGSTOP, 3), (signal.SIGCONT, 0)):
            for process in processes:
                process.send_signal(number)
            time.sleep(pause_s)

    script = shell("echo $$ > pid; for n in $(seq 8); do echo step $n res 1; sleep .1; done; echo final 1")
    with meanwhile(tmp_path, suspend):
        ran = program(script, timeout_s=2.5, rules={"quiet": {"silence_s": 2}})
    assert (ran.outcome.status, ran.exit.seconds < 2.5) == (Status.DONE, True)


def test_a_partial_score_is_no_result_if_the_solver_hears_the_schedulers_signal_first(program, tmp_path):
    def end_job(keeper, solver):
        solver.terminate()
        time.sleep(0.3)
        keeper.terminate()

    solver = shell("trap 'echo final 9; exit 0' TERM; echo $$ > pid; while :; do sleep .01; done")
    with meanwhile(tmp_path, end_job), pytest.raises(EOFError):
        program(shell(f"{solver}; true"))

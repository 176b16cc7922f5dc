import importlib.util
import io

import numpy as np
import pytest

from pipeline.experiment.log import HEAD_BYTES, TAIL_BYTES, Log
from pipeline.experiment.messages import Stop
from pipeline.experiment.outcome import Outcome
from pipeline.records.campaign import Sources
from pipeline.records.experiment import Status
from pipeline.records.files import digest
from pipeline.study.load import load_study
from tests.support import SOLVERS, alive, spec, unavailable


@pytest.fixture
def moody(execute, tmp_path):
    def call(mode, *overrides, x=0.5, **options):
        settings = load_study(SOLVERS / "moody.toml", overrides).points[0].spec
        return execute(settings, SOLVERS, tmp_path, {"mode": mode, "x": x}, **options)

    return call


def arrays(ran):
    return np.load(io.BytesIO(ran.output))


def test_a_run_gives_its_reports_score_and_arrays(moody):
    ran = moody("fine")
    assert (ran.outcome.status, ran.outcome.score) == (Status.DONE, 0.5)
    assert ran.reports == [(step, {"size": 0.5}) for step in (1, 2, 3)]
    assert list(arrays(ran)["field"]) == [0.5] * 4
    assert not ran.folder.exists()


@pytest.mark.parametrize(
    ("mode", "words"),
    [
        ("raises", ["ValueError: the mesh is tangled", "in raises"]),
        ("segfaults", ["SIGSEGV", "in segfaults"]),
        ("exits", ["exited with code 0"]),
        ("hangs", ["timed out after 0.5 s"]),
        ("nan_score", ["the score is nan"]),
        ("infinite_score", ["the score is inf"]),
        ("too_large", ["returned 512.0 GiB of arrays; the limit is 256 GiB"]),
        ("no_score", ["returned None; expected a number"]),
        ("bad_report", ["expected report(step, name=number"]),
    ],
)
def test_a_fault_costs_one_run_and_is_explained(moody, mode, words):
    outcome = moody(mode, "experiment.timeout_s=0.5").outcome
    assert (outcome.status, outcome.score) == (Status.FAILED, None)
    assert all(word in outcome.reason for word in words), outcome.reason
    assert moody("fine").outcome.status is Status.DONE


@pytest.mark.parametrize(("mode", "step"), [("nan_metric", 1), ("diverges_then_crashes", 2), ("floods", 49_999)])
def test_a_run_that_broke_a_rule_is_aborted_at_that_step_however_it_ends(moody, mode, step):
    ran = moody(mode)
    assert (ran.outcome.status, ran.outcome.score, ran.outcome.verdict.step) == (Status.ABORTED, None, step)
    assert [report[0] for report in ran.reports] == list(range(1, step + 1))


@pytest.mark.parametrize(("x", "status"), [(0.5, Status.DONE), (1000, Status.ABORTED)])
def test_a_detached_child_that_ignores_sigterm_ends_with_its_run(moody, x, status):
    ran = moody("detaches", x=x)
    assert ran.outcome.status is status
    assert not alive((ran.folder / "pid").read_text())


@pytest.mark.parametrize(("key", "stopped"), [("key", True), ("earlier", False)])
def test_a_stop_request_ends_only_the_run_that_it_names(moody, key, stopped):
    options = {"on_report": lambda keeper: keeper.send(Stop(key)), "stop": Outcome(Status.INTERRUPTED, "asked")}
    assert (moody("waits", "experiment.timeout_s=2", **options).exit.result is None) is stopped


@pytest.mark.parametrize(
    ("goal", "best", "stored"), [("maximize", 0.6, False), ("minimize", 0.6, True), ("maximize", 0.5, True)]
)
def test_output_is_stored_only_by_a_run_that_could_become_champion(moody, goal, best, stored):
    ran = moody("fine", f"experiment.goal={goal}", best=best)
    assert (ran.outcome.has_output, ran.exit.output_stored, bool(ran.output)) == (True, stored, stored)


def test_the_solver_is_imported_once_but_each_run_has_its_own_process_and_noise(moody):
    first, second = arrays(moody("facts")), arrays(moody("facts", index=1))
    assert first["importer"] == second["importer"] != first["pid"] != second["pid"]
    assert all(first["noise"] != second["noise"])
    assert first["file"] == '{"nested": [0, 1]}'


def test_without_preload_each_run_imports_the_solver(moody):
    facts = arrays(moody("facts", "experiment.preload=false"))
    assert facts["importer"] == facts["pid"]


def test_an_import_that_starts_a_gpu_is_left_to_each_run_and_an_edit_is_noticed(execute, tmp_path):
    (tmp_path / "dev").mkdir()
    (solver := tmp_path / "solver.py").write_text(
        f"import os\nDEVICE = open('{tmp_path}/dev/nvidiactl', 'w')\n"
        "os.environ['IMPORTERS'] = os.environ.get('IMPORTERS', '') + str(os.getpid())\n"
        "def run(params, report): return os.environ['IMPORTERS'] == str(os.getpid())\n"
    )
    sources = Sources(checked={"solver.py": digest(solver)})
    assert execute(spec(), tmp_path, tmp_path, {}, sources=sources).outcome.score == 1
    solver.write_text("def run(params, report): return 2")
    outcome = execute(spec(), tmp_path, tmp_path, {}, sources=sources).outcome
    assert outcome.status is Status.INTERRUPTED and "solver.py has changed" in outcome.reason


@pytest.mark.parametrize("preload", [True, False])
def test_a_solver_edited_before_its_import_does_not_run_until_it_is_restored(execute, tmp_path, preload):
    (solver := tmp_path / "solver.py").write_text(original := "def run(params, report): return 1")
    sources = Sources(checked={"solver.py": digest(solver)})
    settings = spec(experiment={"function": "solver.py:run", "preload": preload})
    solver.write_text("def run(params, report): return 22")
    outcome = execute(settings, tmp_path, tmp_path, {}, sources=sources).outcome
    assert outcome.status is Status.INTERRUPTED and "solver.py has changed" in outcome.reason
    solver.write_text(original)
    assert execute(settings, tmp_path, tmp_path, {}, sources=sources).outcome.score == 1


def test_an_edit_after_the_import_does_not_reach_the_runs(execute, tmp_path):
    (solver := tmp_path / "solver.py").write_text("def run(params, report): return 1")
    sources = Sources(checked={"solver.py": digest(solver)})
    assert execute(spec(), tmp_path, tmp_path, {}, sources=sources).outcome.score == 1
    solver.write_text("def run(params, report): return 22")
    assert execute(spec(), tmp_path, tmp_path, {}, sources=sources).outcome.score == 1


def test_a_tensor_is_stored_as_an_array(execute, tmp_path):
    if not importlib.util.find_spec("torch"):
        unavailable("torch is not installed")
    (tmp_path / "solver.py").write_text(
        "import torch\ndef run(params, report): return {'score': 1, 'field': torch.ones(2, requires_grad=True)}"
    )
    field = arrays(execute(spec(), tmp_path, tmp_path, {}))["field"]
    assert (field.dtype, field.tolist()) == (np.float32, [1, 1])


def test_a_seed_set_at_import_holds_in_every_run(execute, tmp_path):
    (tmp_path / "solver.py").write_text(
        "import random, numpy as np\nrandom.seed(1); np.random.seed(2)\n"
        "def run(params, report): return random.random() + np.random.random()"
    )
    scores = {execute(spec(), tmp_path, tmp_path, {}).outcome.score for _ in range(2)}
    assert scores == {0.13436424411240122 + 0.43599490214200376}


@pytest.mark.parametrize(("cores", "threads"), [(0.1, "1"), (2, "2")])
def test_threads_follow_cores(moody, cores, threads):
    assert arrays(moody("facts", f"experiment.cores={cores}"))["threads"] == threads


def test_a_log_keeps_its_start_and_its_end(tmp_path):
    log = Log(tmp_path / "log")
    for chunk in (b"first", *[b"x" * 100_000] * 200, b"last"):
        log.write(chunk)
    log.close()
    content = (tmp_path / "log").read_bytes()
    assert content.startswith(b"first") and content.endswith(b"last") and b"bytes left out" in content
    assert len(content) < HEAD_BYTES + TAIL_BYTES + 100

"""A run's seed, as programs and functions get it through a real keeper, and as `rerun` uses it."""

import importlib.util
import random

import numpy as np
import pytest

from pipeline.cli.rerun import chosen_run, comparison, study_of_one
from pipeline.driver.freeze import freeze
from pipeline.driver.preflight import inspect
from pipeline.errors import InputError
from pipeline.experiment.messages import Stop
from pipeline.experiment.outcome import Outcome
from pipeline.records.campaign import Sources
from pipeline.records.experiment import Confirming, Status
from pipeline.records.folder import Folder
from pipeline.records.history import History
from pipeline.study.load import Study, SweepPoint
from tests.support import candidates, ended, spec, unavailable

SEED, OTHER_SEED = (spec().campaign.seed_of(name) for name in ("it0-e0", "it0-e1"))
CONFIRMING = {"confirming": Confirming(number=1, after=1, leader="it0-e0", expected={})}
CONFIRMING_SEED = spec().campaign.seed_of("it0-e0-c1")
DRAWS = """
def run(*_):
    seed = int(os.environ["PIPELINE_SEED"])
    return {"score": 1, "seed": seed, "python": random.random(), "numpy": np.random.random()}
"""


def drawn_with(seed, **others):
    return {
        "seed": seed,
        "python": random.Random(seed).random(),
        "numpy": np.random.RandomState(seed).random(),
    } | others


@pytest.fixture
def draws(execute, tmp_path):
    def call(at_import="", preload=True, **fields):
        (tmp_path / "solver.py").write_text(f"import os, random, numpy as np\n{at_import}\n{DRAWS}")
        settings = spec(experiment={"function": "solver.py:run", "preload": preload})
        return execute(settings, tmp_path, tmp_path, {}, **fields).outcome.outputs

    return call


def program(command, **experiment):
    return spec(
        experiment={"command": command, "patterns": [r"final (?P<score>\S+)"], **experiment}, parameters={"x": 1}
    )


@pytest.mark.parametrize(
    ("at_import", "preload"),
    [
        ("", True),
        ("", False),
        ("DATA = random.random(), np.random.random(3)", True),
        ("random.seed(); np.random.seed(None)", True),
        ("state = random.getstate(); random.seed(5); random.setstate(state)", True),
    ],
)
def test_a_function_draws_from_its_runs_seed(draws, at_import, preload):
    assert draws(at_import, preload) == drawn_with(SEED)
    assert draws(at_import, preload, index=1) == drawn_with(OTHER_SEED)


@pytest.mark.parametrize("preload", [True, False])
def test_a_seed_set_at_import_holds_for_that_generator_but_in_a_confirming_run(draws, preload):
    assert draws("random.seed(0)", preload) == drawn_with(SEED, python=random.Random(0).random())
    assert draws("random.seed(0)", preload, **CONFIRMING) == drawn_with(CONFIRMING_SEED)


def test_what_a_module_draws_at_import_is_the_same_on_every_node(execute, tmp_path):
    (tmp_path / "solver.py").write_text("import numpy as np\nX = np.random.random()\ndef run(*_): return X")
    # Runs with other numbers of threads have fork servers of their own.
    settings = [spec(experiment={"function": "solver.py:run", "cores": cores}) for cores in (1, 2)]
    first, second = (execute(each, tmp_path, tmp_path / str(n), {}).outcome.score for n, each in enumerate(settings))
    assert 0 < first == second


@pytest.mark.parametrize(("at_import", "expected"), [("", SEED), ("torch.manual_seed(7)", 7)])
def test_pytorch_is_seeded_likewise_and_its_scalars_are_outputs(execute, tmp_path, at_import, expected):
    if not importlib.util.find_spec("torch"):
        unavailable("torch is not installed")
    (tmp_path / "solver.py").write_text(
        f"import random, torch\n{at_import}\n"
        "def run(*_):\n"
        "    half = torch.tensor(0.5, dtype=torch.bfloat16, requires_grad=True)\n"
        "    return {'score': torch.initial_seed(), 'half': half, 'row': torch.ones(1), 'python': random.random()}"
    )
    outcome = execute(spec(), tmp_path, tmp_path, {}).outcome
    assert (outcome.score, outcome.outputs) == (expected, {"half": 0.5, "python": random.Random(SEED).random()})
    assert execute(spec(), tmp_path, tmp_path, {}, **CONFIRMING).outcome.score == CONFIRMING_SEED


def test_the_seed_reaches_set_up_templates_the_command_and_a_score_function(execute, tmp_path):
    (tmp_path / "in.template").write_text("{run.seed:012d} {{ run.seed }} ${run.seed}")
    (tmp_path / "solver.py").write_text(f"import os, random, numpy as np\n{DRAWS}")
    echo = "sh -c 'echo {run.seed} $PIPELINE_SEED >> seen'"
    ran = execute(program(echo, setup=echo, files=["in.template"], score="solver.py:run"), tmp_path, tmp_path, {})
    assert (ran.folder / "seen").read_text().split() == [str(SEED)] * 4
    assert (ran.folder / "in").read_text() == f"{SEED:012d} {SEED} ${{run.seed}}"
    assert ran.outcome.outputs == drawn_with(SEED)


def test_the_seed_gets_past_a_launcher_that_drops_the_environment(execute, tmp_path):
    settings = program("sh -c 'echo final $PIPELINE_SEED'", ranks=1, launcher="env -u PIPELINE_SEED")
    assert execute(settings, tmp_path, tmp_path, {}).outcome.score == SEED


@pytest.mark.parametrize("is_amended", [False, True])
def test_a_resumed_run_keeps_its_seed_or_starts_afresh_with_an_amended_one(execute, tmp_path, is_amended):
    settings = program(
        "sh -c 'echo {run.seed} > first; echo step 1; test -e {quick} || sleep 60; echo final {run.seed}'",
        resume="sh -c 'echo step 2; echo final $(({run.seed} + $PIPELINE_SEED + $(cat first)))'",
        patterns=[r"step (?P<step>\d+)", r"final (?P<score>\S+)"],
    )
    stop = {"on_report": lambda keeper: keeper.send(Stop("key")), "stop": Outcome(Status.INTERRUPTED, "job ended")}
    params, expected = {"quick": str(tmp_path / "quick")}, 3 * SEED
    execute(settings, tmp_path, tmp_path, params, **stop)
    (tmp_path / "quick").touch()
    if is_amended:
        settings = settings.model_copy(update={"campaign": settings.campaign.model_copy(update={"seed": 1})})
        study, expected = Study("study", tmp_path, [SweepPoint({}, settings)]), settings.campaign.seed_of("it0-e0")
        freeze(Folder(tmp_path / "out"), study, inspect(study), 1, True)
    assert execute(settings, tmp_path, tmp_path, params).outcome.score == expected


def test_a_parameter_named_like_the_seed_keeps_its_value(execute, tmp_path):
    assert execute(program("echo final {run.seed}"), tmp_path, tmp_path, {"run.seed": 3}).outcome.score == 3


def test_the_seeds_placeholder_is_checked_before_anything_is_submitted(tmp_path, caplog):
    def check(command, **experiment):
        inspect(Study("study", tmp_path, [SweepPoint({}, program(command, **experiment))]))

    check("echo {run.seed:9d} {run.id}")
    assert not caplog.text
    check("echo {run.seed:5d} {run_seed}")
    assert "overflows its field" in caplog.text and "{run_seed} is left as it is" in caplog.text
    with pytest.raises(InputError, match=r"experiment.resume: \{run.seed:s\} cannot write 1"):
        check("echo", resume="echo {run.seed:s}", patterns=[r"(?P<step>\d+) (?P<score>\S+)"])


class TestRerun:
    SETTINGS = spec(
        experiment={"function": "solver.py:run", "goal": {"drag": "minimize", "lift": "maximize"}},
        campaign={"constraints": ["stress < 5", "x < 0.9"]},
    )

    def result(self, index=0, drag=1.0, lift=2.0, stress=0.0, seed=11, **fields):
        outputs = {"drag": drag, "lift": lift, "stress": stress}
        return ended(candidates(0, 2)[index], drag, outputs=outputs, seed=seed, **fields)

    def said(self, original, again):
        return "\n".join(comparison(original, again, History(self.SETTINGS)))

    def test_any_run_is_repeated_with_its_own_seed_and_is_not_confirmed(self, tmp_path):
        study = Study("study", tmp_path, [SweepPoint({}, self.SETTINGS)])
        (campaign,) = freeze(Folder(tmp_path / "out"), study, [Sources()], 1)
        history = History(self.SETTINGS)
        with pytest.raises(InputError, match="has no champion"):
            chosen_run(campaign, history, None)
        history.add(self.result())
        history.add(self.result(1, drag=3.0, lift=4.0, seed=None))
        for name, seed, x in [(None, 11, 0), ("it0-e1", None, 0.5)]:
            alone = study_of_one(campaign, chosen_run(campaign, history, name)).points[0].spec
            assert (alone.campaign.run_seed, alone.campaign.confirm, alone.parameters["x"].value) == (seed, 0, x)
            assert alone.experiment.objectives == {"drag": -1, "lift": 1}
        with pytest.raises(InputError, match="Accepted: it0-e0, it0-e1"):
            chosen_run(campaign, history, "it0-e2")

    def test_a_match_is_told_from_rounding_and_from_a_difference_in_any_objective(self):
        assert self.said(self.result(), self.result()).endswith("exactly: drag = 1.0, lift = 2.0.")
        assert "but for rounding" in self.said(self.result(), self.result(lift=2 + 1e-12))
        text = self.said(self.result(), self.result(lift=2.0001, stress=6))
        assert all(words in text for words in ("NOT match", "lift = 2.0001", "PIPELINE_SEED", "constraint stress < 5"))

    def test_the_likely_reasons_follow_from_the_records(self):
        text = self.said(self.result(seed=None, node="n1"), self.result(drag=7.0, node="login"))
        assert "before runs had seeds" in text and "on n1, and now on login" in text and "PIPELINE_SEED" not in text

    def test_a_run_without_a_score_is_no_match(self):
        failed = ended(candidates(0, 1)[0], status=Status.FAILED, reason="ValueError: tangled\nTraceback")
        assert "NOT match" in (text := self.said(self.result(), failed)) and "failed (ValueError: tangled)" in text
        assert "no recorded score" in self.said(failed, self.result())

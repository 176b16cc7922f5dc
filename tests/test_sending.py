"""Functions that are defined in a notebook: what is sent with them, when they count as changed, and what is refused."""

import json
import os
import subprocess
import sys

import pytest

from pipeline.api.studies import study_from
from pipeline.errors import InputError
from pipeline.study import stored_function

CELL = """
import collections, dataclasses, enum, functools, os
import numpy as np
from numpy.random import rand
from random import random

GRID = np.linspace(0, 1, 5)
NAMES = {"a", "b", "c", "d"}
Point = collections.namedtuple("Point", "x y")

class Kind(enum.Enum):
    FAST = 2

@dataclasses.dataclass
class Model:
    gain: float = 3.0

    def apply(self, x):
        return self.gain * x

@functools.cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

def shifted(by):
    return lambda x: x + by

model, shift = Model(), shifted(10)

def solve(params, report, scale=1):
    class Local:
        size = 1
    point = Point(shift(model.apply(params["x"])), Kind.FAST.value)
    noise = 0 * (rand() + random())
    return scale * float(point.x + point.y + GRID.sum() + fibonacci(6) + len(NAMES) + Local.size + noise)

function = functools.partial(solve, scale=2)
"""
SCORE_AT_1 = 2 * (13 + 2 + 2.5 + 8 + 4 + 1)
KEY = "0123abcd4567efgh"


def defined(cell, name="function", file="<cell>"):
    namespace = {"__name__": "__main__"}
    exec(compile(cell, file, "exec"), namespace)
    return namespace[name]


def study_with(function, **tables):
    return {"experiment": {"function": function}, "parameters": {"x": {"low": 0, "high": 1}}} | tables


@pytest.fixture
def sent(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    before = set(sys.modules)

    def sent(cell, **tables):
        (stored,) = study_from(study_with(defined(cell), **tables), (), tmp_path)[0].functions.values()
        return stored

    yield sent
    for name in set(sys.modules) - before:
        if name.startswith("beside"):
            del sys.modules[name]


def in_another_python(code, *arguments, **variables):
    command = [sys.executable, "-Pc", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def called_elsewhere(stored, **variables):
    code = "import pathlib, sys; from pipeline.study.stored_function import load"
    return in_another_python(
        f"{code}; print(load(pathlib.Path(sys.argv[1]))({{'x': 1}}, None))", stored.path, **variables
    )


def test_a_function_takes_along_all_that_it_uses(sent):
    assert float(called_elsewhere(sent(CELL))) == SCORE_AT_1


def test_another_kernel_finds_the_function_unchanged_after_it_has_moved_and_been_called(sent, tmp_path):
    send = (
        "from pathlib import Path; from pipeline.api.studies import study_from\n"
        "function({'x': 1}, None)\n"
        "study = {'experiment': {'function': function}, 'parameters': {'x': 1}}\n"
        "print(*(each.path.name for each in study_from(study, (), Path())[0].functions.values()))"
    )
    moved = "\n\n# A remark.\nunrelated = 5\n" + CELL.replace("    class Local", "\n    class Local")
    assert in_another_python(moved + send, PYTHONHASHSEED="7") == sent(CELL).path.name


@pytest.mark.parametrize(
    ("old", "new", "part"),
    [
        ("0, 1, 5", "0, 2, 5", "GRID"),
        ('"d"}', '"e"}', "NAMES"),
        ("FAST = 2", "FAST = 3", "Kind"),
        ("self.gain * x", "self.gain + x", "model"),
        ("Model(), ", "Model(4.0), ", "model"),
        ("n < 2", "n < 3", "fibonacci"),
        ("shifted(10)", "shifted(10.0)", "shift"),
        ("import rand\n", "import randn as rand\n", "rand"),
        ("size = 1", "size = 2", ""),
        ("scale=2", "scale=3", ""),
        ("point.x + point.y", "point.x - point.y", ""),
    ],
)
def test_a_change_to_anything_that_it_uses_is_seen_and_named(sent, old, new, part):
    before, after = sent(CELL), sent(CELL.replace(old, new))
    assert before.path != after.path
    assert [name for name in after.parts if after.parts[name] != before.parts[name]] == [part]


def test_a_run_draws_from_the_generators_that_its_seed_sets(sent):
    cell = """
import random, numpy as np
from random import gauss
from numpy.random import rand
def function(params, report):
    draws = []
    for _ in range(2):
        random.seed(1), np.random.seed(1)
        draws.append((gauss(0, 1), rand()))
    return draws[0] == draws[1]
"""
    assert called_elsewhere(sent(cell)) == "True"


def test_modules_beside_the_notebook_are_stored_even_if_imported_late(sent, tmp_path):
    (tmp_path / "beside").mkdir()
    (tmp_path / "beside" / "__init__.py").write_text(
        "size = 1\ndef area():\n    from . import units\n    return size * units.M"
    )
    (tmp_path / "beside" / "units.py").write_text("M = 100")
    (late := tmp_path / "beside_late.py").write_text("OFFSET = 7")
    cell = """
import beside
def function(params, report):
    from beside_late import OFFSET
    beside.size = 3
    return beside.area() + OFFSET
"""
    defined(cell)({}, None)
    first = sent(cell)
    late.write_text("OFFSET = 4 + 4")
    assert sent(cell).path != first.path
    (tmp_path / "beside").rename(tmp_path / "gone")
    assert called_elsewhere(first) == "307"


def test_a_modules_constant_that_a_cell_has_set_is_not_lost_in_silence(sent, tmp_path):
    (tmp_path / "beside.py").write_text("SIZE = 1")
    with pytest.raises(InputError, match=r"beside\.SIZE has another value in this session"):
        sent("import beside\nbeside.SIZE = 5\nfunction = lambda params, report: beside.SIZE")


def test_the_environment_is_the_jobs_own(sent, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", KEY)
    stored = sent(
        "from os import environ\nget = environ.get\nfunction = lambda *_: environ['SERVICE_TOKEN'] + get('B')"
    )
    assert KEY.encode() not in stored.path.read_bytes()
    assert called_elsewhere(stored, SERVICE_TOKEN="a", B="b") == "ab"


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ("import os; thing = os.environ['SERVICE_TOKEN']", r"the global thing, which it uses, holds .*\$SERVICE_TOKEN"),
        ("import os; thing = [b'x' + os.environb[b'SERVICE_TOKEN']]", r"\$SERVICE_TOKEN"),
        ("import os; thing = {'PATH': os.environ['PATH']}", "a copy of the environment"),
        ("thing = {'header': open('key.txt').read()}", "the key in key.txt"),
        ("import types; thing = types.SimpleNamespace(api_key='zyxw9876vuts')", "a text named api_key"),
        ("def thing():\n    password = 'zyxw9876vuts'\n    return 1", "a text named password"),
        ("thing = lambda: print('sk-' 'zyxw9876vuts5432zyxw9876')", "looks like a key"),
        ("import beside as thing", r"beside\.py, which it imports, holds a text named API_KEY"),
        ("import threading; thing = [threading.Lock()]", "the global thing, which it uses, cannot be stored.*lock"),
        ("thing = (n for n in range(3))", "the global thing.*generator"),
        ("thing = lambda: forgotten", "it uses forgotten, which a job would not have"),
    ],
)
def test_what_must_not_or_cannot_be_sent_is_refused_by_name(sent, tmp_path, monkeypatch, cell, words):
    monkeypatch.setenv("SERVICE_TOKEN", KEY)
    (tmp_path / "key.txt").write_text("zyxw9876-in-a-file\n")
    (tmp_path / "beside.py").write_text("API_KEY = 'zyxw9876vuts'")
    with pytest.raises(InputError, match=f"experiment.function = lambda cannot be sent to a job: .*{words}") as refusal:
        sent(f"{cell}\nfunction = lambda params, report: thing", llm={"api_key_file": "key.txt"})
    assert KEY not in str(refusal.value) and "zyxw" not in str(refusal.value)
    assert not list(tmp_path.glob("*.function"))


def test_ordinary_names_and_what_the_function_does_not_use_are_no_obstacle(sent):
    cell = f"""
import threading
lock, api_key = threading.Lock(), {KEY!r}
key, end_token, options = "residual_norm", "finished_ok", {{"api_key": "MY_API_KEY", "password": "~/.password"}}
function = lambda params, report: (key, end_token, options)
"""
    assert KEY.encode() not in sent(cell).path.read_bytes()


def test_a_key_is_refused_as_a_setting_too(sent, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", KEY)
    with pytest.raises(InputError, match=r"^parameters\.header holds the value of \$SERVICE_TOKEN"):
        sent("function = lambda params, report: 1", parameters={"header": f"token {KEY}"})


def test_loading_a_function_leaves_the_notebooks_classes_alone(tmp_path):
    function = defined("class Rule:\n    def __call__(self, *_): return LIMIT\nLIMIT = 1\nfunction = Rule()")
    (stored,) = study_from(study_with(function), (), tmp_path)[0].functions.values()
    namespace = function.__call__.__globals__
    copy = stored_function.load(stored.path)
    namespace["LIMIT"] = 2
    assert (function(), copy()) == (2, 1)


def test_another_version_of_python_refuses_the_bytecode(sent):
    path = sent("function = lambda params, report: 1").path
    header, _, pickled = path.read_bytes().partition(b"\n")
    path.write_bytes(json.dumps(json.loads(header) | {"python": "3.9"}).encode() + b"\n" + pickled)
    with pytest.raises(InputError, match=r"stored by Python 3\.9"):
        stored_function.load(path)


@pytest.mark.parametrize(
    "line", ['token = "residual"', 'token = "RESIDUAL:"', 'name = "sk-model-lattice-64x64-beta-2"']
)
def test_ordinary_words_are_not_taken_for_keys(tmp_path, line):
    function = defined(f"def function(params, report):\n    {line}\n    return 1")
    study, _ = study_from(study_with(function), (), tmp_path)
    assert list(study.functions) == ["<python>:function"]


def test_a_global_that_is_looked_up_by_its_name_gets_a_warning(tmp_path, caplog):
    function = defined("SIZE = 5\ndef function(params, report):\n    return globals().get('SIZE', 1)")
    study_from(study_with(function), (), tmp_path)
    assert "function calls globals()" in caplog.text

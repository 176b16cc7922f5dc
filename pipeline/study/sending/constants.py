"""Noticing `module.SIZE = 5` in a cell. A job imports the module anew, and so would not see it."""

import ast
import contextlib
import logging
import sys
from collections import Counter
from collections.abc import Mapping

from pipeline.errors import InputError
from pipeline.study.sending import bytecode
from pipeline.study.stored_function import ModuleSource

logger = logging.getLogger(__name__)


def require_constants_as_in_files(modules: Mapping[str, ModuleSource], set_by_function: set[str]) -> None:
    """An attribute that the function or one of the modules sets is left out, since a job will set it too."""
    set_in_job = set_by_function.union(*(bytecode.attributes_set(module.compiled()) for module in modules.values()))
    for name, module in modules.items():
        constants = _constants(ast.parse(module.text))
        _compare(name, {constant: value for constant, value in constants.items() if constant not in set_in_job})


def _compare(name: str, constants: dict[str, object]) -> None:
    in_session = getattr(sys.modules.get(name), "__dict__", {})
    for constant, in_file in constants.items():
        now = in_session.get(constant, in_file)
        if repr(now) == repr(in_file):
            continue
        problem = (
            f"{name}.{constant} has another value in this session than in the module's file, which is what a job "
            "imports. Set it inside the function, or if you have edited the file, reload the module"
        )
        if not isinstance(in_file, list | dict | set):
            raise InputError(problem)
        if in_file:  # The module itself may have added to it, and an empty one is there to be filled.
            logger.warning("%s", problem)


def _constants(tree: ast.Module) -> dict[str, object]:
    """The names that the module sets once, at its top level, to a literal."""
    bindings = Counter[str]()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            bindings[node.id] += 1
        elif isinstance(node, ast.alias):
            bindings[node.asname or node.name] += 1
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            bindings[node.name] += 1
    if bindings["*"]:
        return {}  # Any name may be set again by that import.
    constants = {}
    for statement in tree.body:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value) | ast.AnnAssign(ast.Name(id=name), value=value):
                if value and bindings[name] == 1:
                    with contextlib.suppress(ValueError, TypeError):
                        constants[name] = ast.literal_eval(value)
    return constants

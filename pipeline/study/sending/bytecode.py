"""What a function's compiled code says, apart from where in a notebook it stands."""

import builtins
import dis
import itertools
from collections.abc import Iterator
from types import CodeType
from typing import Any

_ONLY_IN_IPYTHON = {"display", "get_ipython"}  # IPython adds these to the builtins.
_FLAGS_OF_FUNCTION = 0x3FF  # The higher ones record what any earlier cell has imported from __future__.


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Also those of the functions and classes that it defines."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _names_in(code: CodeType, operation: str) -> set[str]:
    return {each.argval for each in _instructions(code) if each.opname == operation}


def meaning(code: CodeType) -> tuple[Any, ...]:
    """All that decides what it does. That leaves out its file and its line numbers."""
    steps = [(each.opname, each.argval if each.opcode in dis.hasconst else each.arg) for each in dis.Bytecode(code)]
    if "__firstlineno__" in code.co_names:  # The body of a class begins by storing its line number.
        del steps[steps.index(("STORE_NAME", code.co_names.index("__firstlineno__"))) - 1]
    counts = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags & _FLAGS_OF_FUNCTION)
    names = (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars)
    return steps, counts, names, code.co_exceptiontable


def assigned_constants(code: CodeType) -> Iterator[tuple[Any, Any]]:
    """The name and the value of each assignment such as `name = "text"`."""
    for first, second in itertools.pairwise(_instructions(code)):
        if first.opname == "LOAD_CONST" and second.opname.startswith("STORE_"):
            yield second.argval, first.argval


def imported_modules(code: CodeType) -> Iterator[str]:
    """The modules that it imports, with a leading dot for each level up. `from a import b` gives both a and a.b."""
    steps = [each for each in _instructions(code) if each.opname != "EXTENDED_ARG"]
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            name = "." * level.argval + step.argval
            yield name
            yield from (f"{name}.{member}" if step.argval else name + member for member in members.argval or ())


def globals_needed(code: CodeType) -> set[str]:
    """The globals that it reads and that Python does not supply, unless it is ready for their absence."""
    names = _names_in(code, "LOAD_GLOBAL")
    return set() if "NameError" in names else names - (vars(builtins).keys() - _ONLY_IN_IPYTHON)


def reads_globals_by_text(code: CodeType) -> bool:
    return "globals" in _names_in(code, "LOAD_GLOBAL")


def attributes_set(code: CodeType) -> set[str]:
    return _names_in(code, "STORE_ATTR")


def globals_set(code: CodeType) -> set[str]:
    return _names_in(code, "STORE_GLOBAL")

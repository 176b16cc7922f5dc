"""The file of a function that was given in Python: a line of JSON, which has the user's modules, and then a pickle."""

import importlib.abc
import importlib.util
import json
import pickle
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

from pipeline.errors import InputError

ITSELF = ""  # Among the parts of a function, its own code, defaults and closure.
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"  # No other version can run this one's bytecode.


@dataclass(frozen=True)
class StoredFunction:
    """`parts` are the digests that tell whether it has changed. The file is named after them."""

    path: Path
    parts: dict[str, str]


type Functions = Mapping[str, StoredFunction]  # By their reference in a study.


class ModuleSource(NamedTuple):
    path: str
    text: str

    @property
    def is_package(self) -> bool:
        return Path(self.path).name == "__init__.py"

    def compiled(self) -> CodeType:
        return compile(self.text, self.path, "exec", dont_inherit=True)


class StoredModules(importlib.abc.MetaPathFinder, importlib.abc.SourceLoader):  # type: ignore[misc]
    """Imports modules from their stored text. Each keeps its `__file__`, so that it finds the data beside it."""

    def __init__(self, modules: Mapping[str, ModuleSource]) -> None:
        self._modules = modules

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if fullname not in self._modules:
            return None
        return importlib.util.spec_from_file_location(fullname, self.get_filename(fullname), loader=self)

    def get_filename(self, fullname: str) -> str:
        return self._modules[fullname].path

    def get_code(self, fullname: str) -> CodeType:
        return self._modules[fullname].compiled()

    def get_data(self, path: str) -> bytes:
        return Path(path).read_bytes()


def write(path: Path, pickled: bytes, modules: Mapping[str, ModuleSource], folders: list[Path]) -> None:
    """`folders` are where a job is to look for modules that are not stored, such as compiled ones."""
    header = {"python": PYTHON, "modules": modules, "folders": [str(folder) for folder in folders]}
    with path.open("wb") as file:
        file.write(json.dumps(header).encode() + b"\n")
        file.write(pickled)


def load(path: Path) -> Any:
    """This runs the user's code, as an import does."""
    try:
        first_line, _, pickled = path.read_bytes().partition(b"\n")
        header = json.loads(first_line)
    except (OSError, ValueError) as error:
        raise InputError(f"the stored function {path} is missing or damaged: {error}") from None
    if header["python"] != PYTHON:
        raise InputError(
            f"the function was stored by Python {header['python']}, and this is Python {PYTHON}. Use that version, "
            "or call run_sweep again from this one, with amend=True"
        )
    sys.path.extend(folder for folder in header["folders"] if folder not in sys.path)
    # A notebook that loads its own function must still be able to reload the modules that it has.
    modules = {name: ModuleSource(*source) for name, source in header["modules"].items() if name not in sys.modules}
    sys.meta_path.insert(0, StoredModules(modules))
    return pickle.loads(pickled)

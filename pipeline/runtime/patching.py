"""The one way in which Dragon is patched, and the one version of it that the patches were written for."""

import importlib.metadata
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from pipeline.errors import InputError, PipelineError

DRAGON_VERSION = "0.15.0"  # pyproject.toml pins the same.


class PatchError(PipelineError):
    """Dragon lacks something that we patch, so the patch would do nothing."""

    def __init__(self, target: str) -> None:
        super().__init__(f"cannot patch {target}: this Dragon has no such thing. Install dragonhpc=={DRAGON_VERSION}")


def require_supported_dragon() -> None:
    """Raise InputError unless that very version is installed. Even a patch release changes what we rely on."""
    try:
        installed = importlib.metadata.version("dragonhpc")
    except importlib.metadata.PackageNotFoundError:
        installed = "none"
    if installed != DRAGON_VERSION:
        raise InputError(
            f"this version needs dragonhpc {DRAGON_VERSION}, but {installed} is installed in {sys.prefix}. "
            f"Run: pip install dragonhpc=={DRAGON_VERSION}"
        )


def patch(owner: Any, name: str, replacement: Any) -> Any:
    """Replace an attribute, or an item of a dict, and return what was there. Raises PatchError if nothing was."""
    if isinstance(owner, dict):
        if name not in owner:
            raise PatchError(f"the entry {name!r}")
        stock, owner[name] = owner[name], replacement
        return stock
    if not hasattr(owner, name):
        raise PatchError(f"{getattr(owner, '__name__', type(owner).__name__)}.{name}")
    stock = getattr(owner, name)
    setattr(owner, name, replacement)
    return stock


def patch_module(name: str, **contents: Any) -> None:
    """Put a stand-in in place of a module that is not imported yet. Raises PatchError if there is no such module."""
    package, *parts = name.split(".")
    found = importlib.util.find_spec(package)  # Looking for the module itself would import the package.
    if not (found and found.origin and Path(found.origin).parent.joinpath(*parts).with_suffix(".py").is_file()):
        raise PatchError(name)
    sys.modules[name] = ModuleType(name)
    vars(sys.modules[name]).update(contents)

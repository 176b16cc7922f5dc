"""Seeding the global generators of `random`, NumPy and PyTorch for the user's function.

A module that seeds one of them as it is imported wants the same numbers in every run, and gets them. Only a confirming
run overrules that, since its purpose is to find out how much a score owes to its seed.
"""

import contextlib
import functools
import os
import pickle
import random
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from pipeline.experiment.order import SEED_VARIABLE, Order
from pipeline.study import usercode

# A module that draws numbers as it is imported is then the same on every node. No run has so large a seed.
IMPORT_SEED = 3_141_592_653
# PyTorch keeps the seed that it was given. Left to itself it draws one of over 50 bits, and people choose smaller ones.
MAX_CHOSEN_TORCH_SEED = 2**32
# Each module with a global generator: how to read its state, and the functions that set it.
_GENERATORS: dict[ModuleType, tuple[Callable[[], Any], tuple[str, ...]]] = {
    random: (random.getstate, ("seed", "setstate")),
    np.random: (lambda: pickle.dumps(np.random.get_state(legacy=False)), ("seed", "set_state", "set_bit_generator")),
}

_seeded_at_import: set[ModuleType] = set()
_preloaded: dict[str, tuple[Any, ...]] = {}  # By reference, the state of `random` after the import. A fork loses it.


def preload(reference: str, base: Path, stored: Path | None) -> None:
    """Import the function once for all runs."""
    _import(functools.partial(usercode.load_from, reference, base, stored), IMPORT_SEED)
    _preloaded[reference] = random.getstate()


def load_seeded(reference: str, order: Order) -> Any:
    """In the run's own process, give the function with the generators ready for it."""
    os.environ[SEED_VARIABLE] = str(order.seed)
    load = functools.partial(usercode.load, reference, order.base, order.functions)
    if reference in _preloaded:
        random.setstate(_preloaded[reference])
    else:
        _import(load, IMPORT_SEED + order.seed)  # The function is not to draw the import's numbers again.
    for module in _GENERATORS:
        if order.is_confirming or module not in _seeded_at_import:
            module.seed(order.seed)
    torch = sys.modules.get("torch")
    if torch and (order.is_confirming or torch.initial_seed() > MAX_CHOSEN_TORCH_SEED):
        torch.manual_seed(order.seed)
    return load()


def _import(load: Callable[[], Any], seed: int) -> None:
    with contextlib.ExitStack() as watches:
        for module in _GENERATORS:
            module.seed(seed)
            watches.enter_context(_watching(module))
        load()


@contextlib.contextmanager
def _watching(module: ModuleType) -> Iterator[None]:
    """Note if the generator is given a state. To draw a number changes its state too, and a library may put it back."""
    state, names = _GENERATORS[module]
    before, originals = state(), {name: getattr(module, name) for name in names}
    given: list[Any] = []

    def watched(name: str, /, *arguments: Any, **keywords: Any) -> Any:
        given[:] = [value for value in (*arguments, *keywords.values()) if value is not None]
        return originals[name](*arguments, **keywords)

    vars(module).update({name: functools.partial(watched, name) for name in names})
    try:
        yield
    finally:
        vars(module).update(originals)
    if given and state() != before:
        _seeded_at_import.add(module)

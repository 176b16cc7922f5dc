"""cloudpickle, taught about the few objects of a notebook that it would get wrong."""

import functools
import os
import pkgutil
import random
from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np

# A job has its own of each. A copy of the environment may hold keys, and a copy of a generator escapes the run's seed.
_ONE_PER_PROCESS = {
    id(os.environ): "os:environ",
    id(os.environb): "os:environb",
    id(random._inst): "random:_inst",
    id(np.random.mtrand._rand): "numpy.random.mtrand:_rand",
}
_LENGTH_OF_A_CALL = 2  # A callable and its arguments, with no state to set afterwards.
_CACHED_FUNCTION = type(functools.cache(print))


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """How to rebuild the value, or NotImplemented if `pickle` has its own way, such as a function's name."""
        if name := _ONE_PER_PROCESS.get(id(value)):
            return pkgutil.resolve_name, (name,)
        if type(value) is _CACHED_FUNCTION and value.__module__ == "__main__":
            return cached, (value.__wrapped__, value.cache_parameters())
        reduced = super().reducer_override(value)
        if isinstance(value, type) and is_defined_anew(reduced):
            # With this id, a notebook that loads its own function would have its classes' methods replaced by copies.
            make, (*definition, _tracking_id, extra), *state = reduced
            return make, (*definition, None, extra), *state
        return reduced


def is_defined_anew(reduced: Any) -> bool:
    """Whether a function or a class is stored whole. Others are found by their name, or by a mere call."""
    return reduced is not NotImplemented and len(reduced) > _LENGTH_OF_A_CALL


def cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    """Stored functions call this by its name, so it must stay where it is."""
    return functools.lru_cache(**parameters)(function)

"""Self-driving optimisation campaigns on a supercomputer."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pipeline.api import Results, load_results, run_sweep
    from pipeline.errors import InputError, PipelineError
    from pipeline.study.site import Limit, Site

__all__ = ["InputError", "Limit", "PipelineError", "Results", "Site", "load_results", "run_sweep"]

_HOMES = {"InputError": "errors", "PipelineError": "errors", "Limit": "study.site", "Site": "study.site"}
_HOMES |= dict.fromkeys(["Results", "load_results", "run_sweep"], "api")


def __getattr__(name: str) -> Any:
    # Imported on first use: each of Dragon's processes imports this package, and most need none of these.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)

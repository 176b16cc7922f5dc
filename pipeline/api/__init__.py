"""Running a sweep and loading its results from Python."""

from pipeline.api.results import Results, load_results
from pipeline.api.running import run_sweep

__all__ = ["Results", "load_results", "run_sweep"]

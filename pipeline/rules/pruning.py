"""Applying what has been learnt about pruning to one run."""

from dataclasses import dataclass

from pipeline.records.curve import CurveBuilder


@dataclass(frozen=True)
class Cutoffs:
    metric: str

    def evidence(self, curve: CurveBuilder, has_new_window: bool) -> str:
        """Why the run cannot win, or "" if it still may."""
        return ""

    def evidence_of_age(self, seconds: float) -> str:
        """Why a run of this age cannot win, or "" if it still may."""
        return ""

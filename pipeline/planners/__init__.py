"""Planners: history in, candidates out."""

from pipeline.planners.plan import plan_round

__all__ = ["plan_round"]

"""Planners: history in, candidates out."""

from pipeline.planners.adapters import GestPlanner, OptunaPlanner
from pipeline.planners.planning import Planning

__all__ = ["GestPlanner", "OptunaPlanner", "Planning"]

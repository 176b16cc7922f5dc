"""Abort rules: a trace in, a verdict out."""

from pipeline.rules.lessons import Lessons
from pipeline.rules.medians import Baselines, Peers
from pipeline.rules.watch import Watch

__all__ = ["Baselines", "Lessons", "Peers", "Watch"]

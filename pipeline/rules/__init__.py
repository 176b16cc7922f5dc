"""Abort rules: a trace in, a verdict out."""

from pipeline.rules.watch import Watch

__all__ = ["Watch"]

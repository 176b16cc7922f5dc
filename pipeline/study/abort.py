"""A study's `[abort]` table."""

import math
from typing import Self

from pydantic import model_validator

from pipeline.study.base import Model, Number


class Abort(Model):
    """When a running experiment is stopped."""

    metric: str | None = None
    threshold: Number = math.inf
    allow_nonfinite: list[str] = []

    @model_validator(mode="after")
    def _threshold_has_metric(self) -> Self:
        if self.metric is None and self.threshold != math.inf:
            raise ValueError(f'threshold = {self.threshold} needs the name of what to watch, as in metric = "residual"')
        return self

    @property
    def watched(self) -> set[str]:
        """The metrics that experiments must report."""
        return {self.metric} if self.metric else set()

"""Counting the steps in a row at which a rule is broken."""

import math


class Patience:
    """A step is broken if any of its values is, and counts once however many there are."""

    def __init__(self, steps: int) -> None:
        self.steps = steps
        self._step = math.nan
        self._broken = False
        self._strikes = 0

    def runs_out(self, step: float, broken: bool) -> bool:
        if step != self._step:
            if not self._broken:
                self._strikes = 0
            self._step, self._broken = step, False
        if broken and not self._broken:
            self._broken = True
            self._strikes += 1
        return broken and self._strikes >= self.steps

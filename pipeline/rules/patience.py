"""Counting the steps in a row at which a rule is broken."""


class Patience:
    """A step is broken if any of its values is, and counts once however many there are."""

    def __init__(self, steps: int) -> None:
        self.steps = steps
        self._step = -1
        self._broken = False
        self._strikes = 0

    def runs_out(self, step: int, broken: bool) -> bool:
        """`step` is the count of the run's steps so far."""
        if step != self._step:
            if not self._broken:
                self._strikes = 0
            self._step, self._broken = step, False
        if broken and not self._broken:
            self._broken = True
            self._strikes += 1
        return broken and self._strikes >= self.steps

"""A run's own time, which leaves out the time for which its job was suspended."""

import time

# Waking later than planned by more than this is taken for a suspension.
SLACK_S = 1.0


class Stopwatch:
    """A frozen process gets no signal, and no clock stops for it. So the keeper wakes often, and notices the gaps."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._wall, self._cpu = time.monotonic(), time.process_time()

    def advance(self, waited_at_most_s: float = 0) -> float:
        """Add the time since the last call, in which we meant to sleep for no longer than that."""
        wall, cpu = time.monotonic(), time.process_time()
        passed_s, busy_s = wall - self._wall, cpu - self._cpu
        self.seconds += passed_s if passed_s <= waited_at_most_s + busy_s + SLACK_S else busy_s
        self._wall, self._cpu = wall, cpu
        return self.seconds

"""The job's one account of which cores are free on which node, and of the runs that wait for them."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from pipeline.errors import InputError
from pipeline.study.model import Solver

T = TypeVar("T")


@dataclass(frozen=True)
class Slot:
    node: int
    millicores: int


def _millicores(solver: Solver) -> int:
    return int(solver.cores * 1000 + 1e-6)  # Rounded down, so that six runs of 1/3 fit on two cores.


class Ledger(Generic[T]):
    """Starts runs in the order they were queued, so that small ones cannot starve a large one. Not thread-safe."""

    def __init__(self, cores: Sequence[int]) -> None:
        self._cores = list(cores)
        self._free = [count * 1000 for count in cores]
        self.backlog: deque[tuple[Solver, T]] = deque()

    def capacity(self, solver: Solver) -> int:
        """How many such runs fit at once. Raises InputError if none ever can."""
        slots = sum(count * 1000 // _millicores(solver) for count in self._cores)
        if not slots:
            most = max(self._cores)
            raise InputError(f"experiment.cores = {solver.cores:g} can never fit: a node here has {most} usable cores")
        return slots

    def admit(self) -> Iterator[tuple[T, Slot]]:
        """Take from the backlog what fits now, each on the emptiest node."""
        while self.backlog:
            need = _millicores(self.backlog[0][0])
            node = max(range(len(self._free)), key=self._free.__getitem__)
            if self._free[node] < need:
                return
            self._free[node] -= need
            yield self.backlog.popleft()[1], Slot(node, need)

    def release(self, slot: Slot) -> None:
        self._free[slot.node] += slot.millicores

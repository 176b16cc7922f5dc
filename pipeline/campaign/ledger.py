"""The job's one account of which cores and GPUs are free on which node, and of the runs that wait for them."""

import itertools
import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from pipeline.errors import InputError
from pipeline.runtime.machine import Machine
from pipeline.study.solver import Solver

T = TypeVar("T")


@dataclass(frozen=True)
class Slot:
    """`ranks` by node. The run holds the same `gpus` on each, because a launcher gives all ranks one environment."""

    ranks: dict[int, int]
    millicores: int
    gpus: tuple[str, ...]

    @property
    def node(self) -> int:
        return next(iter(self.ranks))


def _millicores(solver: Solver) -> int:
    return int(solver.cores * 1000 + 1e-6)  # Rounded down, so that six runs of 1/3 fit on two cores.


class Ledger(Generic[T]):
    """Starts runs in the order they were queued, so that small ones cannot starve a large one. Not thread-safe."""

    def __init__(self, machines: Sequence[Machine]) -> None:
        self._machines = machines
        self._free = [machine.cores * 1000 for machine in machines]
        self._held: list[set[str]] = [set() for _ in machines]
        self._most_cores = max(machine.cores for machine in machines)
        self._most_gpus = max(len(machine.gpus) for machine in machines)
        self.backlog: deque[tuple[Solver, T]] = deque()

    def capacity(self, solver: Solver) -> int:
        """How many such runs fit at once. Raises InputError if none ever can."""
        nodes = self._span(solver)
        if not nodes or not Ledger[None](self._machines)._place(solver):
            needs = {"cores": f"{solver.cores:g}", "ranks": solver.ranks, "gpus": solver.gpus}
            asked = ", ".join(f"experiment.{key} = {value}" for key, value in needs.items() if value)
            count = "1 node" if len(self._machines) == 1 else f"{len(self._machines)} nodes"
            raise InputError(
                f"{asked} can never fit: the job has {count}, and a node has "
                f"{self._most_cores} usable cores and {self._most_gpus} GPUs"
            )
        need, gpus = _millicores(solver) * math.ceil((solver.ranks or 1) / nodes), math.ceil(solver.gpus / nodes)
        places = 0
        for machine in self._machines:
            by_cores = machine.cores * 1000 // need
            places += min(by_cores, len(machine.gpus) // gpus) if gpus else by_cores
        return max(1, places // nodes)

    def admit(self) -> Iterator[tuple[T, Slot]]:
        """Take from the backlog what fits now, each on the emptiest nodes."""
        while self.backlog and (slot := self._place(self.backlog[0][0])):
            for node, ranks in slot.ranks.items():
                self._free[node] -= ranks * slot.millicores
                self._held[node].update(slot.gpus)
            yield self.backlog.popleft()[1], slot

    def release(self, slot: Slot) -> None:
        for node, ranks in slot.ranks.items():
            self._free[node] += ranks * slot.millicores
            self._held[node].difference_update(slot.gpus)

    def _span(self, solver: Solver) -> int | None:
        """The fewest nodes that can hold such a run."""
        ranks, ranks_per_node = solver.ranks or 1, self._most_cores * 1000 // _millicores(solver)
        if not ranks_per_node or (solver.gpus and not self._most_gpus):
            return None
        nodes = max(math.ceil(ranks / ranks_per_node), math.ceil(solver.gpus / (self._most_gpus or 1)))
        return nodes if nodes <= min(ranks, len(self._machines)) else None

    def _place(self, solver: Solver) -> Slot | None:
        nodes, need = self._span(solver) or 1, _millicores(solver)
        each, extra = divmod(solver.ranks or 1, nodes)
        ranks = [each + 1] * extra + [each] * (nodes - extra)
        gpus = math.ceil(solver.gpus / nodes)
        roomy = [node for node, free in enumerate(self._free) if free >= ranks[0] * need]
        roomy.sort(key=lambda node: -self._free[node])
        for first in roomy:
            chosen = tuple(name for name in self._machines[first].gpus if name not in self._held[first])[:gpus]
            able = (node for node in roomy if {*chosen} <= {*self._machines[node].gpus} - self._held[node])
            hosts = list(itertools.islice(able, nodes))
            if len(chosen) == gpus and len(hosts) == nodes:
                return Slot(dict(zip(sorted(hosts), ranks, strict=True)), need, chosen)
        return None

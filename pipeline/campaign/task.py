"""The Batch tasks. Each experiment's task borrows a keeper, relays its progress up, and passes its flag down."""

import contextlib
import os
import pickle
import resource
from pathlib import Path

from pipeline.campaign.board import Address, Board
from pipeline.campaign.outbox import Outbox
from pipeline.experiment.pool import Pool, Recipe
from pipeline.experiment.segments import remove_dead_mpi_segments
from pipeline.experiment.tree import kill_marked, name_process
from pipeline.experiment.wire import Channel, Kind
from pipeline.runtime import workarounds
from pipeline.runtime.machine import survey
from pipeline.runtime.nodes import detected_gpus

# Smaller bulk output travels with the outcome, which saves five exchanges with a DDict.
MAX_ENCLOSED_BYTES = 64 << 10


class _Node:
    """What the tasks on one node share."""

    def __init__(self, address: Address, index: int) -> None:
        self.board = Board(address)
        self.outbox = Outbox(self.board, index)
        self.pool = Pool(workarounds.solver_environment(os.environ))
        self.live: dict[str, Channel] = {}
        self._flags: dict[str, bytes] = {}

    def heed(self, key: str) -> None:
        """Take note of a flag that has changed. Its run may not have started yet."""
        if request := self.board.flag(key):
            self._flags[key] = request
            self.obey(key)
        else:
            self._flags.pop(key, None)

    def obey(self, key: str) -> None:
        if (keeper := self.live.get(key)) and (request := self._flags.get(key)):
            with contextlib.suppress(OSError):
                keeper.send({Kind.STOP: request})


_node: _Node


def serve_node(address: Address, index: int, limits: tuple[int | None, int | None], recipe: Recipe | None) -> None:
    """The first task on each node. It reports what the node has, and then passes on flags for as long as it lives."""
    global _node
    name_process("batch-worker")
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    _node = _Node(address, index)
    _node.board.hand_over(pickle.dumps((index, survey(*limits, detected_gpus()))))
    if recipe:
        with contextlib.suppress(EOFError, OSError), _node.pool.keeper(recipe):
            pass  # The solver is imported while the planner thinks.
    while True:
        _node.heed(_node.board.next_flagged(index))


def post_progress(interval_s: float) -> None:
    """The second task on each node."""
    _node.outbox.keep_posting(interval_s)


def run_experiment(key: str, recipe: Recipe, order: bytes, staged_path: Path) -> None:
    """Run one experiment. Its last message has an OUTCOME or a LOST, and is sent once its slot is free."""
    try:
        with _node.pool.keeper(recipe) as keeper:
            keeper.send({Kind.ORDER: order})
            _node.live[key] = keeper
            _node.obey(key)
            while Kind.OUTCOME not in (message := keeper.receive()):
                _node.outbox.progress(key, message)
        if len(message.get(Kind.OUTPUT, b"")) > MAX_ENCLOSED_BYTES:
            if _node.board.put_output(key, output := message.pop(Kind.OUTPUT)):
                message[Kind.STORED] = b"%d" % len(output)
            else:
                _write_instead(staged_path, output)
    except (EOFError, OSError) as error:
        message = {Kind.LOST: (str(error) or "the process that watched it ended").encode()}
    _node.live.pop(key, None)
    _node.outbox.at_once(key, message)


def sweep_node(key: str, mark: str) -> None:
    """Kill what is left here of a run that a launcher started, and say when that is done."""
    if not kill_marked(mark):
        raise RuntimeError(f"a process of {key} survives SIGKILL")
    remove_dead_mpi_segments()
    _node.outbox.at_once(key, {Kind.SWEPT: b""})


def _write_instead(path: Path, output: bytes) -> None:
    from pipeline.records.files import write_atomically  # Rarely needed, and it brings pydantic.

    write_atomically(path, output)

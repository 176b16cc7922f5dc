"""Everything that reaches into Dragon 0.15's internals, each with its reason. `tests/test_workarounds.py` tests them.

Importing this module imports Dragon and patches it, in this process and in every Python process that Dragon starts
from it. Nothing is installed or put in the environment, so the user's solver meets none of it.
"""

import os
import sys
import threading
import time
import traceback
import types
from collections.abc import Mapping
from queue import Empty
from typing import Any

_BOOT = f"from {__name__} import process_main; process_main()"
_LONGEST_DOZE_S = 0.005
_GPU_DEVICES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dri", "/dev/dxg")


class _NoTelemetry:
    """Dragon starts a dozen processes, and each would import Flask and requests for telemetry that is off."""

    level = 0

    def __init__(self, *arguments: Any, **options: Any) -> None: ...

    add_data = shutdown = __init__


_telemetry = sys.modules["dragon.telemetry.telemetry"] = types.ModuleType("dragon.telemetry.telemetry")
vars(_telemetry).update(Telemetry=_NoTelemetry, DRAGON_INFRASTRUCTURE_TELEMETRY_STARTUP_TIMEOUT=10)

import dragon  # noqa: E402
from dragon.native import process, process_group, queue  # noqa: E402
from dragon.workflows.batch import batch  # noqa: E402


def _quiet_exception_monitor(self: Any) -> None:
    """`Queue.poll` spins while it waits, so the original costs a core for each DDict and each Batch."""
    while not self._exq_shutdown.wait(0.25):
        if self._exq.poll(timeout=0):
            with self._exq_lock:
                error = self._exq.get()
                self._exq.put(error)
            if isinstance(error, Exception):
                self._ex_raised = True
                return


def _dozing_get(self: Any, block: bool = True, timeout: float | None = None, **options: Any) -> Any:
    """Each of Dragon's waits spins for some 15 ms before it sleeps, on cores that belong to the solvers."""
    if block and self._buffered:
        start = time.monotonic()
        while not self.poll(timeout=0):
            waited = time.monotonic() - start
            if timeout is not None and waited >= timeout:
                raise Empty
            time.sleep(min(0.0002 + waited / 4, _LONGEST_DOZE_S))
    return _stock_get(self, block, timeout, **options)


def _boot_through_this_module(self: Any, *arguments: Any) -> tuple[str, list[str], bytes]:
    executable, _, payload = _stock_parameters(self, *arguments)
    return executable, ["-Pc", _BOOT], payload


_stock_get = queue.Queue.get
queue.Queue.get = _dozing_get
_stock_parameters = process.ProcessTemplate._get_python_process_parameters
process.ProcessTemplate._get_python_process_parameters = _boot_through_this_module
process_group.ProcessGroup._exq_monitor = _quiet_exception_monitor


def restore_affinity() -> None:
    """Dragon spreads each process over all of the host's cores. Its parent still has those that the job was given."""
    os.sched_setaffinity(0, os.sched_getaffinity(os.getppid()))


def process_main() -> None:
    restore_affinity()
    process._dragon_native_python_process_main()


def launcher_main() -> None:
    """The `dragon` command, without patching `multiprocessing`, which none of our processes uses."""
    from dragon.infrastructure import node_desc
    from dragon.launcher import launch_selector

    if not any(map(os.path.exists, _GPU_DEVICES)):
        node_desc.find_accelerators = lambda: None  # It starts six Python processes, one after another.
    dragon._patch_multiprocessing = lambda: None
    launch_selector.main()


def solver_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """A Dragon process's environment, without what would make a solver take itself for one."""
    return {name: value for name, value in environment.items() if not name.startswith(("DRAGON_", "_DRAGON", "DYLD_"))}


class _ThreadedManager(batch.Manager):  # type: ignore[misc]
    """Runs each task in a thread of the node's manager.

    Batch's own pool has one worker process for every two CPUs, frees their cores only when all tasks that were
    dispatched together have ended, and hangs for good when a worker dies. Our tasks only relay for a child process
    and answer through the board, so they need neither a process nor a stored result. The ledger limits their number.
    """

    def _subnode_has_capacity_for_task(self, task_core: Any) -> bool:
        return True

    def _get_queue_for_task(self, task_core: Any) -> None:
        """Batch's cancellation is not used, so a task needs no queue for it."""

    def _launch_tasks(self) -> None:
        self._drain_subnode_ready_tasks()
        for task_core, _ in self._pool_launch_args_list:
            threading.Thread(target=self._work, args=(task_core,), daemon=True).start()
        # Kept for dependencies and fences, which we do not use; they would grow with every task.
        self._completed_tuids.clear()
        self._alloc_phase_tuids.clear()

    def _work(self, task_core: Any) -> None:
        try:
            task_core._load_func()(*task_core.args)
        except BaseException:
            # Batch would swallow this and leave the supervisor waiting. A dead process is noticed.
            traceback.print_exc()
            os._exit(1)
        self._add_to_async_queue([batch.TaskComplete(task_core.tuid, task_core.compiled_tuid, False)])


class _PinningCompiler(batch.ClientCompiler):  # type: ignore[misc]
    """Sends each task to the node whose number is its name. Batch picks a node at random."""

    def hefty_partition(self, tasks_to_compile: list[Any], subnode_offset: int = 0) -> list[set[Any]]:
        self.tuid_to_manager_q.clear()
        self._nodes = sorted({int(task.core.name) for task in tasks_to_compile})
        return [{task.core for task in tasks_to_compile if int(task.core.name) == node} for node in self._nodes]

    def _subnode_manager_idx_for_partition(self, part_idx: int, subnode_offset: int, num_subnode_managers: int) -> int:
        return self._nodes[part_idx]


batch.Manager = _ThreadedManager
batch.ClientCompiler = _PinningCompiler


class PinnedBatch(batch.Batch):  # type: ignore[misc]
    """A Batch whose tasks start at once on a chosen node, and are forgotten when they end."""

    def __init__(self, store_bytes: int) -> None:
        super().__init__(disable_telem=True, results_ddict_mem=store_bytes, results_ddict_managers_per_pool=1)
        self._unregister_atexit()  # The runtime's own teardown ends it seconds sooner than Batch would.

    def start_on(self, node: int, function: Any, *arguments: Any) -> None:
        self.options(name=str(node)).function(function, *arguments)

    def _register_task_for_log_metadata(self, task: Any) -> None:
        """The stock handle keeps every task, with its arguments, until it detaches."""

    def _enqueue_completion(self, tuid: str) -> None:
        """The stock handle keeps every id until someone polls for it."""

"""Everything that reaches into Dragon 0.15's internals, each with its reason. `tests/test_workarounds.py` tests them.

Importing this module imports Dragon and patches it, in this process and in every Python process that Dragon starts
from it. Nothing is installed or put in the environment, so the user's solver meets none of it.
"""

import contextlib
import os
import re
import subprocess
import sys
import threading
import time
import traceback
import types
from collections.abc import Callable, Mapping
from pathlib import Path
from queue import Empty
from typing import Any

from pipeline.experiment.gpus import has_gpu_device
from pipeline.experiment.tree import name_process

_LONGEST_DOZE_S = 0.005
# Dragon's own variables, and those of the job step that started it. An MPI library that found the second kind would
# try to join that step.
_NOT_FOR_SOLVERS = re.compile(
    r"_?DRAGON|DYLD_|PMIX?_(RANK|SIZE|FD|JOBID|NAMESPACE|SERVER|LOCAL|CONTROL|SHARED|DSTORE|HOSTNAME)"
    r"|PALS_(AP|RANK|LOCAL|NODEID|SPOOL|FD)|SLURM_(STEP|PROCID|LOCALID|GTIDS|SRUN_COMM|LAUNCH_NODE|CPU_BIND|TASK_PID)"
    r"|SLURM_(NTASKS|NPROCS|CPUS_PER_TASK)"
)


class _NoTelemetry:
    """Dragon starts a dozen processes, and each would import Flask and requests for telemetry that is off."""

    level = 0

    def __init__(self, *arguments: Any, **options: Any) -> None: ...

    add_data = shutdown = __init__


_telemetry = sys.modules["dragon.telemetry.telemetry"] = types.ModuleType("dragon.telemetry.telemetry")
vars(_telemetry).update(Telemetry=_NoTelemetry, DRAGON_INFRASTRUCTURE_TELEMETRY_STARTUP_TIMEOUT=10)

import dragon  # noqa: E402
from dragon import cli  # noqa: E402
from dragon.data.ddict import ddict, manager  # noqa: E402
from dragon.infrastructure import facts, node_desc  # noqa: E402
from dragon.native import process, queue  # noqa: E402
from dragon.workflows.batch import batch  # noqa: E402


def _doze_until(ready: Callable[[], object], timeout: float | None) -> bool:
    """Every wait of Dragon's spins, even IDLE_WAIT: its sleeps start at microseconds. This is late by a tenth."""
    start = time.monotonic()
    while not ready():
        waited = time.monotonic() - start
        if timeout is not None and waited >= timeout:
            return False
        time.sleep(min(0.0001 + waited / 10, _LONGEST_DOZE_S))
    return True


def _dozing_poll(self: Any, timeout: float | None = 0) -> bool:
    """The stock poll spins for as long as it waits, which costs a core for each DDict, Batch and TCP agent."""
    if self._main_channel is not None and not self._main_channel.is_local:
        return bool(_stock_poll(self, timeout))
    return _doze_until(lambda: _stock_poll(self, 0), timeout)


class _DozingConnector:
    """Where a DDict's manager or client receives. Each would spin for some 15 ms after every message."""

    def __init__(self, connector: Any, channel: Any) -> None:
        self._connector, self._channel = connector, channel

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connector, name)

    def recvh(self, **options: Any) -> Any:
        if not _doze_until(lambda: self._channel.poll(timeout=0), options.get("timeout")):
            raise TimeoutError("a DDict did not answer")
        return self._connector.recvh(**options)


def _dozing_manager(self: Any) -> None:
    name_process("ddict-manager")
    self._main_connector = _DozingConnector(self._main_connector, self._fli_main_channel)
    _stock_manager(self)


def attach_dict(address: str, timeout_s: float) -> Any:
    """A handle to a DDict that sleeps while it waits for an answer."""
    handle = ddict.DDict.attach(address, timeout=timeout_s)
    handle._return_connector = _DozingConnector(handle._return_connector, handle._return_channel)
    handle._buffered_return_connector = _DozingConnector(
        handle._buffered_return_connector, handle._buffered_return_channel
    )
    return handle


def _dozing_get(self: Any, block: bool = True, timeout: float | None = None, **options: Any) -> Any:
    """The stock get spins for some 15 ms before it sleeps, and many loops start one 20 times a second."""
    if block and self._buffered and not self.poll(timeout):
        raise Empty
    return _stock_get(self, block, timeout, **options)


def _boot_through_this_module(self: Any, *arguments: Any) -> tuple[str, list[str], bytes]:
    executable, _, payload = _stock_parameters(self, *arguments)
    return executable, ["-Pc", f"from {__name__} import process_main; process_main()"], payload


def script_command(name: str, *arguments: str) -> list[str]:
    """The command for one of Dragon's console scripts, with this module applied."""
    return [sys.executable, "-Pc", f"from {__name__} import script_main; script_main({name!r})", *arguments]


_stock_poll, _stock_get = queue.Queue.poll, queue.Queue.get
queue.Queue.poll, queue.Queue.get = _dozing_poll, _dozing_get
_stock_manager, manager.Manager.run = manager.Manager.run, _dozing_manager
_stock_parameters = process.ProcessTemplate._get_python_process_parameters
process.ProcessTemplate._get_python_process_parameters = _boot_through_this_module


def restore_affinity() -> None:
    """Dragon spreads each process over all of the host's cores. Its parent still has those that the job was given."""
    os.sched_setaffinity(0, os.sched_getaffinity(os.getppid()))


def process_main() -> None:
    restore_affinity()
    process._dragon_native_python_process_main()


def script_main(name: str) -> None:
    """Run the console script, so that the scripts which it starts come through here too."""
    dragon._patch_multiprocessing = lambda: None  # None of our processes uses multiprocessing.
    if not has_gpu_device():
        node_desc.find_accelerators = lambda: None  # It starts six Python processes, one after another.
    facts.TRANSPORT_AGENT_ALIASES["tcp"] = script_command(facts.PROCNAME_TCP_TA, "--no-tls")
    cli.console_script_args = script_command
    _end_with_services()
    if name == facts.PROCNAME_LA_BE:
        from dragon.launcher import backend

        popen = backend.CriticalPopen
        backend.CriticalPopen = lambda args, **options: popen(args=script_command(*args), **options)
    elif name == facts.PROCNAME_TCP_TA:
        from dragon.transport.tcp.client import Client

        Client.recv.__defaults__ = (0.5,)  # It starts a new wait, and so spins, this often. The default is 0.1 s.
    elif name == facts.PROCNAME_LA_FE and "-s" not in sys.argv:
        # The launcher's own pool ignores this setting, and would not fit in a small /dev/shm.
        facts.DEFAULT_SINGLE_DEF_SEG_SZ = os.environ.get("DRAGON_DEFAULT_SEG_SZ", facts.DEFAULT_SINGLE_DEF_SEG_SZ)
        _guard_backends()
        _end_with_backends()
        if not has_fabric():
            sys.argv[1:1] = ["--transport=tcp"]  # The default transport dies at start-up without one.
    sys.exit(cli.console_scripts[name].load()())


def has_fabric() -> bool:
    """Whether `dragon-config` has been told where a library for the fast network is."""
    from dragon.infrastructure.config import _load_config_from_file

    settings = _load_config_from_file(facts.CONFIG_FILE_PATH)
    folders = [folder for key in ("ofi_runtime_lib", "ucx_runtime_lib") for folder in settings.get(key, "").split(":")]
    return any(os.path.exists(f"{folder}/{name}") for folder in folders for name in ("libfabric.so", "libucp.so"))


def _guard_backends() -> None:
    """On a signal or an error Dragon runs `dragon-cleanup`, which also destroys the user's other jobs on those nodes.

    Instead, each node's backend runs under a guard that removes what that backend made, and nothing else.
    """
    from dragon.launcher.frontend import LauncherFrontEnd
    from dragon.launcher.wlm.base import BaseWLM

    def guarded(*arguments: Any, **options: Any) -> list[str]:
        out = str(Path.cwd().parents[1])  # The launcher runs in the job's folder.
        return [sys.executable, "-Pm", "pipeline.runtime.guard", out, *script_command(*stock(*arguments, **options))]

    def probe_through_this_module(self: Any, *arguments: Any, **options: Any) -> None:
        stock_init(self, *arguments, **options)
        self.NETWORK_CFG_HELPER_LAUNCH_CMD = script_command(*self.NETWORK_CFG_HELPER_LAUNCH_CMD)

    stock, stock_init = BaseWLM._get_dragon_launch_be_args, BaseWLM.__init__
    BaseWLM._get_dragon_launch_be_args, BaseWLM.__init__ = guarded, probe_through_this_module
    LauncherFrontEnd._dragon_cleanup_bumpy_exit = lambda self: self._bumpy_exit.clear()


def _end_with_backends() -> None:
    """`srun` would keep the other backends running when one dies.

    And after a fault such as full shared memory, the launcher would spend a minute on what the guards do at once.
    """
    from dragon.launcher.frontend import LauncherFrontEnd
    from dragon.launcher.wlm.slurm import SlurmWLM

    def all_or_none(*arguments: Any, **options: Any) -> list[str]:
        srun, *rest = stock(*arguments, **options)
        return [srun, "--kill-on-bad-exit=1", *rest]

    stock, SlurmWLM._get_wlm_launch_be_args = SlurmWLM._get_wlm_launch_be_args, all_or_none
    LauncherFrontEnd._takedown_abnormal_backend = lambda *_, **__: os._exit(1)


def _end_with_services() -> None:
    """Each part of Dragon waits for ever for a service that it started and that has died. End with it instead."""

    def end_after(pid: int) -> None:
        with contextlib.suppress(ChildProcessError):
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        time.sleep(2)  # An orderly end takes less.
        os._exit(1)

    def start(self: Any, *arguments: Any, **options: Any) -> None:
        stock(self, *arguments, **options)
        if re.search(
            r"script_main\('dragon-(backend|tcp|localservices|globalservices)'", " ".join(map(str, self.args))
        ):
            threading.Thread(target=end_after, args=(self.pid,), daemon=True).start()

    stock, subprocess.Popen.__init__ = subprocess.Popen.__init__, start  # type: ignore[method-assign]


def solver_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """A Dragon process's environment, without what would make a solver take itself for one."""
    return {name: value for name, value in environment.items() if not _NOT_FOR_SOLVERS.match(name)}


class _ThreadedManager(batch.Manager):  # type: ignore[misc]
    """Runs each task at once, in a thread of the node's manager.

    Batch's own pool has one worker process for every two CPUs, frees their cores only when all tasks that were
    dispatched together have ended, and hangs for good when a worker dies. Our tasks only relay for a child process
    and answer through the board, so they need neither a process nor a stored result. The ledger limits their number.
    """

    def _handle_compiled_task(self, work: Any) -> None:
        for task_core in work._ready_task_cores.values():
            threading.Thread(target=self._work, args=(task_core,), daemon=True).start()

    def _work(self, task_core: Any) -> None:
        try:
            task_core._load_func()(*task_core.args)
        except BaseException:
            # Batch would swallow this and leave the supervisor waiting. A dead process is noticed.
            traceback.print_exc()
            os._exit(1)


batch.Manager = _ThreadedManager


class PinnedBatch(batch.Batch):  # type: ignore[misc]
    """A Batch whose tasks start at once on a chosen node, and are forgotten when they end."""

    def __init__(self, store_bytes: int) -> None:
        super().__init__(disable_telem=True, results_ddict_mem=store_bytes, results_ddict_managers_per_pool=1)
        self._unregister_atexit()  # The runtime's own teardown ends it seconds sooner than Batch would.

    def start_on(self, node: int, function: Any, *arguments: Any) -> None:
        self.options(name=str(node)).function(function, *arguments)

    def _enqueue_client_request(self, task: Any) -> None:
        """Send the task to the node whose number is its name.

        The stock handle waits 5 ms for more tasks, picks a node at random, and sends them by way of a scheduler.
        """
        node = int(task.core.name)
        self.manager_qs[node + 1].put(batch.Work({task.core}, self.client_id, task.core.tuid, manager_idx=node))

    def _register_task_for_log_metadata(self, task: Any) -> None:
        """The stock handle keeps every task, with its arguments, until it detaches."""

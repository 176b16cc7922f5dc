"""The manager that Dragon starts for each group of processes. Batch has one such group, and so has each DDict."""

from typing import Any

from dragon.native import process_group
from dragon.native.process import Process

from pipeline.runtime.nodes import on
from pipeline.runtime.patching import patch


def apply() -> None:
    patch(process_group.ProcessGroup, "_start_manager", _start_beside_its_queue)


def _start_beside_its_queue(group: Any, requests: Any, errors: Any, name: str = "") -> None:
    """As shipped, it may land on another node than its queue, and then spins on it over the network."""
    manager = Process(target=process_group._run_manager, args=(requests, errors, name), policy=on(None))
    manager.start()
    group._mgr_p_uid = manager.puid
    group._update_mgr()

"""The allocation that this process is in, and how Dragon must be launched to reach all of it."""

import os
import secrets
from pathlib import Path

from pipeline.errors import InputError
from pipeline.records.job import Job, Shape

# Dragon starts one backend per node, and its srun would inherit a layout meant for the solver.
_TASK_LAYOUT = ("NTASKS", "NPROCS", "TASKS_PER_NODE", "NTASKS_PER_", "CPUS_PER_TASK", "GPUS_PER_TASK", "TRES_PER_TASK")
_FIRST_PORTS = range(10_000, 16_000)
_PORT_SPACING = 7000


def current_shape() -> Shape:
    if "SLURM_JOB_NUM_NODES" in os.environ:
        return Shape(scheduler="slurm", nodes=int(os.environ["SLURM_JOB_NUM_NODES"]))
    if "PBS_NODEFILE" in os.environ:
        return Shape(scheduler="pbs", nodes=len(_pbs_hosts()))
    return Shape()


def is_this_node(shape: Shape) -> bool:
    """Whether the job is just this node. The shell that `salloc` gives may be on a login node."""
    return shape.nodes == 1 and (shape.scheduler != "slurm" or "SLURMD_NODENAME" in os.environ)


def launch_options(job: Job, environment: dict[str, str]) -> list[str]:
    """The launcher's options for this job. `environment` is changed to suit. Raises InputError if nodes are missing."""
    shape = job.ticket.shape
    if (shape.nodes == 1 and is_this_node(current_shape())) or shape.scheduler == "local":
        return ["-s"]  # Starts sooner, and opens no ports.
    found = current_shape()
    if found.scheduler == "local":
        raise InputError(f"the job was given {shape.nodes} nodes, but its environment names none")
    shape.require_nodes(found.nodes, "its allocation")
    if shape.scheduler == "slurm":
        for name in [name for name in environment if name.startswith(("SLURM_", "SRUN_"))]:
            if name.partition("_")[2].startswith(_TASK_LAYOUT):
                del environment[name]
        environment.update(SLURM_EXPORT_ENV="ALL", SLURM_NTASKS_PER_NODE="1")
    else:
        (nodefile := job.path / "nodes").write_text("".join(f"{host}\n" for host in _pbs_hosts()))
        environment["PBS_NODEFILE"] = str(nodefile)  # Dragon counts its lines, and `mpiprocs` repeats them.
    # Another job may share these machines. Dragon searches upwards from two of the ports, so they lie apart.
    port = secrets.choice(_FIRST_PORTS)
    environment["DRAGON_TRANSPORT_TCP_PORT"] = str(port)
    ports = [f"--port={port}", f"--overlay-port={port + _PORT_SPACING}", f"--frontend-port={port + 2 * _PORT_SPACING}"]
    manager = "slurm" if shape.scheduler == "slurm" else "pbs+pals"
    return [f"--wlm={manager}", "-N", str(shape.nodes), *ports, *shape.dragon_options]


def _pbs_hosts() -> list[str]:
    return list(dict.fromkeys(Path(os.environ["PBS_NODEFILE"]).read_text().split()))

"""Any PBS Pro or OpenPBS cluster. Copy this file and change what is marked EDIT.

Jobs of more than one node need the PALS `mpiexec`; docs/clusters.md says what to do with another.
"""

from parsl.providers import PBSProProvider

from pipeline import Site

site = Site(
    name="pbs",
    scheduler="pbs",
    queue=None,  # EDIT, or give --queue.
    cores_per_node=None,  # EDIT: physical cores. None asks for one CPU, and takes every CPU that the job may use.
    poll_s=15,
    provider=lambda site: PBSProProvider(
        queue=site.queue,
        account=site.account,
        nodes_per_block=site.nodes,
        walltime=site.walltime,
        cpus_per_node=site.cores_per_node or 1,
        scheduler_options="#PBS -l place=scatter:excl",  # EDIT: further #PBS lines.
        worker_init="",  # EDIT: all that your solver needs. PBS passes none of your environment to a job.
    ),
)

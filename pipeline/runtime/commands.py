"""How Dragon's processes are started so that they get our patches, and what of their environment a solver may see."""

import re
import sys
from collections.abc import Mapping

_ENTRY = "pipeline.runtime.patches.entry"
PROCESS_ARGUMENTS = ["-Pc", f"from {_ENTRY} import process_main; process_main()"]

# Dragon's own variables, and those of the job step that started it. An MPI library that found the second kind would
# try to join that step.
_NOT_FOR_SOLVERS = re.compile(
    r"_?DRAGON|DYLD_|PMIX?_(RANK|SIZE|FD|JOBID|NAMESPACE|SERVER|LOCAL|CONTROL|SHARED|DSTORE|HOSTNAME)"
    r"|PALS_(AP|RANK|LOCAL|NODEID|SPOOL|FD)|SLURM_(STEP|PROCID|LOCALID|GTIDS|SRUN_COMM|LAUNCH_NODE|CPU_BIND|TASK_PID)"
    r"|SLURM_(NTASKS|NPROCS|CPUS_PER_TASK)"
)


def script_command(name: str, *arguments: str) -> list[str]:
    """The command for one of Dragon's console scripts, such as `dragon` itself."""
    return [sys.executable, "-Pc", f"from {_ENTRY} import script_main; script_main({name!r})", *arguments]


def solver_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """A Dragon process's environment, without what would make a solver take itself for one."""
    return {name: value for name, value in environment.items() if not _NOT_FOR_SOLVERS.match(name)}

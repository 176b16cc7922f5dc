"""libEnsemble watching the same program through its own executor, polling every 0.1 s. Prints each latency in ms."""

import re
import time
from pathlib import Path

from libensemble.executors import Executor

executor = Executor()
executor.register_app(full_path=str(Path(__file__).with_name("diverge.sh")), app_name="solver")
for run in range(24):
    task = executor.submit(app_name="solver", app_args=str(run * 41), stdout=f"{run}.out")
    while not (task.stdout_exists() and (bad := re.search(r"at (\S+) size 1e9", task.read_stdout()))):
        time.sleep(0.1)
        task.poll()
    task.kill()
    print(1000 * (time.time() - float(bad[1])))

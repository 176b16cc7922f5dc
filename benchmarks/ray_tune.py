"""Ray Tune on `workloads.instant`, with its fastest settings. Prints when each trial ended.

python -m benchmarks.ray_tune TRIALS REPORTS SLOTS FOLDER
"""

import os
import sys
import time
from typing import Any

from benchmarks.workloads import instant

os.environ.update(RAY_USAGE_STATS_ENABLED="0", TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1")

import ray
from ray import tune


def trial(config: dict[str, Any]) -> None:
    instant(config, lambda step, **metrics: tune.report({"step": step, **metrics}))


class Clock(tune.Callback):
    def on_trial_complete(self, **_: Any) -> None:
        print("ended", time.time())


if __name__ == "__main__":
    trials, reports, slots = map(int, sys.argv[1:4])
    ray.init(num_cpus=slots, num_gpus=0, include_dashboard=False, _node_ip_address="127.0.0.1")
    tune.Tuner(
        trial,
        param_space={"x": tune.uniform(0, 1), "reports": reports},
        # Without reuse, each trial starts a new Python process, as ours does, and takes seconds.
        tune_config=tune.TuneConfig(num_samples=trials, reuse_actors=True),
        run_config=tune.RunConfig(storage_path=sys.argv[4], stop={"size": 100}, verbose=0, callbacks=[Clock()]),
    ).fit()

"""Ray Tune on `workloads.instant`, without its loggers. Prints when each trial ended.

python -m benchmarks.ray_tune FOLDER TRIALS REPORTS SLOTS REUSE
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
    trials, reports, slots, reuse = map(int, sys.argv[2:])
    ray.init(num_cpus=slots, num_gpus=0, include_dashboard=False, _node_ip_address="127.0.0.1")
    tune.Tuner(
        trial,
        param_space={"x": tune.uniform(0, 1), "reports": reports, "kilobytes": 0},
        # Without reuse, which is the default, each trial has a fresh process, as each of ours has.
        tune_config=tune.TuneConfig(num_samples=trials, reuse_actors=bool(reuse)),
        run_config=tune.RunConfig(storage_path=sys.argv[1], stop={"size": 100}, verbose=0, callbacks=[Clock()]),
    ).fit()

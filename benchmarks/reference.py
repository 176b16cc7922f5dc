"""The reference campaign, whole process, beside Dragon's published example.

python -m benchmarks.reference PATH/TO/06_self_driving_lab.py
"""

import argparse
import os
import statistics
import sysconfig
from pathlib import Path

from benchmarks.common import REFERENCE, sweep, timed
from pipeline.runtime.machine import usable_cores

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("example", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    example = timed(["dragon", "-s", options.example.resolve()], env={**os.environ, "PATH": path})
    print(f"published example: {example:.1f} s")
    for label, settings in {
        "reference campaign": [],
        "reference campaign, one slot": [f"experiment.cores={usable_cores()}"],
        "16 reference campaigns": [f"sweep.campaign.seed={list(range(16))}"],
    }.items():
        seconds = statistics.median(sweep(REFERENCE, *settings)[0] for _ in range(options.repeats))
        print(f"{label}: {seconds:.1f} s, {example / seconds:.1f}x the example's speed")

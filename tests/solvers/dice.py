"""A score of x, give or take a half. Its array tells the run's seed."""

import os
import random


def run(params, report):
    report(1, size=1)
    return {"score": random.gauss(params["x"], 0.5), "seed": [int(os.environ["PIPELINE_SEED"])]}

"""What a slow judge costs a campaign, and how often a small model is right. Needs the `small-model` extra.

python -m benchmarks.judge
"""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.aborts import latencies
from benchmarks.common import REFERENCE, WORKLOADS, sweep, timed
from tests.model_servers import SMALL_MODEL, scripted, small_model
from tests.support import sets


def judged_by(url: str, model: str, mode: str) -> list[str]:
    return [f"llm={{backend='openai', url='{url}', model='{model}', judge='{mode}', max_tokens=32, timeout_s=300}}"]


if __name__ == "__main__":
    with scripted(lambda *_: time.sleep(5) or '{"verdict": "continue"}') as url:
        cases = {"no judge": [], "a judge that takes 5 s": judged_by(url, "slow", "act")}
        seconds = {label: [] for label in cases}
        for label in list(cases) * 3:
            seconds[label].append(sweep(REFERENCE, "campaign.rounds=6", *cases[label])[0])
        for label, settings in cases.items():
            diverge = ["experiment.function=workloads.py:diverge", "campaign.candidates=24", "experiment.cores=0.25"]
            grey = ["llm.grey_zone={metric='size', below=1}"] * bool(settings)
            aborts = latencies(sweep(WORKLOADS, *diverge, "parameters.calm_s=2.3", *settings, *grey)[1])
            print(
                f"{label}: campaign {statistics.median(seconds[label]):.2f} s, abort {statistics.median(aborts):.1f} ms"
            )

    with small_model() as url, tempfile.TemporaryDirectory() as out:
        # The runs are slow enough for the model to keep up. About half of them overshoot and recover.
        settings = [
            "experiment.function=workloads.py:overshoot_or_blow_up",
            "campaign.candidates=2",
            "campaign.rounds=10",
        ]
        timed(
            [
                sys.executable,
                "-m",
                "pipeline.campaign",
                WORKLOADS,
                "--out",
                out,
                *sets(*settings, *judged_by(url, SMALL_MODEL, "shadow")),
            ]
        )
        print(SMALL_MODEL, json.loads(Path(out, "summary.json").read_text())["campaigns"][0]["llm"]["judge"])

"""A residual that halves at each step, or shrinks by `x`. The score is the step, and comes after the residual."""

import sys
import time
from pathlib import Path


def run(params, report):
    mode, checkpoint = params.get("mode"), Path("checkpoint")
    first = int(checkpoint.read_text()) + 1 if checkpoint.exists() else 1
    for step in range(first, params.get("steps", 1000) + 1):
        report(step, res=0.0 if mode == "damaged" and first > 1 else params["x"] ** step)
        time.sleep(params.get("pause", 0))
        if mode != "mute":
            report(step, score=step)
        if step % 7 == 0:
            Path("partial").write_text(str(step))
            Path("partial").rename(checkpoint)
    if mode == "crashes":
        raise RuntimeError("after its last step")
    if mode == "hangs":
        time.sleep(60)
    return {"score": 5000, "field": [1, 2]}


def score(folder, trace):
    time.sleep(0.3)
    return {"score": trace[-1]["step"], "rows": len(trace)}


def score_from_last_file(folder, trace):
    return float((folder / "written-at-the-end").read_text())


def is_small(trace):
    return trace[-1]["res"] < 1e-3


if __name__ == "__main__":

    def show(step, res=None, score=None):
        print(f"step {step} res {res}" if score is None else f"score {score}")

    run({"x": 0.5, "mode": sys.argv[1], "pause": float(sys.argv[2])}, show)
    print("score 5000\nEnd")

"""A stand-in solver: a sine wave whose amplitude grows 15% a step when its frequency is above 1.5."""

import math
import time
from collections.abc import Callable
from typing import Any


def run(params: dict[str, float], report: Callable[..., None]) -> dict[str, Any]:
    freq = params["freq"]
    amplitude, wave = 1.0, []
    for step in range(1, 61):
        if freq > 1.5:
            amplitude *= 1.15
        wave.append(amplitude * math.sin(freq * step))
        time.sleep(0.02)
        if step % 5 == 0:
            report(step, amplitude=amplitude)
    return {"score": -abs(freq - 1.0), "wave": wave}

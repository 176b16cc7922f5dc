"""The driver's cost with many campaigns, one job each, against a PBS stand-in that keeps jobs queued.

python -m benchmarks.scale
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.common import REFERENCE, fill, timed
from pipeline.records.folder import Folder
from tests.fake_pbs import Server
from tests.support import site_with

POLL_S = 2

if __name__ == "__main__":
    for count in (100, 1000, 10_000):
        with tempfile.TemporaryDirectory() as scratch:
            home, out = Path(scratch), Path(scratch, "out")
            pbs = Server(home / "pbs").install(inert=True)
            command = [sys.executable, "-m", "pipeline.sweep", site_with(home, "pbs", poll_s=POLL_S), REFERENCE]
            command += ["--out", out, f"--set=sweep.campaign.seed={list(range(count))}"]
            driver = subprocess.Popen(command, env=os.environ | pbs.env, stdout=subprocess.DEVNULL)
            process, threads, memory = psutil.Process(driver.pid), 0, 0
            for _ in range(250):
                time.sleep(0.1)
                threads, memory = max(threads, process.num_threads()), max(memory, process.memory_info().rss)
            driver.send_signal(signal.SIGINT)
            driver.wait(300)
            # A poll starts with the one qstat call that names every job.
            polls = (pbs.home / "calls").read_text().count(f"qstat {len(pbs.jobs())}\n")
            fill(Folder(out))
            status = timed([sys.executable, "-m", "pipeline", "status", out])
            print(
                f"{count} campaigns: {threads} threads, {memory / 1e6:.0f} MB, "
                f"{pbs.calls('qstat') / polls:.1f} scheduler calls per poll, status in {status:.2f} s"
            )

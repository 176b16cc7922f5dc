"""What a report, a batch of them and an experiment cost the supervisor, and how many live runs it can carry.

python -m benchmarks.supervisor
"""

from benchmarks.common import WORKLOADS, sampled, sweep
from pipeline.report.terminal import show_table

LIVE = 200


def cpu_s(function: str, *settings: str) -> float:
    """The CPU time of the supervisor and of the DDicts' managers, for which it waits."""
    with sampled(lambda process: sum(process.cpu_times()[:2])) as samples:
        sweep(WORKLOADS, f"experiment.function=workloads.py:{function}", *settings)
    last = {key: value for sample in samples for key, value in sample.items()}
    return sum(value for (name, _), value in last.items() if name in ("supervisor", "ddict-manager"))


def cost_s(function: str, key: str, few: int, many: int, *settings: str) -> float:
    """For each unit of the setting. Start-up cancels out."""
    return (cpu_s(function, f"{key}={many}", *settings) - cpu_s(function, f"{key}={few}", *settings)) / (many - few)


if __name__ == "__main__":
    experiment = cost_s("instant", "campaign.rounds", 2, 62, "campaign.candidates=50", "parameters.reports=1") / 50
    report = cost_s("chatter", "parameters.reports", 100_000, 2_100_000, "campaign.candidates=1")
    batch = (
        cost_s("diverge", "parameters.calm_s", 5, 45, f"campaign.candidates={LIVE}", "experiment.cores=0.005") / LIVE
    )
    print(f"an experiment {1e3 * experiment:.2f} ms, a report {1e6 * report:.1f} us, a batch {1e3 * batch:.2f} ms")
    rates = (1, 10, 100)
    show_table(
        ["live runs that fill one core", *(f"{rate} reports a second" for rate in rates)],
        [
            [f"runs of {seconds} s", *(int(1 / (batch + rate * report + experiment / seconds)) for rate in rates)]
            for seconds in (1, 10, 60, 600)
        ],
    )

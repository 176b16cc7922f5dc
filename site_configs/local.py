"""This machine, with no scheduler: one job that runs all campaigns side by side."""

from parsl.providers import LocalProvider

from pipeline import Site

site = Site(
    name="local",
    scheduler="local",
    provider=lambda site: LocalProvider(),
    campaigns_per_job="all",
    max_jobs=1,
    poll_s=0.1,
)

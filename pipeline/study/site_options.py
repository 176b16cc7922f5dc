"""The settings of a site that the command line can give."""

from pipeline.study.site import Site

# By setting, what the help calls its value, and its meaning.
SITE_OPTIONS = {
    "account": ("A", "the project to charge (or set PIPELINE_ACCOUNT)"),
    "queue": ("Q", "the queue, partition or QOS"),
    "nodes": ("N", "nodes per job"),
    "cores_per_node": ("N", "the cores of each node that runs may use"),
    "gpus_per_node": ("N", "the GPUs of each node, which jobs then ask for"),
    "walltime": ("HH:MM:SS", "walltime per job"),
    "campaigns_per_job": ("N", "campaigns side by side in one job, or all"),
    "max_jobs": ("N", "jobs in the queue at once"),
    "max_continuations": ("N", "further jobs for a campaign that outlasts its first"),
}


def flag(setting: str) -> str:
    return f"--{setting.replace('_', '-')}"


def site_arguments(site: Site) -> list[str] | None:
    """What gives `sweep` this site. None if it was made in Python, or changed there as no option could."""
    if site.origin is None:
        return None
    name, as_loaded = site.origin
    changed = {key: value for key, value in site if value != as_loaded[key]}
    if None in changed.values() or changed.keys() - {*SITE_OPTIONS, "max_node_hours"}:
        return None
    return [name, *(word for key, value in changed.items() for word in (flag(key), str(value)))]

"""Sweeps that are recorded without running anything, and their pages in headless Chromium."""

import contextlib
import math
import random
import shutil
from pathlib import Path
from urllib.parse import unquote, urlsplit

from playwright.sync_api import sync_playwright

from pipeline.driver.freeze import freeze
from pipeline.records.campaign import Sources
from pipeline.records.experiment import Candidate, Status
from pipeline.records.folder import Folder
from pipeline.records.job import Job, Shape, Span, Ticket
from pipeline.records.journal import Entry, Writer
from pipeline.records.trace import TraceBuilder
from pipeline.report.gather import gather
from pipeline.rules import Watch
from pipeline.study.load import load_study
from tests.support import ended, require

STUDY = """
[experiment]
function = "heat.py:run"
goal = "minimize"

[parameters]
dt = { low = 0.002, high = 0.2, log = true }
nu = { low = 0.5, high = 2.0 }
scheme = "explicit"

[campaign]
planner = "random"
candidates = 10
rounds = 4
confirm = 0

[abort]
metric = "residual"
threshold = 1000
"""
EDGE = 0.04  # The solver is stable where dt * nu is less.
STEPS = 60
START = 1_800_000_000
SLOTS = 4


def heat(params, watch, trace):
    """A run's fields. Its residual grows beyond the edge, and its score is best just short of that."""
    load = params["dt"] * params["nu"] / EDGE / (3 if params["scheme"] == "implicit" else 1)
    for step in range(1, STEPS + 1):
        metrics = {"residual": 0.9**step if load < 1 else (load**4 + 0.2) ** step, "energy": math.cos(step * load)}
        trace.add(step, metrics)
        if verdict := watch.judge(step, metrics):
            return {"verdict": verdict, "reason": verdict.in_words}
    score = 1 / load + params["nu"] / 10 if load < 1 else metrics["residual"]
    return {"score": score, "outputs": {"drag": score, "lift": 1 / load - (params["nu"] - 1) ** 2}}


def crash(*_):
    return {"status": Status.FAILED, "reason": "it crashed\nthe end of its log"}


def heat_sweep(out, *settings, plan=lambda campaign: (heat, 4)):
    """Record and gather it. `plan(campaign)` gives the solver and the number of rounds that have run."""
    out.mkdir(exist_ok=True)
    (out / "heat.toml").write_text(STUDY)
    (out / "heat.py").write_text("def run(params, report): ...")
    study = load_study(out / "heat.toml", list(settings))
    folder = Folder(out / "heat")
    free_at = [START] * SLOTS
    for campaign in freeze(folder, study, [Sources()] * len(study.points), 1):
        _record(campaign, *plan(campaign), free_at)
    job = Job(
        folder.path / "jobs" / "j00001-0", Ticket(campaigns=list(folder.campaigns), shape=Shape(cores_per_node=SLOTS))
    )
    job.path.mkdir(parents=True)
    job.close()
    job.save_span(Span(started=START, seconds=max(free_at) - START + STEPS, is_over=True))
    gather(folder)
    return folder


def _record(campaign, solver, rounds, free_at):
    """A step takes a second, in the slot that is free first. Every other run prints something."""
    spec = campaign.spec
    draw = random.Random(spec.campaign.seed).random
    entries, traces = [], []
    for number in range(rounds):
        points = [spec.completed({name: each.from_unit(draw()) for name, each in spec.free.items()}) for _ in range(10)]
        planned = [Candidate(round=number, index=i, params=each, proposer="test") for i, each in enumerate(points)]
        entries.append(Entry(planned=planned))
        for candidate in planned:
            trace = TraceBuilder()
            fields = solver(candidate.params, Watch(spec.abort), trace)
            steps, slot = trace.counter.total, free_at.index(min(free_at))
            fields |= {"steps": steps, "seconds": steps, "core_seconds": steps, "started": free_at[slot]}
            fields |= {"reports": trace.reports, "metrics": trace.latest(), "initial": {"residual": 1.0}}
            free_at[slot] += steps
            entries.append(Entry(ended=ended(candidate, **fields)))
            traces.append(trace.build(candidate.id))
            if candidate.index % 2:
                campaign.run_path(candidate.id).mkdir(parents=True)
                (campaign.run_path(candidate.id) / "output.log").write_text(f"this is {candidate.id}\n")
    if entries:
        Writer(campaign.traces_path).append(*traces)
        Writer(campaign.journal_path).append(*entries)


@contextlib.contextmanager
def chromium():
    require("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


def wait_until_drawn(page):
    page.wait_for_selector("body[data-ready]", timeout=60_000)


@contextlib.contextmanager
def opened(browser, out):
    """The page, which must draw everything without an error and without the network."""
    with browser.new_page(permissions=["clipboard-read", "clipboard-write"]) as page:
        problems = []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("request", lambda request: request.url.startswith("http") and problems.append(request.url))
        page.goto((out / "report.html").as_uri())
        wait_until_drawn(page)
        yield page
        assert not problems


def visit(page, address):
    """Go to an address within the page, and wait until the page has followed."""
    page.evaluate(
        """address => new Promise(resolve => {
            if (location.hash === address) return resolve();
            addEventListener("hashchange", () => resolve(), { once: true });
            location.hash = address;
        })""",
        address,
    )


def series(page, plot):
    """What a plot draws, by the name of each series."""
    return {each.get("name"): each for each in page.evaluate("id => document.getElementById(id).data", plot)}


def plots(page):
    return page.eval_on_selector_all("figure:not([hidden]) .plot", "areas => areas.map(area => area.id)")


def follow_links(page):
    """Check that each link that is now in the page leads somewhere. Returns those to files."""
    links = set(page.eval_on_selector_all("a", "links => links.map(link => link.href)"))
    here = page.url.partition("#")[0]
    assert all(link.startswith("file:") for link in links)
    files = {Path(unquote(urlsplit(link).path)) for link in links if not link.startswith(here)}
    assert all(file.is_file() for file in files)
    dead = page.evaluate(
        """async addresses => {
            const { campaigns } = await unpack();
            return addresses.filter(address => {
                const fields = new URLSearchParams(address);
                const campaign = campaigns.find(each => each.id === fields.get("campaign"));
                const isRun = campaign && (!fields.has("run") || campaign.runs.id.includes(fields.get("run")));
                return !isRun && !document.getElementById(address);
            });
        }""",
        [link.partition("#")[2] for link in links if link.startswith(here)],
    )
    assert not dead
    return files

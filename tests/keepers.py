"""Running single experiments through a real keeper, as a Batch task does."""

import contextlib
import marshal
import os
import pickle
from dataclasses import dataclass, field

from pipeline.campaign.ledger import Slot
from pipeline.campaign.lifecycle import Attempt, Owner, Purpose
from pipeline.campaign.orders import order_for
from pipeline.driver.freeze import freeze
from pipeline.driver.preflight import inspect
from pipeline.experiment.messages import Arrays, Exited, Reports, Start
from pipeline.experiment.outcome import final_outcome
from pipeline.experiment.pool import Pool
from pipeline.records.campaign import Sources
from pipeline.records.experiment import Candidate
from pipeline.records.folder import Folder
from pipeline.rules import Lessons
from pipeline.runtime.machine import Machine
from pipeline.study.load import Study, SweepPoint
from pipeline.study.solver import MPIRUN


@dataclass
class Ran:
    folder: object
    exit: object = None
    outcome: object = None
    reports: list = field(default_factory=list)
    output: bytes = b""


@contextlib.contextmanager
def keepers():
    with contextlib.closing(Pool(os.environ)) as pool:

        def execute(
            spec,
            base,
            out,
            params,
            on_report=lambda keeper: None,
            sources=None,
            best=None,
            stop=None,
            gpus=(),
            lessons=None,
            purpose=Purpose.EXPERIMENT,
            **candidate_fields,
        ):
            """`best` is the campaign's best score, and `stop` the supervisor's reason if `on_report` stops the run."""
            study = Study("study", base, [SweepPoint({}, spec)])
            sources = inspect(study) if spec.experiment.command and not sources else [sources or Sources()]
            (campaign,) = freeze(Folder(out / "out"), study, sources, 1)
            candidate = Candidate(**{"round": 0, "index": 0, "params": params, "proposer": "test"} | candidate_fields)
            attempt = Attempt(
                Owner(campaign, None, None, lambda _: best, None), candidate, lessons or Lessons(), purpose
            )
            slot = Slot({0: spec.experiment.ranks or 1}, 1000, gpus)
            recipe, order = order_for("key", attempt, slot, [Machine("localhost", 2)], MPIRUN)
            ran = Ran(order.folder)
            with pool.keeper(recipe) as keeper:
                keeper.send(Start(pickle.dumps(order)))
                while not ran.exit:
                    assert keeper.poll(60)
                    match keeper.recv():
                        case Reports(batch):
                            ran.reports += marshal.loads(batch)
                            on_report(keeper)
                        case Arrays(npz):
                            ran.output = npz
                        case Exited(batch, exit, _):
                            ran.reports += marshal.loads(batch)
                            ran.exit = pickle.loads(exit)
            ran.outcome = final_outcome(ran.exit, stop=stop)
            return ran

        yield execute

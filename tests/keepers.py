"""Running single experiments through a real keeper, as a Batch task does."""

import contextlib
import marshal
import os
import pickle
from dataclasses import dataclass, field

from pipeline.campaign.ledger import Slot
from pipeline.campaign.orders import order_for
from pipeline.driver.freeze import freeze
from pipeline.driver.preflight import inspect
from pipeline.experiment.pool import Pool
from pipeline.experiment.wire import Kind
from pipeline.records.campaign import Sources
from pipeline.records.experiment import Candidate
from pipeline.records.folder import Folder
from pipeline.runtime.machine import Machine
from pipeline.study.load import Study, SweepPoint
from pipeline.study.solver import MPIRUN


@dataclass
class Ran:
    folder: object
    outcome: object = None
    reports: list = field(default_factory=list)
    output: bytes = b""


@contextlib.contextmanager
def keepers():
    with contextlib.closing(Pool(os.environ)) as pool:

        def execute(spec, base, out, params, on_report=lambda keeper: None, sources=None):
            study = Study("study", base, [SweepPoint({}, spec)])
            sources = inspect(study) if spec.experiment.command else [sources or Sources()]
            (campaign,) = freeze(Folder(out / "out"), study, sources, 1)
            candidate = Candidate(round=0, index=0, params=params, proposer="test")
            slot = Slot({0: spec.experiment.ranks or 1}, 1000, ())
            recipe, order = order_for("key", campaign, candidate, {}, slot, [Machine("localhost", 2)], MPIRUN)
            ran = Ran(order.folder)
            with pool.keeper(recipe) as keeper:
                keeper.connection.settimeout(60)
                keeper.send({Kind.ORDER: pickle.dumps(order)})
                while Kind.OUTCOME not in (message := keeper.receive()):
                    if Kind.REPORTS in message:
                        ran.reports += marshal.loads(message[Kind.REPORTS])
                        on_report(keeper)
            ran.reports += marshal.loads(message[Kind.REPORTS]) if Kind.REPORTS in message else []
            ran.output, ran.outcome = message.get(Kind.OUTPUT, b""), pickle.loads(message[Kind.OUTCOME])
            return ran

        yield execute

"""Running single experiments through a real keeper, as a Batch task does."""

import contextlib
import marshal
import os
import pickle
from dataclasses import dataclass, field

from pipeline.campaign.ledger import Slot
from pipeline.campaign.machine import Machine
from pipeline.campaign.orders import order_for
from pipeline.experiment.pool import Pool
from pipeline.experiment.preflight import inspect
from pipeline.experiment.wire import Kind
from pipeline.records.campaign import Sources
from pipeline.records.experiment import Candidate
from pipeline.records.folder import Folder
from pipeline.records.freeze import freeze
from pipeline.study.load import Grid, Point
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

        def execute(study, base, out, params, on_report=lambda keeper: None, sources=None):
            grid = Grid("study", base, [Point({}, study)])
            sources = inspect(grid) if study.experiment.command else [sources or Sources()]
            (campaign,) = freeze(Folder(out / "out"), grid, sources, 1)
            candidate = Candidate(round=0, index=0, params=params, proposer="test")
            slot = Slot({0: study.experiment.ranks or 1}, 1000, ())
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

"""Running single experiments through a real keeper, as a Batch task does."""

import contextlib
import marshal
import os
import pickle
from dataclasses import dataclass, field

from pipeline.campaign.dispatcher import recipe
from pipeline.experiment.order import Order
from pipeline.experiment.pool import Pool
from pipeline.experiment.wire import Kind
from pipeline.records.campaign import Campaign, Frozen


@dataclass
class Ran:
    outcome: object = None
    reports: list = field(default_factory=list)
    output: bytes = b""


@contextlib.contextmanager
def keepers():
    with contextlib.closing(Pool(os.environ)) as pool:

        def execute(study, base, out, params, on_report=lambda keeper: None):
            campaign = Campaign(Frozen(id="c", settings={}, study=study, base=base, sources={}), out)
            ran = Ran()
            with pool.keeper(recipe(campaign)) as keeper:
                keeper.connection.settimeout(60)
                order = Order("key", study, base, params, out / "run", out / "staged.npz")
                keeper.send(Kind.ORDER, pickle.dumps(order))
                while ran.outcome is None:
                    kind, payload = keeper.receive()
                    if kind is Kind.REPORTS:
                        ran.reports += marshal.loads(payload)
                        on_report(keeper)
                    elif kind is Kind.OUTPUT:
                        ran.output = payload
                    else:
                        ran.outcome = pickle.loads(payload)
            return ran

        yield execute

"""The keeper: a process that runs experiments one after another, each in a child whose whole tree it can end."""

import contextlib
import os
import pickle
import signal
from collections.abc import Mapping

from pipeline.errors import InputError, is_full_disk
from pipeline.experiment import tree
from pipeline.experiment.observer import RuleError
from pipeline.experiment.order import Order, Outcome
from pipeline.experiment.run import Run
from pipeline.experiment.wire import Channel, Kind, Message
from pipeline.records.experiment import Status
from pipeline.records.files import verify


def serve(channel: Channel, sources: Mapping[str, str], preloaded: bool) -> None:
    """Run orders until the other end goes away or a signal ends us. No run starts from an edited source."""
    tree.name_process("keeper")
    tree.adopt_orphans()
    wakeup, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        channel.send({Kind.READY: b""})
        while True:
            if order := channel.receive().get(Kind.ORDER):
                channel.send(_attempt(pickle.loads(order), channel, wakeup, sources, preloaded))
    except (EOFError, ConnectionError, KeyboardInterrupt):
        pass
    finally:
        tree.kill_descendants()


def _attempt(order: Order, channel: Channel, wakeup: int, sources: Mapping[str, str], preloaded: bool) -> Message:
    try:
        if not (preloaded and order.spec.experiment.function):
            verify(sources, order.base)
        with contextlib.ExitStack() as resources:
            return Run(order, channel, wakeup, resources).execute()
    except (OSError, RuleError, InputError) as error:
        tree.kill_descendants()
        return {Kind.OUTCOME: pickle.dumps(Outcome(Status.INTERRUPTED, str(error), full_disk=is_full_disk(error)))}

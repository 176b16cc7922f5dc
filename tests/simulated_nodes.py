"""The real agents and dispatcher, over nodes that exist only in memory. A seed decides the order of all events.

The simulated solver reports five steps. Above x = 0.7 it breaks the threshold at the third, below x = 0.1 it crashes
after the last, and otherwise it scores x and returns an array.
"""

import io
import marshal
import pickle
import random
from collections import Counter, deque
from dataclasses import dataclass

import numpy as np

from pipeline.campaign import planner, rounds, supervisor
from pipeline.campaign.analyzer import Analyzer
from pipeline.campaign.board import OutputStore
from pipeline.campaign.rounds import Outage, Stopping
from pipeline.driver.freeze import freeze
from pipeline.experiment.messages import Cleared, Exited, Lost, Reports
from pipeline.experiment.outcome import Exit, Outcome
from pipeline.records.campaign import Sources
from pipeline.records.experiment import Status
from pipeline.records.files import write_atomically
from pipeline.records.folder import Folder
from pipeline.records.job import Shape
from pipeline.rules import Watch
from pipeline.runtime.machine import Machine
from pipeline.study.load import load_study
from tests.support import MOODY

STEPS, BAD_STEP = 5, 3


def campaign_in(out, *settings):
    (campaign,) = freeze(Folder(out), load_study(MOODY, ["experiment.cores=1", *settings]), [Sources()], 1)
    return campaign


def expected_status(x):
    return Status.ABORTED if x > 0.7 else Status.FAILED if x < 0.1 else Status.DONE


def npz_of(x):
    np.savez(file := io.BytesIO(), field=np.array([x, 2 * x]))
    return file.getvalue()


class FakeDDict(dict):
    def fetch_add(self, key, change):
        before = self.get(key, 0)
        self[key] = before + change
        return before

    def outputs(self):
        return [key for key in self if key.startswith("output:")]


@dataclass
class Process:
    order: object
    node: int
    watch: object
    step: int = 0


class Nodes:
    """Stands in for `Workers`, its board, and the keepers. It fails the test on any misuse of a flag or a slot."""

    def __init__(self, seed=0, cores=(2, 2), lose=0.0, noise=0.0):
        self.rng, self.lose, self.noise = random.Random(seed), lose, noise
        self.machines = [Machine(f"n{index}", count) for index, count in enumerate(cores)]
        self.board, self.ddict, self.store_address = self, FakeDDict(), ""
        self.store = OutputStore(self.ddict)
        self.running, self.clearing, self.flags, self.started = {}, [], {}, []
        self.losses, self.is_down = Counter(), False

    def start_run(self, node, recipe, order):
        assert order.key not in self.started
        self.started.append(order.key)
        keeper_applies_rules = self.rng.random() < 0.5
        self.running[order.key] = Process(order, node, Watch(order.spec.abort) if keeper_applies_rules else None)
        if not order.launcher:
            assert sum(process.node == node for process in self.running.values()) <= self.machines[node].cores

    def clear_node(self, node, key, mark):
        assert key not in self.running and mark
        self.clearing.append(key)

    def raise_flag(self, node, key):
        assert key not in self.flags and self.running[key].node == node
        self.flags[key] = node

    def clear_flag(self, node, key):
        assert self.flags.pop(key) == node

    @property
    def busy(self):
        return bool(self.running or self.clearing)

    def next_message(self):
        assert self.busy, "the supervisor would wait for ever"
        key = self.rng.choice([*self.running, *self.clearing])
        if key in self.clearing:
            self.clearing.remove(key)
            return key, Cleared()
        message = self.advance(key, self.running[key])
        if not isinstance(message, Reports):
            del self.running[key]
        return key, message

    def advance(self, key, process):
        order, x, reports = process.order, process.order.params["x"], []

        def exited(held_bytes=0, **account):
            return Exited(marshal.dumps(reports), pickle.dumps(Exit(seconds=1, **account)), held_bytes)

        if self.is_down:
            return exited(result=Outcome(Status.FAILED, "no licence"))
        if self.rng.random() < self.lose and self.losses[x] < rounds.MAX_INTERRUPTIONS - 1:
            self.losses[x] += 1
            return Lost("its keeper died")
        if key in self.flags and self.rng.random() < 0.5:  # Otherwise the flag is still on its way.
            return exited()
        for _ in range(min(self.rng.randint(1, 3), STEPS - process.step)):
            process.step += 1
            reports.append((process.step, {"size": 1e9 if x > 0.7 and process.step >= BAD_STEP else 0.0}))
            if process.watch and (verdict := process.watch.judge(*reports[-1])):
                return exited(verdict=verdict)
        if reports:
            return Reports(marshal.dumps(reports))
        if x < 0.1:
            return exited(result=Outcome(Status.FAILED, "too cold"))
        done = Outcome(Status.DONE, score=random.Random(order.seed).gauss(x, self.noise), has_output=True)
        if not order.could_lead_with(done.score):
            return exited(result=done)
        if self.rng.random() < 0.7 and self.store.put(key, npz_of(x)):
            return exited(len(npz_of(x)), result=done, output_stored=True)
        write_atomically(order.output_path, npz_of(x))
        return exited(result=done, output_stored=True)


class SimulatedJob:
    """One campaign's loop in one thread: while the supervisor waits for a run, the nodes' events happen."""

    def __init__(self, monkeypatch, campaign, nodes, before_event=lambda job: None):
        self.campaign, self.nodes, self.events, job = campaign, nodes, 0, self

        class Inbox(deque):
            put = deque.append

            def empty(self):
                return not self

            def get(self):
                while not self or (nodes.busy and nodes.rng.random() < 0.3):  # Several runs may end together.
                    job.events += 1
                    before_event(job)
                    job.dispatcher.handle(*nodes.next_message())
                return self.popleft()

        monkeypatch.setattr(rounds, "SimpleQueue", Inbox)
        monkeypatch.setattr(supervisor, "start_vital_thread", lambda duty: None)
        for agent in (planner, supervisor):
            monkeypatch.setattr(agent, "name_process", lambda name: None)
        folder, self.histories = Folder(campaign.path.parents[1]), {}
        self.planner = planner.Planner(folder, self.histories, None)
        self.analyzer = Analyzer(folder, self.histories, lambda address: nodes.store)
        self.supervisor = supervisor.Supervisor(folder, folder.new_job([campaign], Shape()), None, lambda *_: nodes)
        (self.state,) = self.supervisor.open()
        self.dispatcher = self.supervisor._dispatcher

    def run(self):
        """Returns what stopped the campaign early, if anything did."""
        try:
            while not self.state.get("over"):
                for agent in (self.planner.plan, self.supervisor.supervise, self.analyzer.analyze):
                    self.state |= pickle.loads(pickle.dumps(agent(self.state)))
        except (Stopping, Outage) as error:
            return error
        finally:
            self.supervisor.release(self.campaign.id)
            assert not (self.nodes.busy or self.nodes.flags or self.nodes.ddict.outputs())

"""The supervisor's engine, with a board and a Batch that only note what they are asked."""

import marshal
import pickle

import pytest

from pipeline.campaign.stragglers import Pace
from pipeline.driver.freeze import freeze
from pipeline.experiment.wire import Kind
from pipeline.records.campaign import Sources
from pipeline.records.experiment import Status
from pipeline.records.folder import Folder
from pipeline.runtime.machine import Machine
from pipeline.study.load import load_study
from tests.support import MOODY, candidates


class Node:
    def __init__(self):
        self.started, self.flags, self.ended, self.news = [], {}, [], []

    def start_on(self, node, function, key, *arguments):
        self.started.append(key)

    def raise_flag(self, node, key, request):
        self.flags[key] = pickle.loads(request)[1]

    def take(self):
        return [self.news.pop(0)]


@pytest.fixture
def job(out):
    from pipeline.campaign.dispatcher import Dispatcher, Request  # This imports Dragon, and patches it.

    (campaign,) = freeze(Folder(out), load_study(MOODY), [Sources()], 1)
    node, pace = Node(), Pace(campaign.spec, longest_s=2)
    requests = [Request(campaign, each, {}, None, node.ended.append, pace) for each in candidates(0, 2)]
    return Dispatcher(node, node, [Machine("here", 2)], ""), node, requests


def test_a_run_that_a_person_aborted_before_it_was_submitted_never_starts(job):
    dispatcher, node, requests = job
    dispatcher.abort_manually({("main", "it0-e1")})
    dispatcher.submit(requests)
    assert node.started == ["main/it0-e0/0"]
    assert [(ended.run.id, ended.run.verdict.rule) for ended in node.ended] == [("it0-e1", "manual")]


def test_a_run_that_reported_and_then_hangs_is_failed(job):
    dispatcher, node, requests = job
    dispatcher.submit(requests)
    reported, mute = node.started
    node.news = [(reported, {Kind.REPORTS: marshal.dumps([(1, {"size": 1.0})])})]
    node.news += [(key, {Kind.QUIET: b"600"}) for key in (reported, mute)]
    with pytest.raises(IndexError):
        dispatcher.listen()
    assert {key: flag.status for key, flag in node.flags.items()} == {reported: Status.FAILED}
    assert [run.quiet_s for run in dispatcher.snapshot()] == [600, 600]

import pytest

from pipeline.campaign.ledger import Ledger
from pipeline.errors import InputError
from pipeline.study.model import Solver


def ledger_of(*cores):
    return Ledger(cores)


def solver(**needs):
    return Solver(function="a.py:b", **needs)


def test_runs_spread_over_nodes_and_a_freed_slot_goes_to_the_next():
    ledger = ledger_of(2, 2)
    ledger.backlog.extend((solver(), name) for name in "abcdef")
    started = dict(ledger.admit())
    assert {name: slot.node for name, slot in started.items()} == {"a": 0, "b": 1, "c": 0, "d": 1}
    ledger.release(started["b"])
    assert [(name, slot.node) for name, slot in ledger.admit()] == [("e", 1)]


def test_small_runs_do_not_overtake_a_large_one():
    ledger = ledger_of(2)
    ledger.backlog.extend([(solver(), "small"), (solver(cores=2), "large"), (solver(), "later")])
    assert list(dict(ledger.admit())) == ["small"]


def test_fractions_of_a_core_add_up():
    assert ledger_of(2).capacity(solver(cores=1 / 3)) == 6
    assert ledger_of(2).capacity(solver(cores=0.02)) == 100


def test_what_can_never_fit_is_refused():
    with pytest.raises(InputError, match="can never fit"):
        ledger_of(2, 2).capacity(solver(cores=3))

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.campaign.ledger import Ledger
from pipeline.errors import InputError
from pipeline.experiment.gpus import GPU_MASKS
from pipeline.runtime.machine import Machine, numbered, survey
from pipeline.study.model import Solver


def ledger_of(*cores, gpus=0):
    return Ledger([Machine(f"n{index}", count, numbered(gpus)) for index, count in enumerate(cores)])


def solver(**needs):
    return Solver(command="a", score="a.py:b", **needs)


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


@pytest.mark.parametrize(
    "needs", [{"cores": 3}, {"ranks": 5}, {"ranks": 3, "cores": 2}, {"gpus": 3}, {"ranks": 4, "gpus": 5}]
)
def test_what_can_never_fit_is_refused(needs):
    with pytest.raises(InputError, match="can never fit"):
        ledger_of(2, 2, gpus=2).capacity(solver(**needs))


def test_ranks_stay_on_one_node_if_they_can_and_spread_evenly_if_not():
    ledger = ledger_of(4, 4, 4)
    ledger.backlog.extend([(solver(ranks=4), "a"), (solver(ranks=5), "b")])
    assert [slot.ranks for _, slot in ledger.admit()] == [{0: 4}, {1: 3, 2: 2}]


@given(st.lists(st.tuples(st.integers(1, 12), st.integers(0, 4)), max_size=20), st.randoms())
def test_no_core_or_gpu_is_held_twice_and_every_run_starts(needs, rng):
    ledger, running, started = ledger_of(4, 4, 4, gpus=4), [], 0
    ledger.backlog.extend((solver(ranks=ranks, gpus=gpus), (ranks, gpus)) for ranks, gpus in needs)
    while running := running + list(ledger.admit()):
        held = [(node, gpu) for _, slot in running for node in slot.ranks for gpu in slot.gpus]
        assert len(held) == len(set(held))
        assert all(sum(slot.ranks.get(node, 0) for _, slot in running) <= 4 for node in range(3))
        (ranks, gpus), slot = running.pop(rng.randrange(len(running)))
        assert sum(slot.ranks.values()) == ranks and len(slot.gpus) * len(slot.ranks) >= gpus
        ledger.release(slot)
        started += 1
    assert started == len(needs)


@pytest.mark.parametrize(
    ("device", "masks", "mask", "gpus"),
    [
        ("/dev/nvidiactl", {"CUDA_VISIBLE_DEVICES": "GPU-a,GPU-b"}, "CUDA_VISIBLE_DEVICES", ("GPU-a", "GPU-b")),
        ("/dev/nvidiactl", {"CUDA_VISIBLE_DEVICES": ""}, "CUDA_VISIBLE_DEVICES", ()),
        (
            "/dev/kfd",
            {"CUDA_VISIBLE_DEVICES": "0,1", "ROCR_VISIBLE_DEVICES": "4,5"},
            "ROCR_VISIBLE_DEVICES",
            ("4", "5"),
        ),
        ("/dev/kfd", {}, "ROCR_VISIBLE_DEVICES", ("0", "1", "2")),
        ("/dev/dri", {"ZE_AFFINITY_MASK": "0.0,0.1"}, "ZE_AFFINITY_MASK", ("0.0", "0.1")),
        ("/dev/dri", {}, "ZE_AFFINITY_MASK", ("0", "1", "2")),
    ],
)
def test_gpus_come_from_the_jobs_own_mask_for_that_vendor(monkeypatch, device, masks, mask, gpus):
    monkeypatch.setattr("os.path.exists", device.__eq__)
    for name in GPU_MASKS:
        monkeypatch.setenv(name, masks[name]) if name in masks else monkeypatch.delenv(name, raising=False)
    machine = survey(gpus=3)
    assert (machine.mask, machine.gpus) == (mask, gpus)

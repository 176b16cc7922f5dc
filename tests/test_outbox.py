import pickle
import threading

from hypothesis import given
from hypothesis import strategies as st

from pipeline.campaign.outbox import FULL_POST_BYTES, MAX_BACKLOG_BYTES, Outbox
from pipeline.experiment.messages import Exited, Reports
from tests.support import wait_until

LARGEST = FULL_POST_BYTES // 3
END = Exited(b"", b"")


class Board:
    def __init__(self):
        self.news, self.posts, self.is_read = [], 0, threading.Event()
        self.is_read.set()

    def hand_over(self, news):
        assert self.is_read.wait(60) and len(news) < FULL_POST_BYTES + 2 * LARGEST
        self.news += pickle.loads(news)

    def post(self, name, news):
        self.posts += 1
        self.hand_over(news)


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, LARGEST), st.booleans()), min_size=10))
def test_each_runs_messages_arrive_in_order_and_in_bounded_lists(sent):
    outbox = Outbox(board := Board(), 0)
    for key, size, is_due in sent:
        outbox.add(key, Reports(bytes(size)))
        if is_due:
            assert outbox.send_next()
    for key in "abc":
        outbox.add_urgent(key, END)
        while (key, END) not in board.news:
            assert not outbox.send_next()
        arrived = [len(message.batch) for name, message in board.news if name == key]
        assert arrived == [*(size for name, size, _ in sent if name == key), 0]


def sending(board):
    outbox = Outbox(board, 0)
    threading.Thread(target=outbox.keep_sending, args=(3600,), daemon=True).start()
    return outbox


def test_progress_waits_for_the_interval_and_a_runs_end_does_not():
    outbox = sending(board := Board())
    outbox.add("a", Reports(b"first"))
    wait_until(lambda: board.news)
    outbox.add("a", Reports(b"second"))
    outbox.add_urgent("b", END)
    wait_until(lambda: ("b", END) in board.news)
    assert (len(board.news), board.posts) == (2, 1)


def test_a_supervisor_that_is_behind_holds_up_only_a_run_whose_backlog_is_full():
    outbox, added = sending(board := Board()), []
    board.is_read.clear()
    room = MAX_BACKLOG_BYTES // LARGEST

    def flood():
        for number in range(2 * room):
            outbox.add("a", Reports(bytes(LARGEST)))
            added.append(number)
        outbox.add_urgent("a", END)

    threading.Thread(target=flood, daemon=True).start()
    wait_until(lambda: len(added) >= room)
    outbox.add("b", Reports(b"calm"))
    assert len(added) < room + 10
    board.is_read.set()
    wait_until(lambda: ("a", END) in board.news)
    assert [key for key, _ in board.news].count("a") == 2 * room + 1

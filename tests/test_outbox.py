import pickle

from hypothesis import given
from hypothesis import strategies as st

from pipeline.campaign.outbox import MAX_WAITING_BYTES, Outbox
from pipeline.experiment.messages import Exited, Reports

LARGEST = MAX_WAITING_BYTES // 3


class Board:
    def __init__(self):
        self.news, self.posts = [], 0

    def hand_over(self, news):
        assert len(news) < MAX_WAITING_BYTES + 2 * LARGEST
        self.news += pickle.loads(news)

    def post(self, name, news):
        self.posts += 1
        self.hand_over(news)


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, LARGEST)), min_size=10))
def test_each_runs_messages_arrive_in_order_and_in_few_bounded_posts(sent):
    outbox = Outbox(board := Board(), 0)
    for key, size in sent:
        outbox.add(key, Reports(bytes(size)))
    for key in "abc":
        outbox.send_now(key, Exited(b"", b""))
        arrived = [len(message.batch) for name, message in board.news if name == key]
        assert arrived == [*(size for name, size in sent if name == key), 0]
    assert board.posts <= sum(size for _, size in sent) / MAX_WAITING_BYTES

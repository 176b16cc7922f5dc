"""Runs inside Dragon, and prints what the tests of the workarounds look at."""

from pipeline.runtime import workarounds  # isort: skip

import contextlib
import faulthandler
import json
import os
import sys
import threading
import time
from queue import Empty

from pipeline.campaign.board import Address, Board
from pipeline.runtime.nodes import OUTPUT_BYTES_PER_NODE, new_board_dict, new_queue


def describe(queue, seconds):
    time.sleep(seconds)
    queue.put({"seconds": seconds, "poll": queue.poll.__name__, "flask": "flask" in sys.modules})


faulthandler.dump_traceback_later(60, exit=True)
batch = workarounds.PinnedBatch(OUTPUT_BYTES_PER_NODE)
messages, queue = new_board_dict(), new_queue(None)
for seconds in [600] * 2 * os.cpu_count() + [0]:
    batch.start_on(0, describe, queue, seconds)
seen = {"task": queue.get(timeout=60), "remembered": len(batch._task_log_tasks) + batch.cq.qsize()}

(monitor, *_) = (thread for thread in threading.enumerate() if "monitor" in thread.name)
clock = time.pthread_getcpuclockid(monitor.ident)
before = time.clock_gettime(clock)
time.sleep(1)
seen["monitor_cpu_s"] = time.clock_gettime(clock) - before

board = Board(Address(messages.serialize(), batch.results_ddict.serialize(), queue, [new_queue(None)]))
stored = [board.put_output(str(number), bytes(17 << 20)) for number in range(9)]
board.raise_flag(0, "run", b"stop")
seen["stored"], seen["flag"] = stored, board.flag(board.next_flagged(0)).decode()
board.clear_flag(0, "run")
for number in range(sum(stored)):
    board.free_output(str(number), 17 << 20)
seen["keys"] = len(batch.results_ddict)
seen["room_again"] = board.put_output("next", bytes(30 << 20))

before = time.thread_time()
for _ in range(20):
    with contextlib.suppress(Empty):
        queue.get(timeout=0.05)
seen["waiting_cpu_s"] = time.thread_time() - before
print("SEEN", json.dumps(seen), flush=True)
os._exit(0)

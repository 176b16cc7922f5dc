"""Runs inside Dragon, and prints what the tests of the patches look at."""

from pipeline.runtime.patches.batch import PinnedBatch  # isort: skip

import asyncio
import contextlib
import faulthandler
import json
import os
import sys
import threading
import time
from queue import Empty
from unittest import mock

from dragon.channels import Channel
from dragon.native.process import ProcessTemplate
from dragon.native.process_group import ProcessGroup
from dragon.transport.tcp.client import Client

from pipeline.campaign.board import Address, Board, HeldOutput, OutputStore
from pipeline.runtime.nodes import OUTPUT_BYTES_PER_NODE, attach_dict, hosts, new_board_dict, new_queue
from pipeline.runtime.patches import transport


def describe(queue, seconds):
    time.sleep(seconds)
    queue.put({"seconds": seconds, "poll": queue.poll.__name__, "flask": "flask" in sys.modules})


faulthandler.dump_traceback_later(100, exit=True)
batch = PinnedBatch(OUTPUT_BYTES_PER_NODE)
messages, queue = new_board_dict(), new_queue(None)
for seconds in [600] * 2 * os.cpu_count() + [0]:
    batch.start_on(0, describe, queue, seconds)
seen = {"task": queue.get(timeout=60), "remembered": len(batch.handle._task_log_tasks) + batch.handle.cq.qsize()}

(monitor, *_) = (thread for thread in threading.enumerate() if "monitor" in thread.name)
clock = time.pthread_getcpuclockid(monitor.ident)
before = time.clock_gettime(clock)
time.sleep(1)
seen["monitor_cpu_s"] = time.clock_gettime(clock) - before

address = Address(messages.serialize(), batch.store_address, queue, [new_queue(None)])
board, store = Board(attach_dict(address.messages), address), OutputStore(attach_dict(address.store))
stored = [store.put(str(number), bytes(17 << 20)) for number in range(9)]
board.raise_flag(0, "run")
seen["stored"], seen["flags"] = stored, [board.next_flag(0)]
board.clear_flag(0, "run")
seen["flags"].append(board.next_flag(0))
for number in range(sum(stored)):
    store.free(HeldOutput(str(number), 17 << 20))
seen["keys"] = [key for key in batch.handle.results_ddict.keys() if key.startswith("output:")]  # noqa: SIM118
seen["room_again"] = store.put("next", bytes(30 << 20))

before = time.thread_time()
for _ in range(20):
    with contextlib.suppress(Empty):
        queue.get(timeout=0.05)
seen["waiting_cpu_s"] = time.thread_time() - before

group = ProcessGroup()
group.add_process(1, ProcessTemplate("true"))
group.init()
seen["manager_host"], seen["hosts"] = group._mgr.policy.host_name, hosts()

transport.apply()
client = Client(Channel.make_process_local().serialize(), None)
client.open()
client._recv_handle = mock.Mock(wraps=client._recv_handle)
with contextlib.suppress(TimeoutError):
    asyncio.run(asyncio.wait_for(client.recv(), 0.3))
seen["agents_stock_waits"] = client._recv_handle.recv.call_count
print("SEEN", json.dumps(seen), flush=True)
os._exit(0)

"""Dragon Inference: vLLM behind a queue, inside the job.

Its own proxy has no time-out, and can hand a late answer to the next caller, so this speaks to the queue directly.
"""

import contextlib
import os
import queue
import threading
import time
from types import SimpleNamespace
from typing import Any

from dragon.native.process import Process
from dragon.native.queue import Queue

from pipeline.llm.client import Messages, ServerError
from pipeline.runtime.patching import patch
from pipeline.study.llm import DEFAULT_MODEL, Llm

MAX_UNANSWERED = 256


class InferenceClient:
    def __init__(self, requests: Any) -> None:
        self._requests = requests
        self._lock = threading.Lock()
        self._abandoned: list[Any] = []

    def ask(self, messages: Messages, schema: dict[str, Any] | None, timeout_s: float) -> str:
        self._free_abandoned()
        deadline, replies = time.monotonic() + timeout_s, Queue(maxsize=1)
        try:
            # The fields of a request, in the order in which Dragon's own proxy puts them.
            request = (messages, messages, replies, time.time(), None, schema, False, False)
            self._requests.put(request, timeout=timeout_s)
            reply = replies.get(timeout=max(0, deadline - time.monotonic()))
        except (queue.Full, queue.Empty):
            with self._lock:
                self._abandoned.append(replies)  # The service may yet write to it, so it is neither reused nor freed.
            raise TimeoutError from None
        replies.destroy()
        text = str(reply.get("assistant") if isinstance(reply, dict) else reply)
        if isinstance(reply, Exception) or text.startswith("LLM inference failed"):  # Errors come as answers.
            raise ServerError(text[-1000:])
        return text

    def _free_abandoned(self) -> None:
        with self._lock:
            for replies in [replies for replies in self._abandoned if replies.poll(0)]:
                self._abandoned.remove(replies)
                with contextlib.suppress(queue.Empty):
                    replies.get(block=False)
                replies.destroy()
            if len(self._abandoned) >= MAX_UNANSWERED:
                raise ServerError(f"the service has left {MAX_UNANSWERED} requests unanswered")


def start_service(llm: Llm, requests: Any, host: str, policy: Any) -> None:
    """Start the service on the first GPUs of `host`. It is ready once it answers; if it cannot load, it never does."""
    # vLLM's processes expect Dragon's multiprocessing, as under the stock launcher.
    Process(target=_serve, args=(llm, requests, host), policy=policy, env={"DRAGON_PATCH_MP": "True"}).start()


def _serve(llm: Llm, requests: Any, host: str) -> None:
    from dragon.ai.inference import config
    from dragon.ai.inference.inference_utils import Inference

    # The stock service wants GPUs on every node, including those that it does not use.
    node = _Node(gpus=list(range(llm.service_gpus)), num_gpus=llm.service_gpus, gpu_vendor="")
    patch(Inference, "get_nodes_in_alloc", lambda self: {host: node})
    model = config.ModelConfig(
        model_name=llm.model or DEFAULT_MODEL,
        hf_token=os.environ.get("HF_TOKEN", ""),
        tp_size=llm.tensor_parallel,
        max_tokens=llm.max_tokens,
        max_model_len=llm.max_model_len,
        temperature=0.0,
        repetition_penalty=1.0,  # The default punishes repeated digits and keys.
        skip_special_tokens=True,
    )
    hardware = config.HardwareConfig(num_nodes=1, num_gpus=llm.service_gpus)
    service = Inference(config.InferenceConfig(model=model, hardware=hardware), requests)
    service.initialize()
    threading.Event().wait()  # It ends with the runtime.


class _Node(SimpleNamespace):
    __hash__ = object.__hash__  # type: ignore[assignment]

"""Stands in for vLLM's engine, and nothing else, inside Dragon's own Inference pipeline."""

import json
import os
import time
from types import SimpleNamespace

__version__ = "0.19.1"
SamplingParams = SimpleNamespace


class LLM:
    def __init__(self, model, tensor_parallel_size, **options):
        if model == "missing":
            raise OSError("missing is not a valid model identifier")
        time.sleep(600 * (model == "stuck"))
        self.calls, self.model = 0, model

    def get_tokenizer(self):
        return SimpleNamespace(chat_template="", apply_chat_template=lambda messages, **_: messages[-1]["content"])

    def generate(self, prompts, params, use_tqdm):
        self.calls += 1
        if self.model == "mortal" and self.calls > 1:
            os._exit(1)
        each = params if isinstance(params, list) else [params] * len(prompts)
        time.sleep(0.02)
        return [
            SimpleNamespace(prompt_token_ids=[0], outputs=[SimpleNamespace(text=self.answer(one), token_ids=[0])])
            for one in each
        ]

    def answer(self, params):
        schema = getattr(getattr(params, "structured_outputs", None), "json", {})
        if "candidates" in schema.get("properties", {}):
            return json.dumps({"candidates": [{"params": {"x": self.calls / 100}, "rationale": "a hunch"}]})
        return json.dumps({"verdict": "abort", "reason": "it grows"}) if schema else "yes"

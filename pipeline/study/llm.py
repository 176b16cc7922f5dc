"""A study's `[llm]` table."""

import math
import re
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from pipeline.study.abort import ON_A_METRIC, Abort, AutoRule, Rule
from pipeline.study.base import Count, Model, Positive

DEFAULT_MODEL = "Qwen/Qwen2.5-7B-Instruct"
# How the model is reached and how much room it has, which may change when a campaign is resumed.
CONNECTION = (
    *("url", "api_key_env", "api_key_file", "timeout_s", "start_timeout_s", "concurrency"),
    *("max_tokens", "max_model_len", "dtype"),
)
LOAD_TIMEOUT_S = 900.0  # ALCF's inference service takes up to 15 minutes to load a model.

# Without a `grey_zone`, the judge is asked about runs that break milder forms of the hard rules.
GREY_BOUND_DIVISOR = 10  # A positive upper bound is divided by this.
GREY_DRIFT_DIVISOR = 2  # A limit on drift is divided by this.
GREY_DEFAULT_DRIFT = 4  # Any other rule on a metric becomes this limit on drift.


class Llm(Model):
    backend: Literal["dragon", "openai"] = "dragon"
    model: str | None = None
    description: str = Field(default="", max_length=4000)
    judge: Literal["off", "shadow", "act"] = "off"
    grey_zone: Rule | None = None
    timeout_s: Positive = 60.0
    max_tokens: Count | None = None
    concurrency: Count = 4
    url: str | None = None
    api_key_env: str | None = None
    api_key_file: str | None = None
    tensor_parallel: Count = 1
    gpus: Count | None = None
    max_model_len: Count = 8192
    dtype: Literal["auto", "bfloat16", "float16", "float32"] = "auto"
    start_timeout_s: Positive | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        # The messages leave out these two values, which may be secrets in the wrong place.
        address = urlsplit(self.url or "")
        if address.username or address.password or address.query:
            raise ValueError("url must hold no key, since the study is stored; use api_key_env or api_key_file")
        if self.api_key_env and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", self.api_key_env):
            raise ValueError('api_key_env is the name of a variable, such as "OPENAI_API_KEY", and not the key')
        if self.backend == "openai" and not (address.scheme in ("http", "https") and address.hostname and self.model):
            raise ValueError('backend = "openai" needs a model, and a url such as "http://HOST:8000/v1"')
        if self.backend == "dragon" and self.url:
            raise ValueError('url goes with backend = "openai"')
        if self.service_gpus % self.tensor_parallel:
            raise ValueError(f"gpus = {self.gpus}: expected a multiple of tensor_parallel = {self.tensor_parallel}")
        if self.grey_zone and (self.grey_zone.kind not in ON_A_METRIC or self.grey_zone.median):
            raise ValueError("grey_zone: expected a rule with above, below, growth, drift or stall")
        if self.grey_zone and self.grey_zone.action:
            raise ValueError("grey_zone: it only sends runs to the judge, so it takes no action")
        return self

    @property
    def service_gpus(self) -> int:
        return self.gpus or self.tensor_parallel

    @property
    def served_model(self) -> str:
        return self.model or DEFAULT_MODEL

    @property
    def load_timeout_s(self) -> float:
        return self.start_timeout_s or LOAD_TIMEOUT_S

    @property
    def service(self) -> tuple[object, ...]:
        """What campaigns must agree on to share one Dragon Inference service."""
        return (self.model, self.tensor_parallel, self.service_gpus, self.max_model_len, self.dtype)

    def grey_rules(self, abort: Abort, learnt: float | None = None) -> Abort:
        """The rules that send a run to the judge: `grey_zone`, or else milder forms of the hard ones.

        A run above a `learnt` threshold is not aborted at once, so that threshold needs no milder form.
        """
        if self.grey_zone:
            return abort.with_rules({"grey_zone": self.grey_zone})
        rules = {}
        for name, rule in abort.all_rules.items():
            if rule.effect == "finish":
                continue
            if isinstance(rule, AutoRule) and learnt is not None:
                rules[name] = Rule(metric=rule.metric, warmup=rule.warmup, above=learnt)
            elif rule.above and 0 < rule.above < math.inf:
                rules[name] = Rule(metric=rule.metric, warmup=rule.warmup, above=rule.above / GREY_BOUND_DIVISOR)
            elif rule.kind in ON_A_METRIC:
                drift = rule.drift / GREY_DRIFT_DIVISOR if rule.drift else GREY_DEFAULT_DRIFT
                rules[name] = Rule(metric=rule.metric, warmup=rule.warmup, drift=drift)
        return abort.with_rules(rules)

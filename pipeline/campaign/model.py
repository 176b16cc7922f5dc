"""Reaching a campaign's language model."""

from typing import Any

from pipeline.llm.client import Client
from pipeline.records.campaign import Campaign


def connect(campaign: Campaign, llm_requests: Any) -> Client:
    """`llm_requests` is the queue of the job's Dragon Inference service. Each client is slow to import."""
    llm = campaign.spec.llm
    if llm.backend == "dragon":
        from pipeline.runtime.patches.inference import InferenceClient

        return InferenceClient(llm_requests)
    from pipeline.llm.openai import OpenAiClient

    return OpenAiClient(llm, campaign.frozen.base)

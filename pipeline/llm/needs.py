"""What a study's use of a model needs, checked before anything is submitted."""

import importlib.util
from collections.abc import Iterable

from pipeline.errors import InputError
from pipeline.study.llm import Llm
from pipeline.study.model import CampaignSpec


def service_for(specs: Iterable[CampaignSpec]) -> Llm | None:
    """The Dragon Inference service that these campaigns share in one job, if any needs one."""
    wanted = {spec.llm.service: spec.llm for spec in specs if spec.uses_llm and spec.llm.backend == "dragon"}
    if len(wanted) > 1:
        raise InputError(
            "the campaigns of one job share one Dragon Inference service, so llm.model, tensor_parallel, gpus, "
            "max_model_len and max_tokens must agree; to sweep them, give --campaigns-per-job 1"
        )
    return next(iter(wanted.values()), None)


def require_service_can_start(llm: Llm, gpus: int) -> None:
    otherwise = 'Or serve a model elsewhere, and set llm.backend = "openai" with its llm.url.'
    if gpus < llm.service_gpus:
        raise InputError(
            f'llm.backend = "dragon" needs {llm.service_gpus} GPU on one node, which has {gpus}. {otherwise}'
        )
    if importlib.util.find_spec("vllm") is None:
        raise InputError(f'llm.backend = "dragon" needs vLLM: install this package with its [vllm] extra. {otherwise}')

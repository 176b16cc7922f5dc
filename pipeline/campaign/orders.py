"""Turning a candidate and the slot that it got into what a node needs to run it."""

import hashlib
import json
import math
import os
import random
import secrets
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pipeline.campaign.ledger import Slot
from pipeline.campaign.lifecycle import Attempt, Purpose
from pipeline.experiment.attempts import Attempts
from pipeline.experiment.gpus import GPU_MASKS
from pipeline.experiment.order import SEED_VARIABLE, Order
from pipeline.experiment.pool import THREAD_VARIABLES, Recipe
from pipeline.experiment.ranks import gpu_shares
from pipeline.experiment.tree import MARK, RANK_MARK
from pipeline.llm.needs import require_service_can_start
from pipeline.records.campaign import Campaign
from pipeline.runtime.machine import Machine
from pipeline.study.llm import Llm
from pipeline.study.placeholders import fill
from pipeline.study.solver import Solver

# With this variable set to 1, keepers do not abort for a rule on a metric, so only the supervisor's flag does.
FLAG_ONLY = "PIPELINE_FLAG_ONLY"


def without_service_gpus(machine: Machine, service: Llm) -> Machine:
    """The first node, less the GPUs that Dragon Inference takes. Raises InputError if it cannot start there."""
    require_service_can_start(service, len(machine.gpus))
    return replace(machine, gpus=machine.gpus[service.service_gpus :], has_model=True)


def recipe(campaign: Campaign, machine: Machine | None = None, gpus: Sequence[str] = ()) -> Recipe:
    solver = campaign.spec.experiment
    variables = dict.fromkeys(THREAD_VARIABLES, str(solver.threads))
    key_variable = campaign.spec.llm.api_key_env
    unset = [key_variable] if key_variable else []  # A solver may print its environment.
    if machine and (gpus or machine.has_model):
        variables[machine.mask] = ",".join(gpus or machine.gpus)
        unset += GPU_MASKS
    preload = (solver.function or solver.score or "") if solver.preload else ""
    stored = campaign.functions.get(preload)
    return Recipe(
        preload=preload,
        base=str(campaign.frozen.base),
        variables=tuple(variables.items()),
        unset=tuple(unset),
        inputs=tuple((name, str(path)) for name, path in campaign.inputs.items()) if solver.function else (),
        sources=tuple(campaign.frozen.sources.checked.items()),
        stored=str(stored.path) if stored else "",
    )


def order_for(
    key: str,
    attempt: Attempt,
    slot: Slot,
    machines: Sequence[Machine],
    site_launcher: str,
    advanced_mark: Path | None = None,
) -> tuple[Recipe, Order]:
    campaign, candidate = attempt.owner.campaign, attempt.candidate
    campaign.require_lease()  # The run takes over its folder, which may be another job's by now.
    spec = campaign.spec
    environment = recipe(campaign, machines[slot.node], slot.gpus)
    launcher = _launcher(spec.experiment, slot, machines, site_launcher)
    mark = secrets.token_hex(8)
    if launcher:
        # Set on the far side of the launcher, which may drop variables or set its own.
        unset = [word for name in environment.unset for word in ("-u", name)]
        variables = [*environment.variables, (MARK, mark), (RANK_MARK, mark), (SEED_VARIABLE, attempt.seed)]
        launcher += ["env", *unset, *(f"{name}={value}" for name, value in variables)]
    if attempt.purpose is Purpose.EXPERIMENT:
        folder, score_to_match = campaign.run_path(candidate.id), attempt.owner.score_to_match(candidate)
        is_drawn = random.Random(f"{spec.campaign.seed} {candidate.id}").random() < spec.abort.audit
        audited = is_drawn and not candidate.confirming
    else:  # A control leaves the original's folder and output alone.
        folder, score_to_match = campaign.control_path(candidate.id), spec.experiment.sign * math.inf
        audited = False
    return environment, Order(
        key=key,
        spec=spec,
        base=campaign.frozen.base,
        params=candidate.params,
        seed=attempt.seed,
        folder=folder,
        output_path=campaign.outputs.path(candidate.id),
        attempts_home=attempts_of(campaign, candidate.id).home if attempt.purpose is Purpose.EXPERIMENT else None,
        identity=_identity(campaign, attempt) if spec.experiment.resume else "",
        advanced_mark=advanced_mark,
        score_to_match=score_to_match,
        inputs=campaign.inputs,
        functions=campaign.functions,
        empty_folders=campaign.frozen.sources.empty_folders,
        lessons=attempt.lessons,
        launcher=launcher,
        gpu_variable=machines[slot.node].mask,
        gpu_shares=gpu_shares(slot.gpus, slot.ranks[slot.node]) if slot.gpus and spec.experiment.bind_gpus else [],
        mark=mark,
        audited=audited,
        waits_for_flag=os.environ.get(FLAG_ONLY) == "1",
        until_first_report=attempt.purpose is Purpose.CONTROL_OF_START,
        is_confirming=candidate.confirming is not None,
    )


def attempts_of(campaign: Campaign, experiment: str) -> Attempts:
    return Attempts(campaign.run_path(experiment), campaign.path / "attempts" / experiment)


def _identity(campaign: Campaign, attempt: Attempt) -> str:
    """What a checkpoint depends on. An amendment can change it for a run that is pending."""
    solver, sources = campaign.spec.experiment, campaign.frozen.sources
    params, amendments = attempt.candidate.params, campaign.frozen.amendments
    parts: list[object] = [params, solver.function, solver.command, solver.setup, sources.checked, sources.copied]
    parts += [copy.file for copy in sources.functions.values()]
    # The seed counts only once it has been amended, so that a checkpoint from before runs had seeds stays good.
    now = campaign.spec.campaign
    first = amendments[0].former_study.campaign if amendments else now
    if (first.seed, first.run_seed) != (now.seed, now.run_seed):
        parts.append(attempt.seed)
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def _launcher(solver: Solver, slot: Slot, machines: Sequence[Machine], site_launcher: str) -> list[str]:
    if not solver.ranks:
        return []
    hosts = {machines[node].host: ranks for node, ranks in slot.ranks.items()}
    values = {
        "ranks": solver.ranks,
        "nodes": len(hosts),
        "ranks_per_node": max(hosts.values()),
        "cores": solver.threads,
        "hosts": ",".join(hosts),
        "host_slots": ",".join(f"{host}:{ranks}" for host, ranks in hosts.items()),
    }
    return [fill(word, values) for word in shlex.split(solver.launcher or site_launcher)]

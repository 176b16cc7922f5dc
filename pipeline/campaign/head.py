"""The program that Dragon launches: it places the agents, runs the job's campaigns, and says how the job ended."""

# Dragon must be imported through the workarounds first.
from pipeline.runtime import workarounds  # isort: skip

import asyncio
import importlib
import os
import sys
import traceback
from pathlib import Path
from typing import Any

from dragon.ai.langgraph import DragonExecutor

from pipeline.campaign.agents import Thinkers
from pipeline.campaign.supervisor import Outage, Stopping, Supervisor
from pipeline.errors import InputError, PipelineError
from pipeline.experiment.tree import describe_exit
from pipeline.llm.needs import service_for
from pipeline.records.files import verify
from pipeline.records.folder import Folder
from pipeline.records.history import CampaignStatus
from pipeline.records.job import Cause, Ending, Job
from pipeline.runtime.nodes import any_exit_code, host_of, hosts, new_queue, on, processes
from pipeline.runtime.service import serve_model

MAX_CAMPAIGNS_AT_ONCE = 256
START_TIMEOUT_S = 600
STOP_TIMEOUT_S = 5


class Head:
    def __init__(self, folder: Folder, job: Job) -> None:
        self._folder = folder
        self._job = job
        self._campaigns = [folder.campaigns[name] for name in job.ticket.campaigns]
        self._at_once = min(len(self._campaigns), MAX_CAMPAIGNS_AT_ONCE)
        self._executor = DragonExecutor(max_concurrent_tasks=self._at_once + 2)
        self._ready = False
        self._vital: list[int] | None = None
        self._service = service_for(campaign.spec for campaign in self._campaigns)
        self._requests = new_queue(hosts()[0], 1 << 16) if self._service else None

    async def run(self) -> Ending:
        work = asyncio.create_task(self._work())
        watch = asyncio.create_task(self._watch())
        await asyncio.wait([work, watch], return_when=asyncio.FIRST_COMPLETED)
        if work.done():
            work.result()
            return Ending(cause=Cause.FINISHED)
        ending = watch.result()
        if self._ready:
            grace_s = max(campaign.spec.experiment.grace_s for campaign in self._campaigns)
            stop = asyncio.create_task(self._call("stop"))
            await asyncio.wait([stop, work], timeout=STOP_TIMEOUT_S + grace_s)
        return ending

    async def _call(self, agent: str, argument: Any = None) -> Any:
        return await self._executor.node(agent).ainvoke(argument)

    async def _work(self) -> None:
        for campaign in self._campaigns:
            verify(campaign.frozen.sources.checked, campaign.frozen.base)
        graph_module = asyncio.create_task(asyncio.to_thread(importlib.import_module, "pipeline.campaign.graph"))
        async with asyncio.timeout(START_TIMEOUT_S):
            shares = await self._start_agents()
        self._vital = processes()  # A campaign can do without a model that dies later.
        if self._service:
            await serve_model(self._service, self._requests)
        graph = (await graph_module).build(self._executor)
        self._ready = True
        turns = asyncio.Semaphore(self._at_once)

        async def run_campaign(name: str) -> None:
            async with turns:
                try:
                    await graph.ainvoke({"campaign": name, "share": shares[name]}, {"recursion_limit": sys.maxsize})
                except Stopping:
                    pass
                except Outage as error:
                    self._folder.campaigns[name].give_up(CampaignStatus.INCOMPLETE, str(error))
                except PipelineError as error:
                    self._folder.campaigns[name].give_up(CampaignStatus.FAILED, str(error))
                await self._call("release", name)

        await asyncio.gather(*map(run_campaign, shares))

    async def _start_agents(self) -> dict[str, int]:
        nodes = hosts()
        self._job.ticket.shape.require_nodes(len(set(nodes)), "Dragon")
        thinkers = Thinkers(self._folder.path, self._requests)
        supervisor = Supervisor(self._folder.path, self._job, self._requests)

        async def launch(role: str, host: str, **agents: Any) -> None:
            process = await asyncio.to_thread(
                self._executor.launch_host, agents, policy=on(host), max_threads=self._at_once + 2
            )
            print(f"{role} on {host_of(process)}", flush=True)

        first = asyncio.create_task(
            launch("planner and analyzer", nodes[0], planner=thinkers.planner, analyzer=thinkers.analyzer)
        )
        await launch(
            "supervisor",
            nodes[1 % len(nodes)],
            supervisor=supervisor.supervise,
            open=supervisor.open,
            release=supervisor.release,
            stop=supervisor.stop,
        )
        shares: dict[str, int] = await self._call("open")
        await first
        return shares

    async def _watch(self) -> Ending:
        """Wait until we are asked to stop, or the process that launched us is gone.

        Raises if a Dragon process ends: none should, and Dragon would hang.
        """
        while not (request := self._job.stop_requested()) and self._job.lease.holder():
            await asyncio.sleep(0.5)
            if (code := await asyncio.to_thread(lambda: any_exit_code(self._vital or processes()))) is not None:
                raise PipelineError(f"a process of the Dragon runtime {describe_exit(code)}")
        return request or Ending(cause=Cause.CRASHED, message="the process that started Dragon is gone")


async def _main(job: Job) -> None:
    try:
        job.ready_mark.touch()
        ending = await Head(Folder(job.out), job).run()
        job.end(ending.cause, ending.message)
    except InputError as error:
        job.end(Cause.REFUSED, str(error))
    except Exception as error:
        traceback.print_exc()
        job.end(Cause.CRASHED, str(error) or type(error).__name__)
    finally:
        # When its head exits, Dragon ends all processes and frees their memory. Closing each part takes seconds more.
        sys.stderr.flush()
        os._exit(0)


if __name__ == "__main__":
    workarounds.restore_affinity()
    if this_job := Job.open(Path(sys.argv[1])):
        asyncio.run(_main(this_job))

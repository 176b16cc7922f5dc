"""The supervisor's work for one campaign: seeing each candidate through to a journalled outcome."""

import threading
import time
from collections import defaultdict
from dataclasses import replace
from queue import SimpleQueue

from pipeline.campaign.board import OutputStore
from pipeline.campaign.dispatcher import Dispatcher
from pipeline.campaign.lifecycle import Attempt, Ended, Owner, Purpose
from pipeline.campaign.orders import attempts_of
from pipeline.campaign.outage import Actions, OutageTest
from pipeline.campaign.recorder import Recorder
from pipeline.campaign.stragglers import Pace
from pipeline.errors import PipelineError
from pipeline.llm.judge import Judge
from pipeline.records.aborts import AbortRequests
from pipeline.records.campaign import Campaign
from pipeline.records.experiment import Candidate, Experiment, Status, StopCause
from pipeline.records.trace_index import TraceIndex
from pipeline.rules import Lessons
from pipeline.rules.learner import Learner
from pipeline.rules.recorded import RecordedPeers

MAX_INTERRUPTIONS = 3


class Stopping(PipelineError):
    """The job is ending, so this round will not be finished."""


class Outage(PipelineError):
    """The machine cannot run the solver now. The campaign stops, and can be resumed."""


class Rounds:
    """One thread at a time uses it, except for `wake`. `job_ending` is shared by all of the job's campaigns."""

    def __init__(
        self,
        campaign: Campaign,
        dispatcher: Dispatcher,
        store: OutputStore,
        judge: Judge | None,
        abort_requests: AbortRequests,
        job_ending: threading.Event,
    ) -> None:
        history = campaign.history()
        earlier = history.comparable
        self.recorder = Recorder(campaign, history, store)
        self._campaign = campaign
        self._dispatcher = dispatcher
        self._abort_requests = abort_requests
        self._job_ending = job_ending
        self._inbox: SimpleQueue[Ended | None] = SimpleQueue()
        self._owner = Owner(campaign, Pace(campaign.spec), judge, self.recorder.score_to_match, self._inbox.put)
        # A run, its control and its second try may not fit in one job, so an earlier job's try counts.
        self._outage_test = OutageTest(campaign.spec.abort, earlier, tried_twice=history.restarted)
        peers = RecordedPeers(campaign.spec.abort, earlier, TraceIndex(campaign.traces_path))
        self._learner = Learner(campaign.spec, history.unbarred, peers)
        self._latest_round = history.rounds_begun - 1
        self._outstanding = 0  # The attempts that the dispatcher has yet to deliver.
        self._held_back: dict[str, Ended] = {}  # By the outage test.
        self._interruptions: dict[str, list[str]] = defaultdict(list)  # By run, the reasons.
        for run in earlier:
            self._owner.pace.add(run)
        self._owner.pace.recent_s.extend(run.seconds for run in earlier if run.status is Status.DONE)

    def run(self, candidates: list[Candidate], round_size: int) -> None:
        """Return when all candidates have a journalled outcome or, with `overlap`, when any one has.

        Raises Stopping, Outage or another PipelineError. No run of the campaign is then left on any node.
        """
        try:
            self.recorder.plan(candidates)
            self._submit(candidates)
            while self._outstanding:
                finished = self._collect(round_size)
                if finished and self._campaign.spec.campaign.overlap:
                    break
        except PipelineError as error:
            self.wind_up(str(error))
            raise

    def wake(self) -> None:
        """Have a round that waits for its runs notice that the job is ending."""
        self._inbox.put(None)

    def wind_up(self, reason: str) -> None:
        """Interrupt what is running, and journal all that has not been."""
        if self._outstanding:
            self._outstanding -= self._dispatcher.withdraw(self._owner, reason)
        while self._outstanding:
            self._record(*self._receive())
        actions = Actions()
        self._outage_test.wind_up(time.time(), actions)
        self._record(actions, [])
        for experiment in self._interruptions:  # An outage may have made a good checkpoint look damaged.
            attempts_of(self._campaign, experiment).take_back_doubt()

    def _collect(self, round_size: int) -> list[Experiment]:
        """Wait for runs to end, journal them, and start what must run again. Returns those that are now final."""
        actions, interrupted = self._receive()
        if not (actions.outage or self._job_ending.is_set()):
            others_running = bool(self._outstanding or interrupted or actions.again)
            self._outage_test.decide(round_size, others_running, actions)
        self._record(actions, interrupted)
        if actions.outage:
            raise Outage(actions.outage)
        for experiment, reasons in self._interruptions.items():
            if len(reasons) >= MAX_INTERRUPTIONS:
                raise PipelineError(f"{experiment} was interrupted {MAX_INTERRUPTIONS} times: {reasons[-1]}")
        if self._outstanding or self._held_back:
            self._require_job_going_on()
        self._submit([ended.run.as_candidate() for ended in interrupted])
        self._submit([run.as_candidate() for run in actions.again], first=True)
        if actions.control:
            self._submit_control(actions.control, actions.control_only_starts)
        return actions.final

    def _require_job_going_on(self) -> None:
        if self._job_ending.is_set():
            raise Stopping("the job ended")

    def _submit(self, candidates: list[Candidate], first: bool = False) -> None:
        if not candidates:
            return
        self._require_job_going_on()
        self._latest_round = max(self._latest_round, *(candidate.round for candidate in candidates))
        numbers = sorted({self._latest_round if each.confirming else each.round for each in candidates})
        lessons = {number: self._learner.lessons(number) for number in numbers}

        def lessons_for(candidate: Candidate) -> Lessons:
            """A confirming run is compared with no other, since its bad luck counts as much as its good."""
            if candidate.confirming:
                return Lessons(threshold=lessons[self._latest_round].threshold)
            return lessons[candidate.round]

        self._outstanding += len(candidates)
        self._dispatcher.submit([Attempt(self._owner, each, lessons_for(each)) for each in candidates], first)

    def _submit_control(self, run: Experiment, only_starts: bool) -> None:
        candidate = Candidate(round=run.round, index=run.index, params=run.params, proposer="control")
        purpose = Purpose.CONTROL_OF_START if only_starts else Purpose.CONTROL
        self._outstanding += 1
        self._dispatcher.submit([Attempt(self._owner, candidate, Lessons(), purpose)], first=True)

    def _receive(self) -> tuple[Actions, list[Ended]]:
        """Wait for news. Gives what the outage test makes of the runs that have ended, and the interrupted ones."""
        news = [self._inbox.get()]
        while not self._inbox.empty():
            news.append(self._inbox.get())
        actions, interrupted = Actions(), []
        for ended in filter(None, news):
            self._outstanding -= 1
            if ended.run.status is Status.INTERRUPTED:
                self._interruptions[ended.run.id].append(ended.run.reason)
            if ended.purpose is not Purpose.EXPERIMENT:
                self.recorder.record_control(ended)
                self._outage_test.control_ended(ended.run, actions)
            elif ended.run.status is Status.INTERRUPTED:
                interrupted.append(ended)
            else:
                self._held_back[ended.run.id] = ended
                self._owner.pace.add(ended.run)
                self._outage_test.run_ended(ended.run, actions)
        return actions, interrupted

    def _record(self, actions: Actions, interrupted: list[Ended]) -> None:
        final = [self._held_back.pop(run.id) for run in actions.final]
        not_blamed = [replace(self._held_back.pop(run.id), run=_as_interrupted(run)) for run in actions.again]
        self.recorder.record([*interrupted, *not_blamed, *final])
        keeps_files = self._campaign.spec.experiment.keep_runs == "all"
        for ended in final:
            attempts_of(self._campaign, ended.run.id).close(keeps_files)
            if ended.run.cause is StopCause.MANUAL:
                self._abort_requests.remove(self._campaign.id, ended.run.id)
            if not ended.run.confirming:
                self._learner.add(ended.run)
                if ended.run.status is Status.DONE and self._learner.peers.rules:
                    self._learner.peers.add(ended.run.order, ended.trace)


def _as_interrupted(run: Experiment) -> Experiment:
    reason = f"it runs again, in case the machine was at fault: {run.reason}"
    return run.model_copy(update={"status": Status.INTERRUPTED, "verdict": None, "reason": reason})

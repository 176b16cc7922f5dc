"""What crosses the graph: one round's candidates and outcomes. Never the history, and never bulk output."""

from typing import TypedDict

from pipeline.campaign.board import HeldOutput
from pipeline.records.experiment import Candidate
from pipeline.records.journal import Entry


class State(TypedDict, total=False):
    # From the head, at the start.
    campaign: str
    share: int  # This campaign's share of the job's slots.
    store: str  # The address of the DDict that holds bulk output.
    # From the planner.
    candidates: list[Candidate]
    round_size: int
    # From the supervisor.
    outcomes: list[Entry]  # The lines that it has added to the journal.
    champion_output: HeldOutput | None  # Of a new champion. The analyzer frees it.
    # From the analyzer.
    over: bool

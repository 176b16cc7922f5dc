"""What crosses the graph: one round's candidates and outcomes. Never the history, and never bulk output."""

from typing import TypedDict

from pipeline.records.experiment import Candidate, Experiment


class State(TypedDict, total=False):
    campaign: str
    share: int  # This campaign's share of the job's slots.
    candidates: list[Candidate]
    outcomes: list[Experiment]
    over: bool

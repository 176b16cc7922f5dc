"""The loop: planner -> supervisor -> analyzer -> (planner | end), with each agent in a Dragon host."""

from typing import Any

from langgraph.graph import END, START, StateGraph

from pipeline.campaign.state import State


def build(executor: Any) -> Any:
    graph = StateGraph(State)
    for agent in ("planner", "supervisor", "analyzer"):
        graph.add_node(agent, executor.node(agent))
    graph.add_edge(START, "planner")
    graph.add_edge("planner", "supervisor")
    graph.add_edge("supervisor", "analyzer")
    graph.add_conditional_edges("analyzer", lambda state: END if state["over"] else "planner", ["planner", END])
    return graph.compile()

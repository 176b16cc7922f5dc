"""The planner -> supervisor -> analyzer loop. Start with `graph.py`, and the three agents that it names."""

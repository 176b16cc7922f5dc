"""The planner -> supervisor -> analyzer loop, and the Dragon runtime under it."""

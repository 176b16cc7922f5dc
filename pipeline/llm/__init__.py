"""A language model as planner and as judge. Neither can hold a campaign up for longer than `llm.timeout_s`."""

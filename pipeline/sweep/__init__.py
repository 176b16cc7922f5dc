"""The outer layer: Parsl submits jobs and gathers their results."""

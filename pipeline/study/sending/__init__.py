"""Turning a function that exists only in this Python session into a file that jobs can load."""

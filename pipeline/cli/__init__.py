"""The command line. Each command is a module with `add_arguments` and `run`, and only the chosen one is imported."""

import argparse
import contextlib
import importlib
import sys
from collections.abc import Sequence

from pipeline.errors import InputError, PipelineError, is_full_disk
from pipeline.logs import log_to_stderr, output_may_close

COMMANDS = {
    "sweep": "Run a sweep on a site. The same command again resumes it.",
    "campaign": "Run a study's campaigns here, in this allocation, without Parsl.",
    "check": "Test a site and a study from the login node and, with --submit, in one short job.",
    "try": "Apply a study's patterns and rules to an old log: see what is read, and where it would stop.",
    "status": "Show each campaign's job, round, best score and aborts.",
    "cancel": "Stop a sweep's driver and end all of its jobs.",
    "abort": "Stop one run that is live or waiting. The campaign goes on.",
    "report": "Write the summary, the tables and report.html from what there is now.",
    "replay": "Apply other thresholds or rules to the recorded traces.",
    "rerun": "Run a campaign's champion, or another run, again: alone, here and with its seed. See DIR/reruns.",
}
_MODULES = {"try": "try_log"}  # The others are named after their command.
# These do their work though nobody reads their output. The others have nothing left to do then.
_WRITE_RESULTS = ("sweep", "campaign", "cancel", "report", "rerun")


def main(arguments: Sequence[str]) -> int:
    """Run a command. 0: all campaigns are done. 1: some are not. 2: bad input. 130: Ctrl-C."""
    log_to_stderr()
    name, parser = _choose_command(arguments)
    with output_may_close() if name in _WRITE_RESULTS else contextlib.nullcontext():
        return _run(name, parser, arguments[1:])


def _run(name: str, parser: argparse.ArgumentParser, arguments: Sequence[str]) -> int:
    try:
        command = importlib.import_module(f"{__name__}.{_MODULES.get(name, name)}")
        command.add_arguments(parser)
        code: int = command.run(parser.parse_intermixed_args(arguments))  # Options may stand before STUDY.
    except (PipelineError, OSError) as error:
        advice = ". Make room, and run the same command again." if is_full_disk(error) else ""
        print(f"error: {error}{advice}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130
    return code


def _choose_command(arguments: Sequence[str]) -> tuple[str, argparse.ArgumentParser]:
    """The command that the first argument names, and its parser, which has no arguments yet."""
    top = argparse.ArgumentParser(prog="python -m pipeline", description="Self-driving optimisation campaigns.")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    parsers = {name: commands.add_parser(name, help=text, description=text) for name, text in COMMANDS.items()}
    name = top.parse_args(arguments[:1]).command
    return name, parsers[name]

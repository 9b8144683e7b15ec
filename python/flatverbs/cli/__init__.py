"""The `flatverbs` command. Each subcommand is a module with `describe` and `run`."""

from __future__ import annotations

import argparse
import os
import signal
import sys
from collections.abc import Sequence

from .. import DecodeError, Error, InvalidArgument, __version__
from . import _devices, _doctor, _endpoint, _exec, _ping
from ._common import BAD_INPUT, FAILED, complain, print_json

__all__ = ["main"]

_COMMANDS = {
    "devices": _devices,
    "doctor": _doctor,
    "endpoint": _endpoint,
    "ping": _ping,
    "exec": _exec,
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="flatverbs",
        description="Look at RDMA devices, test them, and run verbs programs without one.",
        epilog="Exit status: 0 on success, 1 on failure, 2 for bad usage or input.",
        allow_abbrev=False,  # or each new option could break somebody's script
    )
    parser.add_argument("--version", action="version", version=f"flatverbs {__version__}")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.SUMMARY, allow_abbrev=False)
        module.describe(command)
        if module is not _exec:
            # No default here, or it would undo a --json from before the command's name.
            command.add_argument(
                "--json", action="store_true", default=argparse.SUPPRESS, help="print JSON"
            )
    return parser


def _run(arguments: argparse.Namespace) -> int:
    try:
        status: int = _COMMANDS[arguments.command].run(arguments)
    except Error as error:
        complain(str(error))
        if arguments.json:
            print_json({"error": str(error), "errno": error.errno})
        status = BAD_INPUT if isinstance(error, DecodeError | InvalidArgument) else FAILED
    if sys.stdout:
        sys.stdout.flush()
    return status


def _discard_output() -> None:
    """Python would try to write it again as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command line, by default the process's, and returns the exit status."""
    try:
        return _run(_parser().parse_args(argv))
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as in `flatverbs devices | head -1`
        _discard_output()
        return 128 + signal.SIGPIPE
    except OSError as error:
        complain(f"cannot finish: {error}")
        _discard_output()
        return FAILED

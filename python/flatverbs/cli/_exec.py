"""`flatverbs exec`."""

from __future__ import annotations

import argparse
import fcntl
import os
import signal

from .. import InvalidArgument, Unsupported, get_library_dir
from ._common import complain

SUMMARY = "run a program that is linked to libibverbs or librdmacm on soft0"

_PRELOAD = "libflatverbs-preload.so"
_NOT_EXECUTABLE, _NOT_FOUND = 126, 127
_QUIET_DESCRIPTOR = 200  # above those that shell scripts redirect


def describe(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] -- PROGRAM [ARGUMENT ...]"
    parser.description = (
        "Become PROGRAM, with the embedded device soft0 in place of the machine's RDMA devices. "
        "Exits as PROGRAM does, or with 127 if it is not found and 126 if it cannot be run."
    )
    parser.add_argument("program", nargs=argparse.REMAINDER, help="the program and its arguments")


def _prepend(environment: dict[str, str], name: str, value: str) -> None:
    environment[name] = ":".join(filter(None, [value, environment.get(name)]))


def preloading(folder: str, environment: dict[str, str]) -> dict[str, str]:
    """Returns `environment`, with the library in `folder` first in LD_PRELOAD.

    The loader has no quoting. It splits LD_PRELOAD at spaces and colons, and LD_LIBRARY_PATH at
    colons and semicolons, and expands `$` in both.
    """
    environment = dict(environment)
    if set(folder) & set(":;$"):
        # By our process's number, which exec keeps, so children that close descriptors find it too.
        opened = os.open(folder, os.O_PATH)
        folder = f"/proc/{os.getpid()}/fd/{fcntl.fcntl(opened, fcntl.F_DUPFD, _QUIET_DESCRIPTOR)}"
        os.close(opened)
    elif " " in folder:
        _prepend(environment, "LD_LIBRARY_PATH", folder)
        folder = ""
    _prepend(environment, "LD_PRELOAD", os.path.join(folder, _PRELOAD))
    return environment


def run(arguments: argparse.Namespace) -> int:
    command = arguments.program[1:] if arguments.program[:1] == ["--"] else arguments.program
    if not command or not command[0]:
        raise InvalidArgument("exec needs a program, as in: flatverbs exec -- ibv_devinfo")
    folder = get_library_dir()
    if not os.path.isfile(os.path.join(folder, _PRELOAD)):
        raise Unsupported(f"{_PRELOAD} is missing from {folder}; install flatverbs again")
    # Python ignores these, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, preloading(folder, dict(os.environ)))
    except OSError as error:
        complain(f"cannot run {command[0]!r}: {error.strerror}")
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE

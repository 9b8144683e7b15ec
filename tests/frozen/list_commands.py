"""Lists the command line: each command, and what each of its options and arguments takes."""

import argparse
from collections.abc import Iterator

from listing import Listing

REQUIRED = ", required"


def _entries(path: str, parser: argparse.ArgumentParser) -> Iterator[tuple[str, str]]:
    yield path, ""
    place = 0
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, command in action.choices.items():
                yield from _entries(f"{path} {name}", command)
            continue
        # argparse's own `required` differs between versions of Python for a positional.
        if action.option_strings:
            names, required = action.option_strings, action.required
        else:
            place += 1
            names, required = [f"argument {place}"], action.nargs in (None, "+")
        shape = f"takes {1 if action.nargs is None else action.nargs}"
        if action.nargs != 0 and action.default not in (None, []):
            shape += f", default {action.default}"
        if names[1:]:
            yield f"{path} {' = '.join(names[:2])}", ""
        for name in names:
            yield f"{path} {name}", shape + REQUIRED * required
        yield from ((f"{path} {names[-1]} {each}", "") for each in action.choices or ())


def listing() -> Listing:
    from flatverbs.cli import _parser

    return dict(_entries("flatverbs", _parser()))


def tolerates(name: str, frozen: Listing, now: Listing) -> bool:
    """New commands and choices are fine, and so are options that an old command can do without."""
    command = " ".join(name.split()[:2])
    is_of_a_new_command = command not in frozen and not command.startswith("flatverbs -")
    return name not in frozen and (is_of_a_new_command or not now[name].endswith(REQUIRED))

"""What the subcommands share."""

from __future__ import annotations

import argparse
import json
import sys

OK, FAILED, BAD_INPUT = 0, 1, 2


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def complain(message: str) -> None:
    print(f"flatverbs: {message}", file=sys.stderr)


def add_choice_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-d",
        "--device",
        "--ib-dev",
        metavar="LIST",
        help="choose among these, as in mlx5_0:1,mlx5_1 or ^mlx5_2 (default: FLATVERBS_DEVICE)",
    )
    parser.add_argument(
        "-g",
        "--gid",
        "--gid-idx",
        help="the GID's index, network device or subnet (default: FLATVERBS_GID, else the best)",
    )

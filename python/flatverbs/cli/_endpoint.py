"""`flatverbs endpoint`."""

from __future__ import annotations

import argparse
import json
import os
import re
import sys

from .. import DecodeError, Endpoint, EndpointFlags, InvalidArgument
from .._endpoint import FORMATS
from .._native import lib
from ._common import OK, print_json

SUMMARY = "decode an endpoint, or convert it to another format"

_NATIVE_BYTES = re.compile(rb"FV[A-Z][\x01-\x08]")
_AROUND_HEX = re.compile(r"\b0[xX]|[\s\"'`,:]")
_WHOLE_BYTES = re.compile(r"([0-9a-fA-F]{2})*")


def describe(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Read one endpoint: a line of flatverbs, the output of ibv_rc_pingpong or perftest, "
        "JSON, or a format's bytes. Print its fields, or convert it."
    )
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "text", nargs="*", default=[], help="the endpoint (default: standard input)"
    )
    source.add_argument("-f", "--file", help="read it from this file")
    parser.add_argument(
        "--from",
        dest="source",
        choices=FORMATS,
        help="the input is this format's bytes, as they are or in hexadecimal",
    )
    parser.add_argument(
        "--to",
        choices=("text", *FORMATS),
        help="print flatverbs' one-line text, or this format's bytes in hexadecimal",
    )
    parser.add_argument("--raw", action="store_true", help="with --to: write the bytes as they are")


def _read(arguments: argparse.Namespace) -> bytes:
    """One byte beyond the limit is enough for the library to refuse an endless input."""
    if arguments.text and arguments.text != ["-"]:
        return os.fsencode(" ".join(arguments.text))
    from_stdin = arguments.file in (None, "-")
    if from_stdin and os.isatty(0):
        print("Paste the endpoint, then press Ctrl-D.", file=sys.stderr)
    try:
        with open(0 if from_stdin else arguments.file, "rb", closefd=not from_stdin) as file:
            return file.read(lib.FV_PARSE_MAX + 1)
    except OSError as error:
        where = "standard input" if from_stdin else repr(arguments.file)
        raise InvalidArgument(f"cannot read {where}: {error.strerror}") from None


def _text(data: bytes) -> str:
    if len(data) > lib.FV_PARSE_MAX:
        raise DecodeError("the input is too long: it has over 64 KiB")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise DecodeError(f"the input is not Unicode text ({error}); save it as UTF-8") from None


def _from_hex(text: str) -> bytes:
    """Returns nothing unless each group of digits is whole bytes, as a decimal list's are not."""
    groups = _AROUND_HEX.split(text)
    return bytes.fromhex("".join(groups)) if all(map(_WHOLE_BYTES.fullmatch, groups)) else b""


def _decode_format(data: bytes, format: str) -> Endpoint:
    try:
        return Endpoint.from_bytes(data, format)
    except DecodeError as as_bytes:
        try:
            text = _text(data)
        except DecodeError as as_text:
            raise DecodeError(f"{as_bytes}; and {as_text}") from None
        if format == "pingpong" and text.count(":") == 3:  # as text, it has lost its NUL
            return Endpoint.parse(text)
        if not (decoded := _from_hex(text)):
            raise
    return Endpoint.from_bytes(decoded, format)


def _decode(data: bytes, format: str | None) -> Endpoint:
    if format:
        return _decode_format(data, format)
    return Endpoint.from_bytes(data) if _NATIVE_BYTES.match(data) else Endpoint.parse(_text(data))


def _show(endpoint: Endpoint) -> None:
    flags = [
        name.lower() for name, bit in EndpointFlags.__members__.items() if endpoint.flags & bit
    ]
    notes = {
        "qp_num": f"{endpoint.qp_num:#08x}",
        "lid": f"{endpoint.lid:#06x}",
        "psn": f"{endpoint.psn:#08x}",
        "flags": ", ".join(flags) or "none",
    }
    for name, value in endpoint.to_dict().items():
        note = notes.get(name, "" if value else "unknown")
        print(f"{name:<14}{value}{f' ({note})' if note else ''}")
    print(f"{'text':<14}{endpoint}")


def run(arguments: argparse.Namespace) -> int:
    if arguments.raw and (arguments.json or arguments.to not in FORMATS):
        raise InvalidArgument(f"--raw needs --to with one of {', '.join(FORMATS)}, and no --json")
    endpoint = _decode(_read(arguments), arguments.source)
    converted = {name: endpoint._printed(name) for name in ("text", arguments.to) if name}

    if arguments.raw:
        sys.stdout.buffer.write(endpoint.to_bytes(arguments.to))
    elif arguments.json:
        print_json(endpoint.to_dict() | converted)
    elif arguments.to:
        print(converted[arguments.to])
    else:
        _show(endpoint)
    return OK

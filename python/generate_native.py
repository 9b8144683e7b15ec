"""Writes the C source of `flatverbs._native`, whose declarations are the public headers.

Usage: generate_native.py INCLUDE_DIR OUTPUT
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from cffi import FFI

COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
CPLUSPLUS_ONLY = re.compile(r"#ifdef __cplusplus.*?#endif", re.DOTALL)
OUR_INCLUDE = re.compile(r"#include <(flatverbs/[\w/]+\.h)>")
CONSTANT = re.compile(r"#define +\w+ +\S")

# The library returns its errno, so CFFI need not carry the thread's across every call.
PREAMBLE = """
#include <flatverbs.h>
#undef _cffi_restore_errno
#undef _cffi_save_errno
#define _cffi_restore_errno()
#define _cffi_save_errno()
"""


def declarations(include_dir: Path, header: str, seen: set[str]) -> Iterator[str]:
    """Yields the lines of `header` that CFFI reads, with those of the headers that it includes."""
    if header in seen:
        return
    seen.add(header)
    text = (include_dir / header).read_text(encoding="utf-8").replace("\\\n", "")
    for line in CPLUSPLUS_ONLY.sub("", COMMENT.sub("", text)).splitlines():
        if included := OUR_INCLUDE.match(line):
            yield from declarations(include_dir, included[1], seen)
        elif CONSTANT.match(line) or not line.startswith("#"):
            yield line


def main(include_dir: str, output: str) -> None:
    ffi = FFI()
    ffi.cdef("\n".join(declarations(Path(include_dir), "flatverbs.h", set())))
    ffi.set_source("flatverbs._native", PREAMBLE)
    ffi.emit_c_code(output)


if __name__ == "__main__":
    main(*sys.argv[1:])

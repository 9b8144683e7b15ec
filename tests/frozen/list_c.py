"""Lists the C headers as the compiler saw them when it built the Python package.

abidiff sees no macros, no struct that no function names, such as the flow specifications, and no
function that the compiler has merged with an identical one.
"""

import re
from collections.abc import Iterator
from typing import Any

from listing import Listing

GROWS = ", may grow"


def listing() -> Listing:
    from flatverbs._native import ffi, lib

    members = {name: getattr(lib, name) for name in dir(lib) if name.lower().startswith("fv_")}
    functions = {name: ffi.typeof(each) for name, each in members.items() if callable(each)}
    # A query ends with the size of the last struct that it takes, but for fv_query_qp()'s `init`.
    init = ffi.typeof("fv_qp_init *")
    queried = {
        [each.item for each in function.args if each.kind == "pointer" and each is not init][-1]
        for name, function in functions.items()
        if re.search("query|survey", name) and function.cname.endswith(", size_t)")
    }

    def layout(name: str) -> Iterator[tuple[str, str]]:
        kind: Any = ffi.typeof(name)
        try:
            size = ffi.sizeof(kind)
        except ffi.error:
            yield name, "opaque"
            return
        first, field = kind.fields[0]
        grows = kind in queried or (first, field.type.cname) == ("size", "size_t")
        yield name, f"size {size}, alignment {ffi.alignof(kind)}{GROWS * grows}"
        for label, field in kind.fields:
            yield f"{name}.{label}", f"{field.type.cname} at {field.offset}"

    return {
        **{name: hex(each) for name, each in members.items() if not callable(each)},
        **{f"{name}()": kind.cname.replace("(*)", " ", 1) for name, kind in functions.items()},
        **{key: shape for name in ffi.list_types()[0] for key, shape in layout(name)},
    }


def growing(listing: Listing) -> list[str]:
    return [name for name, shape in listing.items() if shape.endswith(GROWS)]


def _numbers(shape: str) -> list[int]:
    return [int(number) for number in re.findall(r"\b\d+\b", shape)]


def tolerates(name: str, frozen: Listing, now: Listing) -> bool:
    """New names are fine. A struct whose size the caller states may gain fields past its end."""
    struct, _, field = name.partition(".")
    if struct not in frozen:
        return True
    if struct not in growing(frozen) or struct not in growing(now):
        return False
    size, alignment = _numbers(frozen[struct])
    if field:
        # Not in the padding, where an old program may have left anything.
        return name not in frozen and _numbers(now[name])[-1] >= size
    new_size, new_alignment = _numbers(now[struct])
    return new_size > size and new_alignment == alignment

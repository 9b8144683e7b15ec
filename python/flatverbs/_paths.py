"""Where the package keeps what a C extension needs in order to share its library."""

import os

from . import _native


def _beside_native(folder: str) -> str:
    return os.path.join(os.path.dirname(os.path.abspath(_native.__file__)), folder)


def get_include() -> str:
    """Returns the folder that holds `flatverbs.h`, for a compiler's `-I`."""
    return _beside_native("include")


def get_library_dir() -> str:
    """Returns the folder that holds `libflatverbs.so.1`, for a linker's `-L` and `-rpath`."""
    return _beside_native("lib")

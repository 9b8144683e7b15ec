"""The C ABI through CFFI, generated from the public headers."""

from typing import Any

ffi: Any
lib: Any

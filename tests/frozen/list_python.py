"""Lists the installed Python package: names, bases, signatures, and the values of constants.

A member stands under the first public class that declares it. Special methods are left to the tests
that run the manual's code.
"""

import ast
import enum
import importlib
import inspect
import pkgutil
import re
from collections.abc import Iterator
from types import FunctionType, GenericAlias, MethodDescriptorType
from typing import Any

from listing import Listing

Entries = Iterator[tuple[str, str]]

# The library makes these and a program only receives them, so their constructors are private.
RECEIVED = re.compile(
    r"Connection|Device|Group|Listener|Message|Operation|Poller|Region(Slice)?"
    r"|(Remote)?(Blocks|Tensors)|\w*Event|\w+Caps?|(Device|Port|SRQ)Attr|GidEntry|SendRequest"
    r"|UDParam|WC"
)


def _is_ours(thing: Any) -> bool:
    return str(thing.__module__).partition(".")[0] == "flatverbs"


def _is_public(name: str) -> bool:
    return not name.startswith("_")


class _Source(str):
    """Shows as itself in a signature."""

    __repr__ = str.__str__


def _value(value: Any) -> _Source:
    """The same on every version of Python, and a valid expression."""
    if isinstance(value, enum.Enum):
        value = value.value
    plain = value is None or value == () or type(value) in (bool, int, float, str, bytes)
    return _Source(repr(value) if plain else "...")


def _signature(function: Any) -> str:
    parameters = [
        each.replace(
            annotation=each.empty,
            default=each.empty if each.default is each.empty else _value(each.default),
        )
        for each in inspect.signature(function).parameters.values()
        if each.name not in ("self", "cls") and _is_public(each.name)
    ]
    keyword = "async def" if inspect.iscoroutinefunction(function) else "def"
    return f"{keyword}{inspect.Signature(parameters)}"


def _members(owner: type) -> Entries:
    yield from ((name, "attribute") for name in inspect.get_annotations(owner))
    for name, member in vars(owner).items():
        function = getattr(member, "__func__", member)
        if not _is_public(name):
            continue
        if isinstance(function, FunctionType | MethodDescriptorType):
            yield name, ("" if function is member else "static ") + _signature(function)
        else:
            yield name, "attribute"
        if isinstance(member, property) and member.fset:
            yield f"{name} =", ""


def _is_exported(kind: type) -> bool:
    """Whether a program can name the class: it is built in, or in a public module's `__all__`."""
    package = kind.__module__.partition("._")[0]
    names = getattr(importlib.import_module(package), "__all__", ())
    return package == "builtins" or (_is_ours(kind) and kind.__name__ in names)


def _class(path: str, kind: type) -> Entries:
    yield path, "class"
    if issubclass(kind, enum.Enum):
        yield from ((f"{path}.{name}", _value(each)) for name, each in kind.__members__.items())
        return
    bases = list(filter(_is_exported, kind.__mro__[1:-1]))
    for base in bases:
        if not any(base in other.__mro__[1:] for other in bases):
            yield f"{path}({base.__name__})", ""
    made_here = any(map(inspect.isfunction, (kind.__init__, kind.__new__)))
    if made_here and not RECEIVED.fullmatch(kind.__name__):
        yield f"{path}()", _signature(kind)
    for owner in filter(_is_ours, reversed(kind.__mro__)):
        if not any(owner in base.__mro__ for base in bases):
            yield from ((f"{path}.{n}", shape) for n, shape in _members(owner) if _is_public(n))


def _module(path: str) -> Entries:
    module = importlib.import_module(path)
    yield path, "module"
    own = (name for name, each in vars(module).items() if inspect.getmodule(each) is module)
    for name in getattr(module, "__all__", None) or filter(_is_public, own):
        member = getattr(module, name)
        if inspect.isclass(member) and not isinstance(member, GenericAlias):
            yield from _class(f"{path}.{name}", member)
        elif inspect.isfunction(member):
            yield f"{path}.{name}", _signature(member)
        elif not inspect.ismodule(member):
            yield f"{path}.{name}", _value(member)
    for each in pkgutil.iter_modules(getattr(module, "__path__", [])):
        if _is_public(each.name) and each.name != "cli":
            yield from _module(f"{path}.{each.name}")


def listing() -> Listing:
    return dict(_module("flatverbs"))


def _parameters(shape: str) -> tuple[str, list[tuple[str, str, str | None]]]:
    """The kind of a callable, and each parameter's kind, name and default."""
    kind, _, rest = shape.partition("def(")
    (function,) = ast.parse(f"def f({rest}: pass").body
    assert isinstance(function, ast.FunctionDef)
    given = function.args
    positional = [("position", "") for _ in given.posonlyargs]
    positional += [("either", each.arg) for each in given.args]
    keywords = [("keyword", each.arg) for each in given.kwonlyargs]
    defaults = [None] * (len(positional) - len(given.defaults)) + given.defaults + given.kw_defaults
    parameters = [
        (*each, ast.unparse(default) if default else None)
        for each, default in zip(positional + keywords, defaults, strict=True)
    ]
    stars = [("*", given.vararg), ("**", given.kwarg)]
    return kind, parameters + [(star, "", "") for star, present in stars if present]


def tolerates(name: str, frozen: Listing, now: Listing) -> bool:
    """New names are fine, and so are new optional parameters that move no old one."""
    if name not in frozen:
        return True
    if "def(" not in frozen[name] or "def(" not in now[name]:
        return False
    (old_kind, old), (new_kind, new) = _parameters(frozen[name]), _parameters(now[name])
    by_place = [each for each in old if each[0] in ("position", "either", "*")]
    return (
        old_kind == new_kind
        and set(old) <= set(new)
        and [each for each in new if each[0] not in ("keyword", "**")][: len(by_place)] == by_place
        and all(default is not None for _, _, default in set(new) - set(old))
    )

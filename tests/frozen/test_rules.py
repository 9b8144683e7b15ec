"""What counts as an addition, and what as a break."""

import argparse
import subprocess
import sys
from pathlib import Path

import abi
import list_c
import list_commands
import list_python
import list_rust
import pytest
from listing import compare

ROOT = Path(__file__).resolve().parents[2]

C = {
    "FV_ONE": "0x1",
    "fv_call()": "int (uint32_t)",
    "fv_fixed": "size 16, alignment 8",
    "fv_fixed.a": "uint64_t at 0",
    "fv_sized": "size 16, alignment 8, may grow",
    "fv_sized.size": "size_t at 0",
    "fv_sized.a": "uint32_t at 8",
}


def verdict(frozen, now, tolerates):
    breaks, additions = compare(frozen, now, tolerates)
    return "break" if breaks else "addition" if additions else "same"


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, "same"),
        ({"FV_TWO": "0x2", "fv_other()": "int ()"}, "addition"),
        ({"fv_new": "size 4, alignment 4", "fv_new.a": "int at 0"}, "addition"),
        ({"fv_sized": "size 24, alignment 8, may grow", "fv_sized.b": "int at 16"}, "addition"),
        ({"FV_ONE": None}, "break"),
        ({"FV_ONE": "0x2"}, "break"),
        ({"fv_call()": "int (uint64_t)"}, "break"),
        ({"fv_fixed.b": "int at 8"}, "break"),
        ({"fv_fixed": "size 24, alignment 8"}, "break"),
        ({"fv_sized.b": "int at 12"}, "break"),
        ({"fv_sized.a": "uint32_t at 16"}, "break"),
        ({"fv_sized": "size 8, alignment 8, may grow"}, "break"),
        ({"fv_sized": "size 32, alignment 16, may grow"}, "break"),
    ],
)
def test_c(change, expected):
    now = {name: shape for name, shape in (C | change).items() if shape}
    assert verdict(C, now, list_c.tolerates) == expected


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ("def(a, b=1, *, c=None)", "same"),
        ("def(a, b=1, d=2, *, c=None)", "addition"),
        ("def(a, b=1, *, d=2, c=None, **options)", "addition"),
        ("def(a, d=2, b=1, *, c=None)", "break"),
        ("def(a, b=1, *, c=None, d)", "break"),
        ("def(a, b=2, *, c=None)", "break"),
        ("def(x, b=1, *, c=None)", "break"),
        ("def(a, /, b=1, *, c=None)", "break"),
        ("def(a, *, b=1, c=None)", "break"),
        ("def(a, b=1)", "break"),
        ("async def(a, b=1, *, c=None)", "break"),
        ("attribute", "break"),
    ],
)
def test_python(shape, expected):
    frozen = {"f": "def(a, b=1, *, c=None)"}
    assert verdict(frozen, {"f": shape}, list_python.tolerates) == expected


def commands_with(*flags, command="ping", **settings):
    parser = argparse.ArgumentParser()
    commands = parser.add_subparsers()
    ping = commands.add_parser("ping")
    if flags[0] not in ("-m", "--mtu"):
        ping.add_argument("-m", "--mtu", choices=(1, 2), default=1)
    (ping if command == "ping" else commands.add_parser(command)).add_argument(*flags, **settings)
    return dict(list_commands._entries("flatverbs", parser))


@pytest.mark.parametrize(
    ("flags", "settings", "expected"),
    [
        (("-m", "--mtu"), {"choices": (1, 2), "default": 1, "help": "reworded"}, "same"),
        (("-m", "--mtu"), {"choices": (1, 2, 3), "default": 1}, "addition"),
        (("--new",), {}, "addition"),
        (("host",), {"nargs": "?"}, "addition"),
        (("host",), {"command": "new"}, "addition"),
        (("host",), {}, "break"),
        (("--new",), {"required": True}, "break"),
        (("--mtu",), {"choices": (1, 2), "default": 1}, "break"),
        (("-m", "--mtu"), {"choices": (1,), "default": 1}, "break"),
        (("-m", "--mtu"), {"choices": (1, 2), "default": 2}, "break"),
        (("-m", "--mtu"), {"action": "store_true"}, "break"),
    ],
)
def test_commands(flags, settings, expected):
    frozen = commands_with("-m", "--mtu", choices=(1, 2), default=1)
    assert verdict(frozen, commands_with(*flags, **settings), list_commands.tolerates) == expected


def test_the_rust_listing_leaves_out_the_standard_librarys_methods(tmp_path):
    """They come through Deref, and differ between compilers."""
    (tmp_path / "ours.rs").write_text("""
        pub struct Bytes(Vec<u8>);
        impl Bytes { pub fn own(&self, n: u8) {} }
        impl std::ops::Deref for Bytes { type Target = [u8]; fn deref(&self) -> &[u8] { &self.0 } }
    """)
    subprocess.run(["rustdoc", "ours.rs"], cwd=tmp_path, check=True)
    page = (tmp_path / "doc/ours/struct.Bytes.html").read_text(encoding="utf-8")
    assert [code for code in list_rust._item(page) if "fn " in code] == [
        "impl Bytes { pub fn own(&self, n: u8) }"
    ]


HEADER = "struct fixed { int a; }; struct sized { long size; int a, b; }; struct handle;"
SOURCE = """
    #include <flatverbs/api.h>
    struct handle { int inside; };
    int fv_call(struct fixed *f, struct sized *s, struct handle *h, int n) { return n; }
    int fv_last(void) { return 1; }
"""


def dump_of(folder, old="", new=""):
    """Builds a small library, in whose sources `old` has become `new`."""
    (folder / "include/flatverbs").mkdir(parents=True)
    (folder / "include/flatverbs/api.h").write_text(HEADER.replace(old, new))
    (folder / "api.c").write_text(SOURCE.replace(old, new))
    script = abi.version_script({"fv_call": "FLATVERBS_1.0", "fv_last": "FLATVERBS_1.0"})
    (folder / "api.map").write_text(script.replace(old, new))
    flags = "-g", "-shared", "-fPIC", "-Iinclude", "-Wl,--version-script=api.map"
    subprocess.run(["cc", *flags, "api.c", "-o", "api.so"], cwd=folder, check=True)
    return abi.dump(folder / "api.so")


@pytest.mark.parametrize(
    ("old", "new", "is_break"),
    [
        ("int inside;", "char inside[99];", False),
        ("int a, b;", "int a, b; long c;", False),
        ("return 1; }", "return 1; } int fv_new(void) { return 2; }", False),
        ("{ int a; }", "{ int a, b; }", True),
        ("int n)", "long n)", True),
        ("fv_last", "fv_final", True),
        ("FLATVERBS_1.0", "FLATVERBS_1.1", True),
    ],
)
def test_abidiff(old, new, is_break, tmp_path):
    frozen = tmp_path / "frozen.abi"
    frozen.write_text(dump_of(tmp_path / "old"))
    now = dump_of(tmp_path / "new", old, new)
    assert bool(abi.breaks(frozen, now, ["sized"], tmp_path)) == is_break


def test_the_golden_bytes_are_those_of_the_manuals_layouts():
    made = subprocess.check_output([sys.executable, ROOT / "tests/vectors/make_wire.py"])
    assert made == (ROOT / "tests/vectors/wire.json").read_bytes()

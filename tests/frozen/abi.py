"""The shared library itself: its dump, and the version script that lists what it exports."""

import re
import subprocess
import sys
from pathlib import Path

# Where the version script puts a function that no release has yet.
UNFROZEN = "FLATVERBS_NEXT"

PREAMBLE = "/* Written by tests/frozen/freeze.py. A node that has been released never changes. */\n"
EPILOGUE = f"""
/* New functions wait here for `make freeze`, and the tests fail while any does. */
{UNFROZEN} {{
    global: fv_*;
    local: *;
}};
"""

PRIVATE_TYPES = Path(__file__).with_name("private.abignore")
DUMP_OPTIONS = (
    "--drop-undefined-syms",
    "--no-comp-dir-path",
    "--no-corpus-path",
    "--no-elf-needed",
    "--no-parameter-names",
    "--no-show-locs",
    "--short-locs",
    "--type-id-style",
    "hash",
)


def exports(library: Path) -> dict[str, str]:
    """Each exported name, and its version node."""
    symbols = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True)
    return dict(re.findall(r" [^A] (\w+)@@(\S+)$", symbols, re.MULTILINE))


def version_script(nodes: dict[str, str]) -> str:
    text, parent = PREAMBLE, ""
    for node in sorted(set(nodes.values()), key=lambda n: [*map(int, re.findall(r"\d+", n))]):
        names = "".join(f"        {name};\n" for name in sorted(nodes) if nodes[name] == node)
        text += f"\n{node} {{\n    global:\n{names}}}{parent};\n"
        parent = f" {node}"
    return text + EPILOGUE


def dump(library: Path) -> str:
    command = ["abidw", *DUMP_OPTIONS, "--suppr", str(PRIVATE_TYPES), str(library)]
    text = subprocess.check_output(command, text=True)
    if "<function-decl" not in text:
        sys.exit(f"{library} has no debugging information, so its types cannot be compared")
    return text


def breaks(frozen: Path, now: str, growing: list[str], scratch: Path) -> list[str]:
    """abidiff's report, unless functions have only been added and `growing` structs have grown."""
    rules = (
        f"[suppress_type]\n  name = {name}\n  has_data_member_inserted_at = end\n"
        for name in growing
    )
    (scratch / "rules").write_text("\n".join(rules))
    (scratch / "now.abi").write_text(now)
    options = "--no-added-syms", "--no-default-suppression", "--leaf-changes-only"
    command = ["abidiff", *options, "--suppr", scratch / "rules", frozen, scratch / "now.abi"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return [f"abidiff: {done.stdout}{done.stderr}"] if done.returncode else []

"""Lists the two crates from rustdoc's pages, which also show which types are Send and Sync.

The generated half of flatverbs-sys is left out: it follows the C headers, which are listed.
"""

import html
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from listing import Listing

ROOT = Path(__file__).resolve().parents[2]

AUTO_TRAITS = re.compile(r" (Send|Sync) for ")
# What derives and macros implement for their own use, and what no program can name.
INCIDENTAL = re.compile(r"\b(PublicFlags|StructuralPartialEq|Drop) for ")
# Of a set of flags, `impl Flags` stands for the methods and operators that bitflags gives it.
OWN_TO_FLAGS = re.compile(
    r"^pub struct|pub const [A-Z]|^impl (Flags|Clone|Copy|Debug|Default|Eq|Hash|Send|Sync) for \w+$"
)

SECTION = re.compile(r'<h2 id="([^"]+)" class="[^"]*section-header')
HEADER = re.compile(r'<h([34]) class="code-header">(.*?)</h\1>', re.DOTALL)
DECLARATION = re.compile(r'<pre class="rust item-decl">(.*?)</pre>', re.DOTALL)
FIELD = re.compile(r'id="structfield\.\w+".*?<code>(.*?)</code>', re.DOTALL)


def _code(markup: str) -> str:
    """One line of Rust, however rustdoc has wrapped and decorated it."""
    markup = re.sub(r'<summary class="hideme">.*?</summary>|// [A-Z].*|ⓘ', "", markup)
    text = html.unescape(re.sub(r"<[^>]*>", "", markup.replace("<div", " <div")))
    text = re.sub(r" = \d+usize$", "", text)  # only some compilers show a constant's value
    text = re.sub(r",? ?([)}]|$)", r"\1", " ".join(text.split()))
    return re.sub(r"([({]) ", r"\1", text).replace("]pub", "] pub")


def _without_parameter_names(code: str) -> str:
    return re.sub(r"(?<=[(,])( ?)[a-z_]\w*: ", r"\1", code) if "fn " in code else code


def _item(page: str) -> Iterator[str]:
    declaration = _code(DECLARATION.findall(page)[0])
    # To an open type, members can be added. A closed one is frozen whole.
    is_open = "non_exhaustive" in declaration or "private fields" in declaration
    yield re.split(r" \{|\(/\*", declaration)[0] if is_open else declaration
    _, *parts = SECTION.split(page)
    for section, body in zip(parts[::2], parts[1::2], strict=True):
        headers = [(level, _code(markup)) for level, markup in HEADER.findall(body)]
        if is_open and section == "fields":
            yield from map(_code, FIELD.findall(body))
        elif is_open and section == "variants":
            yield from (code for _, code in headers)
        elif section == "synthetic-implementations":
            yield from (code for _, code in headers if AUTO_TRAITS.search(code) and "!" not in code)
        elif section in ("implementations", "trait-implementations", "foreign-impls"):
            block = ""
            for level, code in headers:
                block = code if level == "3" else block
                if level == "4" and (section == "implementations" or code.startswith("type ")):
                    yield f"{block} {{ {code} }}"
                elif level == "3" and section != "implementations":
                    yield code


def listing() -> Listing:
    # As tests/rust/run has it, so that one of the two finds the work done.
    command = ["cargo", "doc", "--quiet", "--locked", "--workspace", "--no-deps", "--lib"]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"RUSTDOCFLAGS": "-D warnings"}, check=True)
    found = {}
    for crate in "flatverbs", "flatverbs_sys":
        folder = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "doc" / crate
        index = (folder / "all.html").read_text(encoding="utf-8")
        for file, name in re.findall(r'<li><a href="([^"#]+\.html)">([\w:]+)</a>', index):
            if not name.lower().startswith("fv_"):
                codes = list(_item((folder / file).read_text(encoding="utf-8")))
                if any(code.startswith("impl Flags for ") for code in codes):
                    codes = list(filter(OWN_TO_FLAGS.search, codes))
                for code in codes:
                    if not INCIDENTAL.search(code):
                        found[f"{crate}::{name}\t{_without_parameter_names(code)}"] = ""
    return found


def tolerates(name: str, frozen: Listing, now: Listing) -> bool:
    """Each name holds its own shape, so any that differs is new."""
    return True

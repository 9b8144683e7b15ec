"""Makes a page of Markdown from each C header, as libclang reads it.

A comment at the margin describes all the declarations under it, up to a blank line. Doxygen would
give it to the first alone, and only if it were marked.
"""

import html
import os
import re
import subprocess
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from clang.cindex import TokenKind, TranslationUnit


@dataclass
class Lines:
    """A comment, or a run of declarations with their names."""

    first: int
    last: int
    names: list[str]


def _runs(unit: TranslationUnit, header: Path) -> list[Lines]:
    found = [
        Lines(each.extent.start.line, each.extent.end.line, [each.spelling])
        for each in unit.cursor.get_children()
        if each.spelling.lower().startswith("fv_")
        and each.location.file.name == str(header)
        and (each.kind.is_declaration() or each.kind.name == "MACRO_DEFINITION")
    ]
    whole = unit.get_extent(str(header), (0, header.stat().st_size))
    found += [
        Lines(token.extent.start.line, token.extent.end.line, [])
        for token in unit.get_tokens(extent=whole)
        if token.kind == TokenKind.COMMENT and token.location.column == 1
    ]
    runs: list[Lines] = []
    for each in sorted(found, key=lambda each: each.first):
        if runs and runs[-1].names and each.names and each.first <= runs[-1].last + 1:
            runs[-1].last = max(runs[-1].last, each.last)
            runs[-1].names += [name for name in each.names if name not in runs[-1].names]
        else:
            runs.append(each)
    return runs


def _word(match: re.Match[str]) -> str:
    word = match[0]
    if word.startswith("`"):
        return word
    if re.fullmatch(r"fv_[a-z0-9_]+\(\)", word):
        return f"[`{word}`][{word[:-2]}]"  # so the build fails if there is no such function
    return f"`{word}`" if len(word) > 1 else html.escape(word).replace("*", r"\*")


def _prose(comment: str) -> Iterator[str]:
    text = re.sub(r"^(/\*| \*(?!/)) ?| ?\*/$", "", comment, flags=re.MULTILINE)
    for paragraph in text.split("\n\n"):
        if title := re.fullmatch(r"---- (.*) ----", paragraph):
            yield f"## {title[1]}"
        elif paragraph.startswith(" "):
            yield f"```text\n{textwrap.dedent(paragraph)}\n```"
        else:
            yield re.sub(r"`[^`]*`|\w+_\w*(\(\)|\*)?|-E[A-Z]+|[<>&*]", _word, paragraph)


def _title(names: list[str]) -> str:
    shared = os.path.commonprefix(names).rpartition("_")[0]  # noqa: RUF071, they are not paths
    if len(names) > 1 and shared.startswith("FV_"):
        return f"`{shared}_*`"
    return ", ".join(f"`{name}`" for name in names[:3]) + ", …" * (len(names) > 3)


def _page(unit: TranslationUnit, header: Path) -> Iterator[str]:
    lines = header.read_text().splitlines()
    level, comment = "##", ""
    if header.parent.name == "verbs":
        yield "`fv_X` is `ibv_X`: its man page applies, with [these differences](../verbs.h)."
    for run in _runs(unit, header):
        text = "\n".join(lines[run.first - 1 : run.last])
        if run.names:
            yield f"{level} {_title(run.names)} {{#{run.names[0]}}}"
            yield "".join(f"[](){{#{name}}}" for name in run.names[1:])
            yield f"```c\n{text}\n```"
            yield from _prose(comment)
            comment = ""
        elif run.first > 1 and lines[run.last]:
            comment = text
        else:
            level = "###" if "----" in text else level
            yield from _prose(text)


def pages(include: Path) -> dict[Path, str]:
    # PyPI's libclang comes without the compiler's own headers, such as stddef.h.
    builtin = subprocess.check_output(["cc", "-print-file-name=include"], text=True).strip()
    unit = TranslationUnit.from_source(
        include / "flatverbs.h",
        ["-x", "c", f"-I{include}", f"-I{builtin}"],
        options=TranslationUnit.PARSE_DETAILED_PROCESSING_RECORD,
    )
    if errors := [str(each) for each in unit.diagnostics if each.severity >= each.Error]:
        raise SystemExit("\n".join(errors))
    return {
        header: "\n\n".join(
            [f"# {header.relative_to(include / 'flatverbs')}", *_page(unit, header)]
        )
        for header in include.glob("flatverbs/**/*.h")
    }

"""A hook of MkDocs that gives the site the repository's layout, so that one link works in both.

A link to a header or a public module leads to its source on a forge, and here to its reference.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import c_reference
import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).resolve().parents[2]
COPIED = (
    "*.md",
    "LICENSE-*",
    "docs/*.*",
    "docs/site/*.css",
    "examples/README.md",
    "tests/c/recording/README.md",
)
SECTIONS = "Functions", "Classes", "Enums", "Exceptions", "Constants and type aliases"


class Reference(File):
    """A page that is generated from the source file whose path it has."""

    def is_documentation_page(self) -> bool:
        return True


def section_of(member: griffe.Object | griffe.Alias) -> str:
    if not member.is_class:
        return "Functions" if member.is_function else "Constants and type aliases"
    bases = " ".join(str(base) for each in (member, *member.mro()) for base in each.bases)
    return "Exceptions" if "Exception" in bases else "Enums" if "enum." in bases else "Classes"


def entry(path: str, **options: object) -> str:
    return f"::: {path}\n    options: {options}"


def module_page(module: griffe.Module) -> Iterator[str]:
    frozen = (ROOT / "tests/frozen/python.txt").read_text()
    members = [each for each in module.members.values() if each.is_public and not each.is_module]
    yield f"# {module.path}"
    yield entry(module.path, members=False, show_root_heading=False)
    for section in SECTIONS:
        if paths := sorted(each.path for each in members if section_of(each) == section):
            yield f"## {section}"
        for path in paths:
            yield entry(
                path,
                merge_init_into_class=f"{path}():" in frozen,  # any other constructor is private
                show_attribute_values=section != "Classes",
                show_bases=section == "Exceptions",
            )


def public_modules(module: griffe.Module) -> Iterator[griffe.Module]:
    yield module
    for name, each in module.members.items():
        if not each.is_alias and each.is_module and not name.startswith("_") and name != "cli":
            yield from public_modules(each)


def on_page_markdown(markdown: str, **_: object) -> str:
    """Drops the lines of Rust's examples that only set up their tests, as rustdoc does."""

    def shown(block: re.Match[str]) -> str:
        return re.sub(r"^# .*\n", "", block[0], flags=re.MULTILINE)

    return re.sub(r"^```rust.*?^```", shown, markdown, flags=re.MULTILINE | re.DOTALL)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    site = Files(file for file in files if file.src_dir != config.docs_dir)
    for path in (path for pattern in COPIED for path in ROOT.glob(pattern)):
        name = str(path.relative_to(ROOT))
        site.append(
            File(name, str(ROOT), config.site_dir, False, inclusion=InclusionLevel.INCLUDED)
        )

    pages = c_reference.pages(ROOT / "include")
    package = griffe.load("flatverbs", search_paths=[ROOT / "python"], allow_inspection=False)
    for module in public_modules(package):
        pages[module.filepath] = "\n\n".join(module_page(module))
    for path, markdown in pages.items():
        name = str(path.relative_to(ROOT))
        page = Reference(name, None, config.site_dir, False, inclusion=InclusionLevel.INCLUDED)
        page.name = "index" if path.name == "__init__.py" else path.stem
        page.content_string = markdown
        site.append(page)
    return site

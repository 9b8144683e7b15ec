"""The site that `make docs` has built has an entry for every name of the frozen API."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.mark.parametrize(
    ("listing", "name", "pages", "known"),
    [
        ("c.txt", r"^(\w+)(?:\(\))?:", "include", "fv_connection_wait"),
        ("python.txt", r"^([\w.]+(?<!__)):", "python", "flatverbs.verbs.QP.post_send"),
    ],
    ids=["c", "python"],
)
def test_every_public_name_has_an_anchor(listing, name, pages, known):
    names = set(re.findall(name, (ROOT / "tests/frozen" / listing).read_text(), re.MULTILINE))
    assert known in names
    html = "".join(page.read_text() for page in (ROOT / "build/site" / pages).rglob("*.html"))
    assert sorted(names - set(re.findall(r' id="([^"]+)"', html))) == []

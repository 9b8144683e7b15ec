"""Every public function of rdma-core's headers has a flat twin, or a stated reason for none."""

import ctypes
import os
import re
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.host

# The two converters whose names do not start with ibv_.
IRREGULAR = {"mult_to_ibv_rate": "fv_mult_to_rate", "mbps_to_ibv_rate": "fv_mbps_to_rate"}


def functions_in(header):
    """The public functions that a header declares or defines: what has ( at the top level."""
    text = re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.S).replace("\\\n", "")
    text = re.sub(r"^\s*#.*$", "", text, flags=re.M)
    text = re.sub(r'extern "C" \{', "", text)
    while (outer := re.sub(r"\{[^{}]*\}", ";", text)) != text:
        text = outer
    return set(re.findall(r"\b((?:ibv|rdma|[a-z]+_to_ibv)_\w+)\s*\(", text))


def native_functions(prefix):
    headers = ["infiniband/verbs.h", "rdma/rdma_cma.h", "rdma/rdma_verbs.h"]
    return set().union(*(functions_in(Path(prefix, "include", name)) for name in headers))


def twin_of(name):
    return IRREGULAR.get(name) or re.sub("^ibv_", "fv_", re.sub("^rdma_", "fv_cm_", name))


@pytest.fixture(scope="module")
def omitted(root):
    section = (root / "docs/verbs.md").read_text().split("## Functions with no wrapper")[1]
    rows = re.findall(r"^\| (`.*?) \| \S.* \|$", section.split("\n## ")[0], flags=re.M)
    return {name for row in rows for name in re.findall(r"`(\w+)`", row)}


@pytest.fixture(scope="module")
def has_twin(root, built):
    """Whether the twin is both declared and exported."""
    library = ctypes.CDLL(str(built("libflatverbs.so.1")))
    include = root / "include"
    declared = subprocess.check_output(
        ["cc", "-E", "-I", include, include / "flatverbs.h"], text=True
    )
    return lambda name: f"{twin_of(name)}(" in declared and hasattr(library, twin_of(name))


@pytest.fixture
def newest():
    return os.environ.get("FLATVERBS_RDMA_CORE_NEW") or pytest.skip("no FLATVERBS_RDMA_CORE_NEW")


def test_the_listing_finds_exported_inline_and_irregular_functions():
    expected = {"ibv_alloc_pd", "ibv_post_send", "ibv_reg_mr", "mult_to_ibv_rate", "rdma_listen"}
    assert expected <= native_functions("/usr")
    assert len(native_functions("/usr")) > 190


def test_every_installed_function_has_a_twin_or_a_reason(has_twin, omitted):
    assert {name for name in native_functions("/usr") if not has_twin(name)} - omitted == set()


def test_the_omissions_are_exactly_what_the_newest_release_has_beyond_us(has_twin, omitted, newest):
    assert {name for name in native_functions(newest) if not has_twin(name)} == omitted

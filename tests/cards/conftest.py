"""The vendor suite, which `scripts/suite vendors` runs on each vendor, link and rdma-core."""

import ctypes
import os
from types import SimpleNamespace

import pytest

import flatverbs as fv

if "FAKECARD_VENDOR" not in os.environ:
    raise pytest.UsageError("these tests need a card: run them under tests/testbed/fakecard")

# iWARP connects only by rdma_cm, which the rig lacks, and EFA has no reliable connections.
if os.environ["FAKECARD_LINK"] in ("iwarp", "efa"):
    collect_ignore = [
        f"test_cards_{name}.py" for name in ("options", "requests", "failing", "paths")
    ]
else:
    collect_ignore = ["test_cards_refusals.py"]


def pytest_configure(config):
    config.addinivalue_line("markers", "on(*names): runs only on this vendor, link, or both")
    if os.environ["FAKECARD_VENDOR"] != "mlx5":  # the others finish no work
        config.addinivalue_line("filterwarnings", "ignore:.*was dropped:ResourceWarning")


def pytest_collection_modifyitems(config, items):
    card = {os.environ["FAKECARD_VENDOR"], os.environ["FAKECARD_LINK"]}
    others = [i for i in items if any(not card >= set(m.args) for m in i.iter_markers("on"))]
    config.hook.pytest_deselected(items=others)
    items[:] = [item for item in items if item not in others]


@pytest.fixture
def dev():
    device = fv.open()
    yield device
    device.abort()  # closing would wait for work that most of these cards never complete


@pytest.fixture
def rig():
    """The pretended kernel's variables, which get their values back after the test."""
    names = "lid", "mtu", "arp_timeouts", "arp_ms", "arp_waiters"
    variables = {name: ctypes.c_int.in_dll(ctypes.CDLL(None), f"fakecard_{name}") for name in names}
    before = {name: variables[name].value for name in names[:-1]}
    yield SimpleNamespace(**variables)
    for name, value in before.items():
        variables[name].value = value

"""The vendor suite, which `scripts/suite vendors` runs on each vendor, link and rdma-core."""

import os

import pytest

import flatverbs as fv

if "FAKECARD_VENDOR" not in os.environ:
    raise pytest.UsageError("these tests need a card: run them under tests/testbed/fakecard")

# iWARP connects only by rdma_cm, which the rig lacks, and EFA has no reliable connections.
if os.environ["FAKECARD_LINK"] in ("iwarp", "efa"):
    collect_ignore = ["test_cards_options.py", "test_cards_requests.py"]
else:
    collect_ignore = ["test_cards_refusals.py"]


@pytest.fixture
def dev():
    device = fv.open()
    yield device
    device.abort()  # closing would wait for work that most of these cards never complete

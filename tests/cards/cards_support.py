"""What the tests of the vendor suite share."""

import os
import time

import pytest

import flatverbs as fv

VENDOR, LINK = os.environ["FAKECARD_VENDOR"], os.environ["FAKECARD_LINK"]
COMPLETES = VENDOR == "mlx5"
PATIENCE = 60


def finish(connection, operation):
    """Returns the result. A card that completes nothing must have taken the request."""
    if COMPLETES:
        return operation.wait(PATIENCE)
    with pytest.raises(fv.Timeout):
        operation.wait(0)
    assert connection.info.state is fv.ConnectionState.CONNECTED
    return None


def pattern(length):
    return bytes(1 + i % 251 for i in range(length))


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.002)


def joined(dev, size):
    ranks = [dev.group(rank, size) for rank in range(size)]
    for group in ranks:
        group.join([each.address for each in ranks])
    return ranks

"""A pytest plugin: `pytest_plugins = ["flatverbs.testing.fixtures"]`."""

import os
from collections.abc import Iterator

import pytest

import flatverbs
from flatverbs.testing import connected_pair


@pytest.fixture
def rdma_device() -> Iterator[flatverbs.Device]:
    """The device that `FLATVERBS_DEVICE` names, else `soft0`. It is aborted after the test."""
    device = flatverbs.open(os.environ.get("FLATVERBS_DEVICE") or "soft0")
    yield device
    device.abort()


@pytest.fixture
def rdma_pair(rdma_device: flatverbs.Device) -> tuple[flatverbs.Connection, flatverbs.Connection]:
    """Two connections of `rdma_device` that are each other's peer."""
    return connected_pair(rdma_device)

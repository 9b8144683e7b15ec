import sys

import pytest
from api_support import RECV_DEPTH

from flatverbs.testing import connected_pair
from flatverbs.testing.fixtures import rdma_device, rdma_pair  # noqa: F401


@pytest.fixture
def dev(request):
    return request.getfixturevalue("rdma_device")


@pytest.fixture
def pair(dev):
    """Two connected connections that are quick to stall."""
    return connected_pair(dev, recv_depth=RECV_DEPTH)


@pytest.fixture
def dialled(dev):
    """A client and its server, connected by TCP."""
    with dev.listen("127.0.0.1", recv_depth=RECV_DEPTH) as listener:
        return dev.dial("127.0.0.1", listener.port), listener.accept()


@pytest.fixture
def example(example_path):
    """Gives the command that runs a program of examples/."""

    def command(language, name, *arguments):
        interpreter = [sys.executable] if language == "python" else []
        return [*interpreter, example_path(language, name), *map(str, arguments)]

    return command

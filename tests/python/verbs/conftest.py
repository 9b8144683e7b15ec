import pytest
from verbs_rig import make_pair, open_device

from flatverbs import verbs


@pytest.fixture
def context():
    with open_device() as context:
        yield context


@pytest.fixture
def pd(context):
    return verbs.PD(context)


@pytest.fixture
def pair(pd):
    """Two connected RC sides."""
    return make_pair(pd, max_send_sge=3, max_recv_sge=3, max_inline_data=64)

"""What every card does, whether or not it can connect."""

import os

import pytest
from cards_support import LINK

import flatverbs as fv
from flatverbs import verbs


def test_the_card_is_listed_as_what_it_is():
    port = fv.devices()[0]
    assert (port.name, port.port, port.state) == (os.environ["FLATVERBS_DEVICE"], 1, "active")
    assert port.transport == {"roce": "ib", "ib": "ib", "iwarp": "iwarp", "efa": "other"}[LINK]
    if LINK != "efa":
        assert port.link is (fv.Link.INFINIBAND if LINK == "ib" else fv.Link.ETHERNET)


def test_the_provider_is_of_the_chosen_rdma_core():
    """Else a run could pass on the system's providers in place of the old or the new ones."""
    chosen = os.environ.get("FLATVERBS_LIBIBVERBS", "/usr/lib/")
    with verbs.Context(os.environ["FLATVERBS_DEVICE"]), open("/proc/self/maps") as maps:
        paths = {line.split(maxsplit=5)[-1].strip() for line in maps}
    ours = [path for path in paths if f"/lib{os.environ['FAKECARD_VENDOR']}" in path]
    assert [path.startswith(os.path.realpath(os.path.dirname(chosen))) for path in ours] == [True]


@pytest.mark.parametrize("remote", ["", "r", "w", "rw"])
def test_memory_is_registered_and_released(dev, remote):
    before = dev.info.registered
    regions = [dev.alloc(1 << 20, remote), dev.register(memoryview(bytearray(100))[3:], remote)]
    assert dev.info.registered >= before + (1 << 20) + 97
    for region in regions:
        region.close()
    assert dev.info.registered == before

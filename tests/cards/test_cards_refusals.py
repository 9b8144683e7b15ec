"""Cards that cannot connect by exchanged endpoints say so before anything is posted."""

import pytest
from cards_support import LINK

import flatverbs as fv

REASON = {"iwarp": "iWARP", "efa": "RC|reliable"}[LINK]


def test_endpoints_are_refused(dev):
    with pytest.raises(fv.Unsupported, match=REASON):
        dev.connection().connect(fv.Endpoint(1, 1))


def test_groups_are_refused(dev):
    with pytest.raises(fv.Unsupported, match=REASON):
        dev.group(0, 2)


def test_no_feature_is_claimed(dev):
    """None of these cards has atomics, windows of type 2 or a shared receive queue."""
    assert dev.info.features == fv.Features.NONE

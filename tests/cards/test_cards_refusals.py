"""Cards that cannot connect by exchanged endpoints say so before anything is posted."""

import pytest
from cards_support import LINK

import flatverbs as fv
from flatverbs.testing import connected_pair

REASON = {"iwarp": "iWARP", "efa": "RC|reliable"}[LINK]


def test_endpoints_are_refused(dev):
    with pytest.raises(fv.Unsupported, match=REASON):
        connected_pair(dev)


def test_groups_are_refused(dev):
    with pytest.raises(fv.Unsupported, match=REASON):
        dev.group(0, 2)


def test_no_feature_is_claimed(dev):
    """None of these cards has atomics, windows of type 2 or a shared receive queue."""
    assert dev.info.features == fv.Features.NONE

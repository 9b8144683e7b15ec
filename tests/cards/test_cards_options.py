"""An option is met, or is refused with the most that the card can do."""

import re

import pytest
from cards_support import finish, pattern

import flatverbs as fv
from flatverbs import verbs
from flatverbs.testing import connected_pair


def stated_limit(dev, option):
    """What the device says that it can do, which is not always so."""
    with verbs.Context(dev.name) as context:
        limits = context.query_device()
    return limits.max_qp_rd_atom if option == "max_rd_atomic" else limits.max_qp_wr


def refusal_of(dev, option, value):
    """Returns the message, or None once a connection with that value has taken a request."""
    try:
        near, far = connected_pair(dev, **{"max_message": 64, option: value})
    except (fv.InvalidArgument, fv.Unsupported) as error:
        return str(error)
    assert getattr(near.info, option) >= value
    finish(near, near.send(b"hello"))
    near.abort()
    far.abort()
    return None


def assert_names_the_most(dev, option, asked, refusal):
    assert option in refusal
    named = [int(number) for number in re.findall(r"(?<![\w.:])\d+\b", refusal)]
    most = max((number for number in named if number < asked), default=None)
    assert most, refusal
    assert refusal_of(dev, option, most) is None, refusal
    assert refusal_of(dev, option, most + 1), f"it can do more than it says: {refusal}"


@pytest.mark.parametrize("option", ["send_depth", "recv_depth", "max_rd_atomic", "mtu"])
def test_far_too_much_is_refused_with_the_most(dev, option):
    refusal = refusal_of(dev, option, 1 << 24)
    assert refusal
    assert_names_the_most(dev, option, 1 << 24, refusal)


@pytest.mark.parametrize("share", [1, 2, 4])
@pytest.mark.parametrize("option", ["send_depth", "recv_depth", "max_rd_atomic"])
def test_a_stated_limit_is_met_or_refused_with_the_most(dev, option, share):
    asked = stated_limit(dev, option) // share
    if refusal := refusal_of(dev, option, asked):
        assert_names_the_most(dev, option, asked, refusal)


@pytest.mark.parametrize("option", ["send_depth", "recv_depth", "max_rd_atomic", "max_message"])
def test_the_least_is_met(dev, option):
    near, _far = connected_pair(dev, **{option: 1})
    finish(near, near.send(b"1"))


@pytest.mark.parametrize("asked", [1, 32, 33, 96, 97, 102, 256, 1024, 4096])
def test_the_inline_size_that_is_reported_can_be_used(dev, asked):
    """This one option is a hint, which the manual lets a device lower."""
    near, _far = connected_pair(dev, max_inline=asked)
    target = dev.alloc(8192, "w")
    data = pattern(near.info.max_inline)
    assert len(data) >= min(asked, 32)
    finish(near, near.write(data, target.remote, imm=1))

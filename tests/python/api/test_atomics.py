"""Atomics against a plain model."""

import pytest
from api_support import IN_GUEST, PATIENCE, stall
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

pytestmark = pytest.mark.needs("ATOMICS")

ALL = 2**64 - 1
words = st.one_of(st.integers(0, ALL), st.sampled_from([0, 1, ALL, 1 << 63, 0x8080808080808080]))
quick = settings(
    max_examples=20 if IN_GUEST else 200,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


@pytest.fixture
def word(dev):
    return dev.alloc(8, remote="a")


def add_by_fields(value, add, boundaries):
    total = low = 0
    for top in range(64):
        if boundaries >> top & 1 or top == 63:
            field = (1 << top + 1) - (1 << low)
            total |= (value & field) + (add & field) & field
            low = top + 1
    return total


@quick
@given(start=words, add=words, boundaries=words)
def test_masked_fetch_add_adds_field_by_field(pair, word, start, add, boundaries):
    value = word.memory.cast("Q")
    value[0] = start
    assert pair[0].masked_fetch_add(word.remote, add, boundaries).wait(PATIENCE) == start
    assert value[0] == add_by_fields(start, add, boundaries)


@quick
@given(start=words, difference=words, masks=st.tuples(words, words), desired=words)
def test_masked_compare_swap_heeds_both_masks(pair, word, start, difference, masks, desired):
    value, (compare, swap) = word.memory.cast("Q"), masks
    value[0] = start
    operation = pair[0].masked_compare_swap(word.remote, start ^ difference, compare, desired, swap)
    assert operation.wait(PATIENCE) == start
    assert value[0] == (start if difference & compare else start & ~swap | desired & swap)


def test_atomics_give_the_earlier_value(pair, word):
    left, peer = pair[0], word.remote
    operations = [
        left.fetch_add(peer, 5),
        left.compare_swap(peer, 4, 9),
        left.compare_swap(peer, 5, 0),
        left.fetch_add(peer, -1),
        left.fetch_add(peer, 0),
    ]
    assert [operation.wait(PATIENCE) for operation in operations] == [0, 5, 5, 0, ALL]


def test_dropped_atomics_leave_the_results_of_others_alone(pair, word):
    resume, kept = stall(*pair), []
    for _ in range(100):
        for _ in range(4):
            pair[0].fetch_add(word.remote, 1)
        kept.append(pair[0].fetch_add(word.remote, 1))
    resume()
    pair[0].drain(PATIENCE)
    assert [operation.wait() for operation in kept] == list(range(4, 500, 5))

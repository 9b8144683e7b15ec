"""`join_store` joins the present group, whatever else the store holds."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from api_support import PATIENCE, eventually

import flatverbs as fv
from flatverbs import _store

pytestmark = [pytest.mark.host, pytest.mark.needs("ENDPOINTS")]

EARLIER = ["group", "group of other processes", "run"]


class Store:
    """Its `get` waits for a missing key, as that of torch's TCPStore does."""

    def __init__(self):
        self.values, self.reads, self.changed = {}, [], threading.Condition()

    def set(self, key, value):
        with self.changed:
            self.values[key] = value.encode()
            self.changed.notify_all()

    def get(self, key):
        with self.changed:
            self.reads.append(key)
            assert self.changed.wait_for(lambda: key in self.values, PATIENCE), key
            return self.values[key]


class Paused:
    """A client of a store, which stops before it reads the address of rank 0."""

    def __init__(self, store):
        self.set, self.store, self.go_on = store.set, store, threading.Event()

    def get(self, key):
        assert key != "flatverbs/0" or self.go_on.wait(PATIENCE)
        return self.store.get(key)


@pytest.fixture
def ranks(dev):
    return lambda: [dev.group(rank, 2, recv_depth=4) for rank in range(2)]


@pytest.fixture
def pool():
    with ThreadPoolExecutor(2) as pool:
        yield pool


def assert_joined(groups):
    for rank in range(2):
        groups[rank][1 - rank].send(groups[rank].address).wait(PATIENCE)
        assert groups[1 - rank].recv(PATIENCE).data == groups[rank].address


def leave_addresses(store, groups, pool, earlier):
    if earlier == "run":
        for group in groups:
            store.set(f"flatverbs/{group.rank}", group.address.hex())
            group.close()
        return
    list(pool.map(lambda group: group.join_store(store), groups))
    if earlier == "group of other processes":
        _store._gathered.clear()


@pytest.mark.parametrize("earlier", EARLIER)
def test_a_late_rank_is_waited_for_though_it_left_an_earlier_address(ranks, pool, earlier):
    store, first, second = Store(), ranks(), ranks()
    leave_addresses(store, first, pool, earlier)
    store.reads.clear()
    early = pool.submit(second[0].join_store, store)
    eventually(lambda: store.reads.count("flatverbs/1") > 1 or early.done())
    second[1].join_store(store)
    early.result()
    assert_joined(second)


@pytest.mark.parametrize("earlier", EARLIER)
def test_an_earlier_address_that_stays_is_refused_with_advice(ranks, pool, earlier):
    store, first = Store(), ranks()
    leave_addresses(store, first, pool, earlier)
    with pytest.raises(fv.Timeout, match=f"'flatverbs/1'.*earlier {earlier.split()[0]}.*prefix"):
        ranks()[0].join_store(store, timeout=0.01)


@pytest.mark.parametrize("peer", ["goes on to its next group", "has ended"])
def test_a_slow_rank_still_joins_its_own_group(ranks, pool, peer):
    store, first, second = Store(), ranks(), ranks()
    slow = Paused(store)
    joining = pool.submit(first[1].join_store, slow)
    first[0].join_store(store)
    if peer == "has ended":
        first[0].close()
    else:
        store.set("flatverbs/0", second[0].address.hex())
    slow.go_on.set()
    joining.result()
    if peer == "has ended":
        with pytest.raises(fv.Refused):
            first[1][0].wait_connected(PATIENCE)
    else:
        assert_joined(first)


def test_a_join_that_has_timed_out_can_be_repeated(ranks, pool):
    store, groups = Store(), ranks()
    leave_addresses(store, ranks(), pool, "run")
    with pytest.raises(fv.Timeout):
        groups[0].join_store(store, timeout=0)
    for group in reversed(groups):
        group.join_store(store, timeout=PATIENCE)
    assert_joined(groups)


@pytest.mark.parametrize("has_check", [False, True])
def test_a_rank_that_knows_only_the_keys_of_the_ranks_is_met(ranks, pool, monkeypatch, has_check):
    store, groups = Store(), ranks()
    monkeypatch.setattr(_store, "_PEEK_TIMEOUT", PATIENCE if has_check else 0.01)
    if has_check:
        store.check = lambda keys: all(key in store.values for key in keys)
    joining = pool.submit(groups[0].join_store, store, prefix="job")
    store.set("job/1", groups[1].address.hex())
    groups[1].join(bytes.fromhex(store.get(f"job/{rank}").decode()) for rank in range(2))
    joining.result()
    assert store.values["job/0"] == groups[0].address.hex().encode()
    assert_joined(groups)


@pytest.mark.parametrize("value", ["", "not hex", "00" * 64, "é"])
def test_a_value_that_is_no_address_is_named(ranks, value):
    store = Store()
    store.set("flatverbs/1", value)
    with pytest.raises(fv.DecodeError, match="'flatverbs/1'"):
        ranks()[0].join_store(store)

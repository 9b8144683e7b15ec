"""rdma_cm on soft0 and on Soft-RoCE, against itself and against rdma-core's rping."""

import gc
import itertools
import os
import select
import struct
import subprocess
import sys
import threading
import time

import pytest
from api_support import descriptors
from interrupts import each_interrupt

import flatverbs as fv
from flatverbs import cm, verbs
from flatverbs.cm import EventType, PortSpace
from flatverbs.verbs import Access, QPState, Recv, Send

DEVICE = os.environ["FLATVERBS_DEVICE"]
pytestmark = [] if DEVICE == "soft0" else pytest.mark.guest

HOST, FAR, FARTHER = (
    ["127.0.0.1"] * 3 if DEVICE == "soft0" else ["192.0.2.1", "192.0.2.129", "192.0.2.130"]
)
RPING = [sys.executable, "-m", "flatverbs", "exec", "rping"] if DEVICE == "soft0" else ["rping"]
PATIENCE = 30


class Side:
    """An id's queue pair, with a completion queue and a registered buffer."""

    def __init__(self, id, managed=True):
        self.id, self.pd, self.cq = id, verbs.PD(id.context), verbs.CQ(id.context, 16)
        sizes = {"max_send_wr": 4, "max_recv_wr": 4, "max_inline_data": 64}
        self.qp = verbs.QP(self.pd, self.cq, **sizes, cm_id=id if managed else None)
        self.buffer = bytearray(1024)
        access = Access.LOCAL_WRITE | Access.REMOTE_READ | Access.REMOTE_WRITE
        self.mr = verbs.MR(self.pd, self.buffer, access)

    def next(self):
        return self.cq.wait(PATIENCE).check()


def listen(port_space=PortSpace.TCP):
    listener = cm.Id(port_space=port_space)
    listener.set_options(reuseaddr=True)
    listener.bind((HOST, 0))
    listener.listen()
    return listener


def resolved(address, port_space=PortSpace.TCP):
    id = cm.Id(port_space=port_space)
    id.resolve(address, timeout=PATIENCE)
    return id


def connected(listener):
    client = Side(resolved(listener.local_address))
    client.id.connect()
    server = Side(listener.get_request(PATIENCE).id)
    server.id.accept()
    for side in (client, server):
        side.id.expect(EventType.ESTABLISHED, PATIENCE)
    return client, server


@pytest.fixture
def listener():
    with listen() as listener:
        yield listener


def test_a_connection_carries_private_data_and_messages_until_it_ends(listener):
    client = Side(resolved(listener.local_address))
    client.id.set_options(tos=32, ack_timeout=17)
    client.id.connect(b"knock", cm.ConnParam(responder_resources=2, initiator_depth=3))
    request = listener.get_request(PATIENCE)
    assert (request.listen_id, request.private_data.rstrip(b"\0")) == (listener, b"knock")
    assert (request.conn.responder_resources, request.conn.initiator_depth) == (3, 2)
    server = Side(request.id)
    server.qp.post_recv(Recv(server.mr), Recv(wr_id="flushed"))
    server.id.accept(b"come in")
    assert client.id.expect(EventType.ESTABLISHED, PATIENCE).private_data.startswith(b"come in")
    server.id.expect(EventType.ESTABLISHED, PATIENCE)
    assert server.id.peer_address == client.id.local_address
    assert (client.id.port_num, client.id.context.name) == (1, DEVICE)
    assert client.id.context in cm.get_devices()

    client.qp.post_send(Send(b"hello"))
    assert server.buffer[: server.next().byte_len] == b"hello"
    client.id.disconnect()
    server.id.expect(EventType.DISCONNECTED, PATIENCE)
    server.id.disconnect()
    client.id.expect(EventType.DISCONNECTED, PATIENCE)
    assert server.cq.wait(PATIENCE).status is verbs.WCStatus.WR_FLUSH_ERR


def test_a_rejection_carries_private_data(listener):
    client = Side(resolved(listener.local_address))
    client.id.connect()
    listener.get_request(PATIENCE).id.reject(b"go away")
    event = client.id.channel.get_event(PATIENCE)
    assert (event.type, event.id, event.private_data[:7]) == (
        EventType.REJECTED,
        client.id,
        b"go away",
    )


def test_an_interrupted_wait_keeps_its_request(listener):
    # The kernel refuses a request whose QP number it has seen, as that of a stale connection.
    clients, numbers = [], itertools.count(0xF00000)

    def knock():
        clients[:] = [resolved(listener.local_address)]
        clients[0].connect(b"knock", cm.ConnParam(qp_num=next(numbers)))
        assert select.select([listener.channel], [], [], PATIENCE)[0]

    for place in each_interrupt(knock, lambda: clients.append(listener.get_request())):
        request = listener.get_request(PATIENCE)
        assert request.id.peer_address == clients[0].local_address, place
        assert request.id.channel is not listener.channel, place


def test_a_dropped_request_is_refused(listener):
    client = Side(resolved(listener.local_address))
    client.id.connect()
    listener.get_request(PATIENCE)
    with pytest.raises(fv.Refused, match=r"expected ESTABLISHED.*REJECTED"):
        client.id.expect(EventType.ESTABLISHED, PATIENCE)


def test_a_queue_pair_of_the_callers_is_moved_by_the_attributes_given(listener):
    client = Side(resolved(listener.local_address), managed=False)
    client.id.connect(param=cm.ConnParam(qp_num=client.qp.qp_num))
    server = Side(listener.get_request(PATIENCE).id)
    server.id.accept()
    client.id.expect(EventType.CONNECT_RESPONSE, PATIENCE)
    for state in (QPState.INIT, QPState.RTR, QPState.RTS):
        client.qp.modify(**client.id.init_qp_attr(state))
    client.id.establish()
    server.id.expect(EventType.ESTABLISHED, PATIENCE)
    client.qp.post_send(verbs.Write(b"mine", server.mr.remote))
    assert (client.next().ok, server.buffer[:4]) == (True, b"mine")


def test_a_notice_of_early_data_establishes_the_connection(listener):
    client = Side(resolved(listener.local_address), managed=False)
    client.id.connect(param=cm.ConnParam(qp_num=client.qp.qp_num))
    server = Side(listener.get_request(PATIENCE).id)
    server.id.accept()
    client.id.expect(EventType.CONNECT_RESPONSE, PATIENCE)
    server.id.notify_established()
    assert server.id.channel.get_event(PATIENCE).type is EventType.ESTABLISHED


def test_a_vendors_options_reach_the_peer_which_can_refuse_them(listener):
    client, offered = Side(resolved(listener.local_address), managed=False), verbs.Ece(0x15B3, 7)
    client.id.set_local_ece(offered)
    client.id.connect(param=cm.ConnParam(qp_num=client.qp.qp_num))
    server = listener.get_request(PATIENCE).id
    assert server.get_remote_ece() == offered
    server.reject(ece=True)
    assert client.id.expect(EventType.REJECTED, PATIENCE).status == 35


def test_an_id_never_takes_the_events_of_another(listener):
    channel = cm.EventChannel()
    busy, other = cm.Id(channel), cm.Id(channel)
    busy.resolve_addr(listener.local_address)
    with pytest.raises(fv.InvalidArgument, match="shares its channel"):
        other.expect(EventType.ADDR_RESOLVED, PATIENCE)
    with pytest.raises(fv.InvalidArgument, match="shares its channel"):
        other.resolve(listener.local_address)
    other.migrate()
    other.resolve(listener.local_address, timeout=PATIENCE)
    assert busy.expect(EventType.ADDR_RESOLVED, PATIENCE).id is busy


def test_ids_share_a_channel(listener):
    channel = cm.EventChannel()
    ids = [cm.Id(channel), cm.Id()]
    ids[1].migrate(channel)
    for id in ids:
        id.resolve_addr(listener.local_address)
    assert {channel.get_event(PATIENCE).id for _ in ids} == set(ids)
    channel.close()
    assert [id.closed for id in ids] == [True, True]


def test_a_datagram_id_learns_how_to_reach_its_peer():
    with listen(PortSpace.UDP) as listener:
        client = Side(resolved(listener.local_address, PortSpace.UDP))
        client.id.connect()
        server = Side(listener.get_request(PATIENCE).id)
    server.qp.post_recv(Recv(server.mr))
    server.id.accept()
    ud = client.id.expect(EventType.ESTABLISHED, PATIENCE).ud
    there = verbs.Destination(verbs.AH(client.pd, ud.ah_attr), ud.qp_num, ud.qkey)
    client.qp.post_send(Send(b"datagram", to=there))
    assert server.buffer[verbs.GRH_SIZE : server.next().byte_len] == b"datagram"


@pytest.mark.parametrize("attach", ["by the id", "by hand"])
def test_a_multicast_send_reaches_a_member_on_another_device(attach):
    sides, joins = [], []
    for host, managed in ((FAR, True), (FARTHER, attach == "by the id")):
        id = cm.Id(port_space=PortSpace.UDP)
        id.bind((host, 0))
        side = Side(id) if managed else Member(id)
        id.join_multicast("239.1.2.3")
        sides.append(side)
        joins.append(id.expect(EventType.MULTICAST_JOIN, PATIENCE).ud)
    (sender, member), group = sides, joins[0]
    if attach == "by hand":
        member.attach(joins[1])
    member.qp.post_recv(Recv(member.mr))
    there = verbs.Destination(verbs.AH(sender.pd, group.ah_attr), group.qp_num, group.qkey)
    sender.qp.post_send(Send(b"to all", to=there))
    assert member.buffer[verbs.GRH_SIZE : member.next().byte_len] == b"to all"
    sender.id.leave_multicast("239.1.2.3")
    member.pd.close()
    member.buffer.clear()


class Member(Side):
    """A UD queue pair that rdma_cm knows nothing of."""

    def __init__(self, id):
        super().__init__(id, managed=False)
        self.qp = verbs.QP(self.pd, self.cq, qp_type=verbs.QPType.UD)

    def attach(self, group):
        self.qp.to_init(qkey=group.qkey)
        self.qp.to_rtr()
        self.qp.to_rts()
        self.qp.attach_mcast("ff0e::ffff:239.9.9.9")
        self.qp.detach_mcast("ff0e::ffff:239.9.9.9")
        self.qp.attach_mcast(group.ah_attr.dgid, group.ah_attr.dlid)


def test_mistakes_are_refused_by_name(listener):
    fresh = cm.Id()
    assert (fresh.local_address, repr(listener).count(HOST)) == (None, 1)
    for step in (fresh.connect, fresh.accept, fresh.disconnect, lambda: fresh.context):
        with pytest.raises(fv.NotConnected, match="no device yet"):
            step()
    for step in (fresh.establish, fresh.reject, fresh.resolve_route):
        with pytest.raises(fv.Error):
            step()
    with pytest.raises(fv.InvalidArgument, match="port"):
        fresh.bind((HOST, 70000))
    with pytest.raises(fv.Timeout):
        listener.get_request(0.01)

    client = Side(resolved(listener.local_address))
    with pytest.raises(fv.AlreadyConnected, match="queue pair already"):
        verbs.QP(client.pd, client.cq, cm_id=client.id)
    with verbs.Context(DEVICE) as other, pytest.raises(fv.InvalidArgument, match=r"id\.context"):
        verbs.QP(verbs.PD(other), verbs.CQ(other, 4), cm_id=listener)
    for size in (57, 256):
        with pytest.raises(ValueError, match="56"):
            client.id.connect(bytes(size))


def test_closing_from_another_thread_ends_a_wait(listener):
    closer = threading.Timer(0.01, listener.close)
    closer.start()
    with pytest.raises(fv.Closed):
        listener.get_request(PATIENCE)
    closer.join()


def test_a_connected_side_is_released_in_any_order(listener):
    connected(listener)
    gc.collect()
    before = descriptors()
    for order in itertools.permutations(range(3)):
        client, server = connected(listener)
        client.qp.post_recv(Recv(client.mr))
        objects = client.id.channel, client.id, client.pd
        for index in order:
            objects[index].close()
        client.buffer.clear()
        server.id.expect(EventType.DISCONNECTED, PATIENCE)
    del client, server, objects
    assert descriptors() == before


# rping's client offers a buffer to be read, and then one to be written. Its server answers each.
OFFER = struct.Struct(">QII")


def free_port():
    with listen() as probe:
        return probe.local_address[1]


def test_our_server_serves_rping(listener):
    command = [
        *RPING,
        "-c",
        "-a",
        HOST,
        "-p",
        str(listener.local_address[1]),
        "-C2",
        "-S64",
        "-vV",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as rping:
        try:
            server = Side(listener.get_request(PATIENCE).id)
            inbox, data = server.mr[: OFFER.size], server.mr[64:128]
            server.qp.post_recv(Recv(inbox))
            server.id.accept()
            for step in (verbs.Read, verbs.Write) * 2:
                server.next()
                address, rkey, length = OFFER.unpack_from(server.buffer)
                server.qp.post_recv(Recv(inbox))
                server.qp.post_send(step(data, fv.RemoteRegion(address, length, rkey, "rw")))
                server.next()
                server.qp.post_send(Send(bytes(OFFER.size), signaled=False))
            output = rping.communicate(timeout=PATIENCE)[0]
        finally:
            rping.kill()
    assert (rping.returncode, output.count("ping data: rdma-ping-")) == (0, 2)


def test_our_client_pings_rping():
    port = free_port()
    with subprocess.Popen([*RPING, "-s", "-a", HOST, "-p", str(port), "-S64"]) as rping:
        try:
            client = dial_when_listening((HOST, port))
            client.buffer[64:69] = b"ping!"
            for part in (client.mr[64:128].remote, client.mr[128:192].remote):
                client.qp.post_recv(Recv(client.mr[: OFFER.size]))
                offer = OFFER.pack(part.address, part.rkey, part.length)
                client.qp.post_send(Send(offer, signaled=False))
                client.next()
            assert client.buffer[128:134] == b"ping!\0"
        finally:
            rping.kill()


def dial_when_listening(address):
    deadline = time.monotonic() + PATIENCE
    while True:
        client = Side(resolved(address))
        client.id.connect()
        try:
            client.id.expect(EventType.ESTABLISHED, PATIENCE)
        except fv.Refused:
            if time.monotonic() > deadline:
                raise
        else:
            return client

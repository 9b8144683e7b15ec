"""Data both ways with programs that know nothing of flatverbs, on Soft-RoCE."""

import json
import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest
from api_support import eventually, is_listening

import flatverbs as fv
from flatverbs.cli import main

pytestmark = pytest.mark.guest

DEADLINE = 60
LOOPBACK = "127.0.0.1"
PAYLOAD = bytes(i * 7 % 251 for i in range(3001))  # several packets at every foreign MTU


@pytest.fixture
def port():
    with socket.create_server((LOOPBACK, 0)) as holder:
        return holder.getsockname()[1]


@contextmanager
def running(*arguments):
    """Yields a function that waits for the program to succeed, and returns its output."""
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([str(argument) for argument in arguments], **output) as process:

        def finish():
            out, _ = process.communicate(timeout=DEADLINE)
            assert process.returncode == 0, out
            return out

        try:
            yield finish
        finally:
            process.kill()


@pytest.mark.parametrize("mtu", [[], ["-m", "4096"]], ids=["default-mtu", "mtu-4096"])
@pytest.mark.parametrize("role", ["client", "server"])
def test_ping_with_ibv_rc_pingpong(device, port, capsys, role, mtu):
    options = ["-d", device.name, "-g", str(device.info.gid_index), "-p", str(port), *mtu]
    options += ["-n", "25", "-s", "9000", "-c", "-e"]
    ours = ["ping", *options, "--json"]
    if role == "client":
        with running("ibv_rc_pingpong", *options) as finish:
            eventually(lambda: is_listening(port))
            assert main([*ours, LOOPBACK]) == 0
            theirs = finish()
    else:
        with ThreadPoolExecutor() as pool:
            served = pool.submit(main, [*ours, "--bind", LOOPBACK])
            eventually(lambda: is_listening(port) or served.done())
            with running("ibv_rc_pingpong", *options, LOOPBACK) as finish:
                theirs = finish()
            assert served.result(DEADLINE) == 0

    report = json.loads(capsys.readouterr().out)
    assert f"{report['bytes']} bytes in" in theirs
    assert "invalid data" not in theirs
    for line, side in zip(theirs.splitlines(), ["remote", "local"], strict=False):
        seen = fv.Endpoint.parse(line).to_dict()
        assert all(seen[field] == report[side][field] for field in ("qp_num", "psn", "gid"))


@pytest.mark.parametrize("role", ["listen", "connect"])
def test_messages_and_immediates_with_the_async_rdma_crate(device, port, built, role):
    program = os.environ.get("FLATVERBS_ASYNC_RDMA_PEER") or built("async-rdma-peer")
    arguments = [role, f"{LOOPBACK}:{port}", device.name, device.info.gid_index, len(PAYLOAD)]
    with ExitStack() as stack:
        if role == "listen":
            finish = stack.enter_context(running(program, *arguments))
            eventually(lambda: is_listening(port))
            connection = device.dial(LOOPBACK, port, DEADLINE, setup="async-rdma")
        else:
            listener = stack.enter_context(device.listen(LOOPBACK, port, setup="async-rdma"))
            finish = stack.enter_context(running(program, *arguments))
            connection = listener.accept(DEADLINE)
        connection.send(PAYLOAD, imm=0x89ABCDFF).wait(DEADLINE)
        reply = connection.recv(DEADLINE)
        connection.send(b"bye").wait(DEADLINE)
        assert finish().startswith("imm 0x89abcdff")
    # The carry lands elsewhere if the two sides disagree on the order of the bytes.
    assert (reply.data, reply.imm) == (PAYLOAD[::-1], 0x89ABCE00)


def test_every_kind_of_transfer_with_the_ibverbs_package(device):
    ib = pytest.importorskip("ibverbs")
    import ctypes

    flags, size, index = ib.AccessFlags, len(PAYLOAD), device.info.gid_index
    access = flags.LOCAL_WRITE | flags.REMOTE_WRITE | flags.REMOTE_READ
    memory = ctypes.create_string_buffer(size)
    with ExitStack() as stack:
        (found,) = [each for each in ib.get_device_list() if each.name == device.name]
        context = stack.enter_context(found.open())
        pd = stack.enter_context(context.alloc_pd())
        cq = stack.enter_context(context.create_cq(8))
        mr = stack.enter_context(pd.reg_mr(ctypes.addressof(memory), size, access))
        qp = stack.enter_context(pd.create_qp(ib.QPInitAttr(send_cq=cq, recv_cq=cq)))

        def completion():
            (done,) = eventually(lambda: cq.poll(1))
            done.raise_for_status()
            return done

        def post(opcode, **fields):
            entries, signalled = [ib.SGE(mr, size)], ib.SendFlags.SIGNALED
            qp.post_send(ib.SendWR(sg_list=entries, opcode=opcode, send_flags=signalled, **fields))
            completion()

        connection = device.connection(psn=0x123456, mtu=1024)
        ours = ib.QPInfo.from_bytes(connection.endpoint.to_bytes("py-ibverbs"))
        theirs = ib.local_qp_info(
            qp, context.query_port(1), context.query_gid(1, index), port=1, psn=0xABCDEF
        )
        ib.connect_rc(qp, ours, port=1, sgid_index=index, access=access, local_psn=theirs.psn)
        connection.connect(fv.Endpoint.from_bytes(theirs.to_bytes(), "py-ibverbs"))

        qp.post_recv(ib.RecvWR(sg_list=[ib.SGE(mr, size)]))
        connection.send(PAYLOAD, imm=0x89ABCDEF).wait(DEADLINE)
        assert (completion().imm_data, memory.raw) == (0x89ABCDEF, PAYLOAD)
        post(ib.WROpcode.SEND_WITH_IMM, imm_data=0x01020304)
        message = connection.recv(DEADLINE)
        assert (message.imm, message.data) == (0x01020304, PAYLOAD)

        region = device.alloc(size, remote="w")
        remote = fv.RemoteRegion(ctypes.addressof(memory), size, mr.rkey, "rw")
        connection.read(region, remote).wait(DEADLINE)
        assert region.memory == PAYLOAD
        connection.write(PAYLOAD[::-1], remote).wait(DEADLINE)
        post(ib.WROpcode.RDMA_WRITE, remote_addr=region.remote.address, rkey=region.remote.rkey)
        assert region.memory == PAYLOAD[::-1]

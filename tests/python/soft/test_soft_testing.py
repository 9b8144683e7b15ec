"""flatverbs.testing, used as docs/soft0.md says."""

import os
import subprocess
import sys

import pytest

import flatverbs as fv
from flatverbs import testing, verbs

pytestmark = pytest.mark.host

PATIENCE = 60
QKEY = 7

USERS_TEST = """
def test_echo(rdma_pair):
    left, right = rdma_pair
    left.send(b"hello").wait(60)
    assert right.recv(timeout=60).data == b"hello"
"""


@pytest.mark.parametrize(("faults", "verdict"), [("", "1 passed"), ("fail_request=1", "1 failed")])
def test_another_project_gets_a_pair_from_the_plugin(tmp_path, faults, verdict):
    (tmp_path / "conftest.py").write_text('pytest_plugins = ["flatverbs.testing.fixtures"]\n')
    (tmp_path / "test_echo.py").write_text(USERS_TEST)
    environment = {name: value for name, value in os.environ.items() if name != "FLATVERBS_DEVICE"}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-W", "error"],
        cwd=tmp_path,
        env=environment | {"FLATVERBS_SOFT_FAULTS": faults, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert verdict in done.stdout, done.stdout + done.stderr


def test_the_port_goes_down_at_the_chosen_request():
    with fv.open("soft0") as device, testing.faults(port_down_at=2):
        left, _right = testing.connected_pair(device, ack_timeout=8)
        left.send(b"first").wait(PATIENCE)
        with pytest.raises(fv.Error, match="is down, because a fault was injected"):
            left.send(b"second").wait(PATIENCE)


def test_a_locked_memory_limit_refuses_a_region_until_another_is_closed():
    with fv.open("soft0") as device, testing.faults(memlock=3 << 20):
        first = device.register(bytearray(2 << 20))
        with pytest.raises(fv.Error, match="locked-memory limit is 3 MiB"):
            device.register(bytearray(2 << 20))
        first.close()
        device.register(bytearray(2 << 20))


@pytest.mark.parametrize("setup", ["tcp", "rdma_cm"])
def test_a_fatal_error_ends_every_wait_and_a_new_device_works(setup):
    def pair(device):
        with device.listen("127.0.0.1", setup=setup) as listener:
            return device.dial("127.0.0.1", listener.port, setup=setup), listener.accept(PATIENCE)

    device = fv.open("soft0")
    left, right = pair(device)
    with testing.faults(device_fatal_at=1):
        with pytest.raises(fv.Error, match=r"soft0 .* fatal error") as sending:
            left.send(b"lost").wait(PATIENCE)
        with pytest.raises(fv.Error, match=r"soft0 .* fatal error") as receiving:
            right.recv(PATIENCE)
    assert not {sending.type, receiving.type} & {fv.Timeout, fv.PeerClosed}
    device.abort()
    with fv.open("soft0") as device:
        left, right = pair(device)
        left.send(b"again")
        assert right.recv(PATIENCE).data == b"again"


def datagrams_that_arrive(count, **faults):
    with verbs.Context("soft0") as context:
        pd, arrivals = verbs.PD(context), verbs.CQ(context, 4 * count)
        qp = verbs.QP(
            pd, arrivals, qp_type=verbs.QPType.UD, max_send_wr=2 * count, max_recv_wr=2 * count
        )
        qp.to_init(qkey=QKEY)
        path = verbs.AHAttr(context.query_gid_table()[0].gid)
        qp.to_rtr(qp.qp_num, path)
        qp.to_rts()
        itself = verbs.Destination(verbs.AH(pd, path), qp.qp_num, QKEY)
        inbox = verbs.MR(pd, bytearray(verbs.GRH_SIZE), verbs.Access.LOCAL_WRITE)
        for _ in range(count + 1):
            qp.post_recv(verbs.Recv(inbox))
        with testing.faults(**faults):
            for number in range(count):
                qp.post_send(verbs.Send(imm=number, to=itself, signaled=False))
        qp.post_send(verbs.Send(imm=count, to=itself, signaled=False))
        return list(iter(lambda: arrivals.wait(PATIENCE).imm, count))


def test_a_seed_chooses_which_datagrams_are_lost():
    arrived = datagrams_that_arrive(64, lose_ud=0.5, seed=1)
    assert 16 < len(arrived) < 48
    assert datagrams_that_arrive(64, lose_ud=0.5, seed=1) == arrived
    assert datagrams_that_arrive(64, lose_ud=0.5, seed=2) != arrived


@pytest.mark.parametrize(
    ("faults", "words"),
    [
        ({"fail_status": "REM_OP_ERR,port_down=1"}, "one status"),
        ({"fail_status": "NO_SUCH_ERR"}, "NO_SUCH_ERR"),
        ({"fail_request": -1}, "fail_request"),
        ({"lose_ud": float("nan")}, "lose_ud"),
        ({"delay": -1}, "delay"),
    ],
)
def test_bad_faults_are_refused_by_name(faults, words):
    with pytest.raises(fv.InvalidArgument, match=words), testing.faults(**faults):
        pass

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

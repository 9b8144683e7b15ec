"""Objects for the tests of flatverbs.verbs, on the device that FLATVERBS_DEVICE names."""

import os
import sys
from contextlib import contextmanager

from flatverbs import verbs
from flatverbs.verbs import Access, QPType

PATIENCE = 30
QKEY = 0x1234
SIZE = 16384
EVERYTHING = (
    Access.LOCAL_WRITE
    | Access.REMOTE_READ
    | Access.REMOTE_WRITE
    | Access.REMOTE_ATOMIC
    | Access.MW_BIND
)


def open_device():
    return verbs.Context(os.environ.get("FLATVERBS_DEVICE", "soft0").partition(":")[0])


def path_to(context):
    """The address of the device's own first port, by a routable GID where it has one."""
    entries = [entry for entry in context.query_gid_table() if entry.port_num == 1]
    best = max(entries, key=lambda entry: (entry.gid_type, entry.gid[0] != 0xFE))
    return verbs.AHAttr(best.gid, sgid_index=best.gid_index, dlid=context.query_port().lid)


def connect(one, other, path, **options):
    for qp, peer in ((one, other), (other, one)):
        qp.to_init(qkey=QKEY)
        qp.to_rtr(peer.qp_num, path)
        qp.to_rts(**options)


class Side:
    """A queue pair with a completion queue and a registered buffer of its own."""

    def __init__(self, pd, cq=None, **options):
        self.cq = cq or verbs.CQ(pd.context, 256)
        self.qp = verbs.QP(pd, self.cq, **{"max_send_wr": 64, "max_recv_wr": 64, **options})
        self.buffer = bytearray(SIZE)
        self.mr = verbs.MR(pd, self.buffer, EVERYTHING)

    def next(self):
        return self.cq.wait(PATIENCE)

    def run(self, request):
        """Posts a request, and returns its successful completion."""
        self.qp.post_send(request)
        return self.next().check()


def make_pair(pd, qp_type=QPType.RC, cqs=(None, None), **options):
    a, b = (Side(pd, cq, qp_type=qp_type, **options) for cq in cqs)
    connect(a.qp, b.qp, path_to(pd.context))
    return a, b


@contextmanager
def at_line(count, action):
    """Runs `action` before the package's `count`th line from now, as a signal handler might."""
    lines = []

    def trace(frame, event, argument):
        if "flatverbs/verbs/" not in frame.f_code.co_filename:
            return None
        if event == "line":
            lines.append(frame.f_lineno)
            if len(lines) == count:
                action()
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        yield lines
    finally:
        sys.settrace(previous)

"""Tag matching: a shared receive queue whose device picks the buffer by the message's tag."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

from .._native import lib
from ._completion import CQ
from ._domains import PD
from ._ledger import Ledger, Posted
from ._receive import SRQ
from ._requests import Recv
from ._resource import require
from ._structs import new


@dataclass(slots=True)
class _Operation:
    opcode: int
    wr_id: object
    unexpected_cnt: int | None
    handle: int = 0
    recv: Recv | None = None
    tag: int = 0
    mask: int = 0

    def _fill(self, wr: Any, posted: Posted, srq: TagSRQ) -> None:
        wr.opcode, wr.flags, wr.tm.handle = self.opcode, lib.FV_OPS_SIGNALED, self.handle
        if self.unexpected_cnt is not None:
            wr.flags |= lib.FV_OPS_TM_SYNC
            wr.tm.unexpected_cnt = self.unexpected_cnt
        if self.recv is not None:
            receive, entry = new("fv_recv_wr"), Posted(self.recv.wr_id)
            self.recv._fill(receive, entry, srq)
            token = srq._receives.enter(entry)
            posted.on_refusal = functools.partial(srq._receives.drop, token)
            wr.tm.add = (token, receive.sg_list, receive.num_sge, self.tag, self.mask)
        elif self.opcode == lib.FV_WR_TAG_DEL and self.handle in srq._tagged:
            posted.on_success = srq._tagged[self.handle]


class TagSRQ(SRQ):
    """A shared receive queue that matches tags. Each operation on its list completes on `cq`.

    `unexpected_cnt` tells the device how many unmatched messages have been dealt with. A message's
    tag comes as `WC.tag`, on an `ExtendedCQ` that carries `TM_INFO`.
    """

    def __init__(
        self,
        pd: PD,
        cq: CQ,
        max_wr: int = 128,
        max_sge: int = 1,
        *,
        max_num_tags: int = 128,
        max_ops: int = 128,
    ) -> None:
        self._operations = Ledger("fv_ops_wr", ordered=True)
        self._tagged: dict[int, Any] = {}
        sizes = {"max_wr": max_wr, "max_sge": max_sge}
        self._start(pd, sizes, require(cq, CQ, "cq"), None, (max_num_tags, max_ops))

    def add_tag(
        self,
        recv: Recv,
        tag: int,
        mask: int = (1 << 64) - 1,
        *,
        wr_id: object = 0,
        unexpected_cnt: int | None = None,
    ) -> int:
        """Gives `recv` to the next message with `tag` in the bits of `mask`. Returns a handle."""
        require(recv, Recv, "recv")
        return self._operate(
            _Operation(lib.FV_WR_TAG_ADD, wr_id, unexpected_cnt, 0, recv, tag, mask)
        )

    def delete_tag(
        self, handle: int, *, wr_id: object = 0, unexpected_cnt: int | None = None
    ) -> None:
        """Takes a receive off the list. It completes with `TM_ERR` if a message came first."""
        self._operate(_Operation(lib.FV_WR_TAG_DEL, wr_id, unexpected_cnt, handle))

    def sync_tags(self, unexpected_cnt: int, *, wr_id: object = 0) -> None:
        """Only reports `unexpected_cnt`."""
        self._operate(_Operation(lib.FV_WR_TAG_SYNC, wr_id, unexpected_cnt))

    def _operate(self, operation: _Operation) -> int:
        def submit(srq: Any, wr: Any, bad: Any) -> int:
            result: int = lib.fv_post_srq_ops(srq, wr, bad)
            if result == 0 and operation.recv is not None:
                handle = operation.handle = wr[0].tm.handle
                self._tagged[handle] = functools.partial(
                    self._receives.drop, wr[0].tm.add.recv_wr_id
                )
            return result

        self._use(self._operations.post, self, (operation,), submit)
        return operation.handle

    def _let_go(self) -> None:
        super()._let_go()
        self._operations.clear()

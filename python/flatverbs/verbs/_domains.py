"""Domains: which objects may work together."""

from __future__ import annotations

import os

from .._native import lib
from ._context import Context
from ._resource import Owned, pointer_of, require
from ._structs import new


class PD(Owned):
    """A protection domain. A queue pair can use the memory of its own domain only."""

    def __init__(self, context: Context) -> None:
        require(context, Context, "context")
        self._create_on(
            context, "fv_pd", lambda out: lib.fv_alloc_pd(context._pointer, out), lib.fv_dealloc_pd
        )

    @staticmethod
    def imported(context: Context, handle: int) -> PD:
        """Returns a view of a domain of the context that `context` was imported from."""
        pd = PD.__new__(PD)
        pd._create_on(
            require(context, Context, "context"),
            "fv_pd",
            lambda out: lib.fv_import_pd(context._pointer, handle, out),
            lib.fv_unimport_pd,
        )
        return pd

    @property
    def handle(self) -> int:
        """The kernel's number for it, which `imported` takes."""
        return self._call(lib.fv_pd_handle)


class ThreadDomain(Owned):
    """A promise to the device that one thread at a time uses the objects in it."""

    def __init__(self, context: Context) -> None:
        require(context, Context, "context")
        attr = new("fv_td_init_attr")
        self._create_on(
            context,
            "fv_td",
            lambda out: lib.fv_alloc_td(context._pointer, attr, out),
            lib.fv_dealloc_td,
        )


class ParentDomain(PD):
    """A protection domain together with a thread domain. It goes wherever a `PD` goes."""

    def __init__(self, pd: PD, td: ThreadDomain | None = None) -> None:
        context = require(pd, PD, "pd").context
        attr = new(
            "fv_parent_domain_init_attr", pd=pd._pointer, td=pointer_of(td, ThreadDomain, "td")
        )
        self._create_on(
            context,
            "fv_pd",
            lambda out: lib.fv_alloc_parent_domain(context._pointer, attr, out),
            lib.fv_dealloc_pd,
            pd,
            td,
        )


class XRCD(Owned):
    """An XRC domain. Processes share one by naming the same file as `fd`."""

    def __init__(self, context: Context, fd: int = -1, oflags: int = os.O_CREAT) -> None:
        require(context, Context, "context")
        mask = lib.FV_XRCD_INIT_ATTR_FD | lib.FV_XRCD_INIT_ATTR_OFLAGS
        attr = new("fv_xrcd_init_attr", comp_mask=mask, fd=fd, oflags=oflags)
        self._create_on(
            context,
            "fv_xrcd",
            lambda out: lib.fv_open_xrcd(context._pointer, attr, out),
            lib.fv_close_xrcd,
        )

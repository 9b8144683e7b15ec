"""Tensors between Ray's actors over RDMA, through Ray Direct Transport.

    python tensors.py [MIB]

It starts a local Ray, and times one tensor by this transport and by the object store. Ray's
interface for custom transports is alpha; this is written for Ray 2.61.

An actor that returns tensors serves them from a thread. An actor that is passed them dials it, and
receives straight into new tensors. A messenger needs no more locked memory for a large tensor.
"""

from __future__ import annotations

import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ray
import torch
from ray.experimental import (
    CommunicatorMetadata,
    TensorTransportManager,
    TensorTransportMetadata,
    register_tensor_transport,
)

import flatverbs as fv


@dataclass
class Source(TensorTransportMetadata):
    address: tuple[str, int] = ("", 0)


class Flatverbs(TensorTransportManager):
    """Ray makes one in each process."""

    def __init__(self) -> None:
        self._device = fv.open()
        self._listener = self._device.listen(ray.util.get_node_ip_address())
        self._offered: dict[str, list[torch.Tensor]] = {}
        threading.Thread(target=self._accept_all, daemon=True).start()

    def _accept_all(self) -> None:
        with suppress(fv.Closed):
            while conn := self._listener.accept():
                threading.Thread(target=self._serve, args=[conn], daemon=True).start()

    def _serve(self, conn: fv.Connection) -> None:
        with suppress(fv.PeerClosed), fv.Messenger(conn, max_size=4096) as link:
            for tensor in self._offered[str(link.recv(), "ascii")]:
                link.send(tensor.contiguous())

    def extract_tensor_transport_metadata(self, obj_id: str, rdt_object: list[Any]) -> Source:
        self._offered[obj_id] = rdt_object
        layouts = [(tensor.shape, tensor.dtype) for tensor in rdt_object]
        return Source(layouts, "cpu", (self._listener.host, self._listener.port))

    def recv_multiple_tensors(
        self, obj_id: str, source: Any, _: object, target_buffers: list[Any] | None = None
    ) -> list[Any]:
        layouts = source.tensor_meta
        tensors = target_buffers or [torch.empty(shape, dtype=dtype) for shape, dtype in layouts]
        with fv.Messenger(self._device.dial(*source.address), max_size=2**62) as link:
            link.send(obj_id.encode())
            for tensor in tensors:
                link.recv_into(tensor)
        return tensors

    def garbage_collect(self, obj_id: str, *_: object) -> None:
        self._offered.pop(obj_id, None)

    def tensor_transport_backend(self) -> str:
        return "FLATVERBS"

    def actor_has_tensor_transport(self, _: object) -> bool:
        return True

    def get_communicator_metadata(self, *_: object, **__: object) -> CommunicatorMetadata:
        return CommunicatorMetadata()

    @staticmethod
    def is_one_sided() -> bool:
        """To Ray it is, since the receiver starts the transfer."""
        return True

    @staticmethod
    def can_abort_transport() -> bool:
        return False

    def send_multiple_tensors(self, *_: object) -> None:
        raise NotImplementedError("Ray calls this only for a two-sided transport")

    def abort_transport(self, *_: object) -> None:
        raise NotImplementedError("Ray calls this only for a transport that can abort")


register_tensor_transport("FLATVERBS", ["cpu"], Flatverbs, torch.Tensor)


@ray.remote(enable_tensor_transport=True)
class Actor:
    def prepare(self, count: int) -> int:
        self.tensor = torch.arange(count, dtype=torch.int32)
        return self.checksum(self.tensor)

    @ray.method(tensor_transport="flatverbs")
    def by_rdma(self) -> torch.Tensor:
        return self.tensor

    def by_object_store(self) -> torch.Tensor:
        return self.tensor

    def checksum(self, tensor: torch.Tensor) -> int:
        return int(tensor.sum(dtype=torch.int32))


def main(mib: int = 256) -> None:
    ray.init(num_cpus=2, include_dashboard=False)
    sender, receiver = Actor.remote(), Actor.remote()
    ray.get(receiver.prepare.remote(1))
    for name in "by_rdma", "by_object_store":
        expected = ray.get(sender.prepare.remote(mib << 18))
        start = time.perf_counter()
        if ray.get(receiver.checksum.remote(getattr(sender, name).remote())) != expected:
            sys.exit(f"{name}: another tensor arrived")
        print(f"{name}: {mib} MiB in {time.perf_counter() - start:.2f} s")
    ray.shutdown()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

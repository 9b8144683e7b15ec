"""What peers exchange. These are immutable values, and their codecs are the C library's."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from ._arguments import c_string, encoded, unsigned
from ._enums import Access, EndpointFlags, access_of, letters_of
from ._errors import DecodeError, InvalidArgument, check, text_of
from ._fast import Span
from ._memory import bounds_of_slice, bytes_of
from ._native import ffi, lib

if TYPE_CHECKING:
    from typing_extensions import Buffer

_V = TypeVar("_V", bound="_Value")
_new = object.__new__

FORMATS = ("native", "async-rdma", "pingpong", "py-ibverbs")


def _to_text(write: Callable[..., int], struct: Any) -> str:
    text = ffi.new("char[]", lib.FV_TEXT_MAX)
    check(write(struct, text, len(text)))
    return text_of(text)


def _to_bytes(write: Callable[..., int], *arguments: Any) -> bytes:
    room = ffi.new("char[]", lib.FV_ENDPOINT_SIZE_MAX)
    data: bytes = ffi.unpack(room, check(write(*arguments, room, len(room))))
    return data


def _decode(ctype: str, read: Callable[..., int], data: Buffer, *arguments: Any) -> Any:
    struct = ffi.new(f"{ctype} *")
    with bytes_of(data) as view, ffi.from_buffer(view) as start:
        check(read(start, len(view), *arguments, struct))
    return struct


def _raw_text(text: str | bytes) -> bytes:
    """Leaves bytes as they are, because C can tell their encoding."""
    return text if isinstance(text, bytes) else encoded("text", text)


def _format_code(name: str) -> int:
    return check(lib.fv_endpoint_format(c_string("format", name)))


class Gid(bytes):
    """A port's routable address: 16 bytes, written like an IPv6 address."""

    __slots__ = ()

    def __new__(cls, value: Buffer | str = bytes(16)) -> Gid:
        """Takes the 16 bytes, or their text."""
        if isinstance(value, str):
            return cls.parse(value)
        raw = bytes_of(value)
        if len(raw) != 16:
            raise InvalidArgument(f"a GID has 16 bytes, not {len(raw)}")
        return super().__new__(cls, raw)

    @classmethod
    def parse(cls, text: str | bytes) -> Gid:
        """Reads an IP address, or a GID as other tools print it."""
        return cls(ffi.buffer(_decode("fv_gid", lib.fv_gid_parse, _raw_text(text))))

    def __str__(self) -> str:
        return _to_text(lib.fv_gid_to_text, ffi.new("fv_gid *", {"raw": self}))

    def __repr__(self) -> str:
        return f"Gid({str(self)!r})"


def gid_of(struct: Any) -> Gid:
    """Returns a copy of an `fv_gid`."""
    return Gid(ffi.buffer(ffi.addressof(struct)))


class _Value:
    """Equality, hashing, JSON and pickle, all from a list of fields."""

    __slots__ = ()
    _FIELDS: ClassVar[tuple[str, ...]]
    _REQUIRED: ClassVar[tuple[str, ...]]

    def to_dict(self) -> dict[str, Any]:
        """Returns the fields as JSON has them: plain integers, and a GID as text."""
        fields = ((name, getattr(self, name)) for name in self._FIELDS)
        return {name: str(v) if isinstance(v, Gid) else int(v) for name, v in fields}

    @classmethod
    def from_dict(cls: type[_V], fields: Mapping[str, Any]) -> _V:
        """Reads what `to_dict` gives."""
        try:
            if not isinstance(fields, Mapping):
                raise TypeError(f"it is a {type(fields).__name__}, not an object with fields")
            for name, value in (dict.fromkeys(cls._REQUIRED) | dict(fields)).items():
                if name not in cls._FIELDS:
                    raise TypeError(f"it has no field {name!r}")
                if value is None or isinstance(value, bool):
                    raise TypeError(f"{name} is {value if name in fields else 'missing'}")
            return cls(**fields)
        except (TypeError, ValueError) as error:
            raise DecodeError(f"cannot read the fields of {cls.__name__}: {error}") from None

    def to_json(self) -> str:
        """Returns one line of JSON, which the Rust crate's serde reads too."""
        import json

        return json.dumps(self.to_dict(), separators=(",", ":"))

    @classmethod
    def from_json(cls: type[_V], text: str | bytes) -> _V:
        """Reads what `to_json` gives."""
        import json

        try:
            fields = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise DecodeError(f"cannot read {cls.__name__} from JSON: {error}") from None
        return cls.from_dict(fields)

    def _key(self) -> tuple[object, ...]:
        return tuple(getattr(self, name) for name in self._FIELDS)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Value):
            return NotImplemented
        return self._FIELDS == other._FIELDS and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_dict, (self.to_dict(),)


class Endpoint(_Value):
    """All that a peer needs to connect to one queue pair. Each limit is 0 if unknown."""

    __slots__ = ("_struct",)
    _REQUIRED = ("qp_num", "lid", "gid")
    _FIELDS = (*_REQUIRED, "psn", "mtu", "max_rd_atomic", "max_message", "port", "flags")

    def __init__(
        self,
        qp_num: int,
        lid: int = 0,
        gid: Gid | Buffer | str = bytes(16),
        *,
        psn: int = 0,
        mtu: int = 0,
        max_rd_atomic: int = 0,
        max_message: int = 0,
        port: int = 0,
        flags: EndpointFlags | int = 0,
    ) -> None:
        struct = ffi.new("fv_endpoint *")
        struct.qp_num = unsigned("qp_num", qp_num, 24)
        struct.lid = unsigned("lid", lid, 16)
        ffi.memmove(ffi.addressof(struct, "gid"), Gid(gid), 16)
        struct.psn = unsigned("psn", psn, 24)
        struct.mtu = unsigned("mtu", mtu, 32)
        struct.max_rd_atomic = unsigned("max_rd_atomic", max_rd_atomic, 32)
        struct.max_message = unsigned("max_message", max_message, 32)
        struct.port = unsigned("port", port, 32)
        struct.flags = unsigned("flags", flags, 32)
        _to_bytes(lib.fv_endpoint_to_bytes, struct, lib.FV_FORMAT_NATIVE)  # C judges the fields
        self._struct = struct

    @classmethod
    def _of(cls, struct: Any) -> Endpoint:
        endpoint = _new(cls)
        endpoint._struct = ffi.new("fv_endpoint *", struct)
        return endpoint

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Endpoint:
        """Reads what `to_dict` gives, of which it needs only `qp_num`, `lid` and `gid`.

        The keys that `flatverbs endpoint --json` adds may be there too, if they say the same.
        """
        if not isinstance(fields, Mapping):
            return super().from_dict(fields)
        own = dict(fields)
        printed = {name: own.pop(name) for name in ("text", *FORMATS) if name in own}
        endpoint = super().from_dict(own)
        for name, value in printed.items():
            with suppress(InvalidArgument):  # that format cannot hold these fields
                if value == endpoint._printed(name):
                    continue
            raise DecodeError(
                f"cannot read the fields of Endpoint: {name!r} disagrees with them; remove it"
            )
        return endpoint

    def _printed(self, name: str) -> str:
        """Returns the line for `"text"`, or else that format's bytes in hexadecimal."""
        return str(self) if name == "text" else self.to_bytes(name).hex()

    @classmethod
    def from_bytes(cls, data: Buffer, format: str = "native") -> Endpoint:
        """Reads the format `"native"`, `"async-rdma"`, `"pingpong"` or `"py-ibverbs"`."""
        code = _format_code(format)
        return cls._of(_decode("fv_endpoint", lib.fv_endpoint_from_bytes, data, code)[0])

    def to_bytes(self, format: str = "native") -> bytes:
        """Writes a format, unless that would drop something that the peer needs."""
        return _to_bytes(lib.fv_endpoint_to_bytes, self._struct, _format_code(format))

    @classmethod
    def parse(cls, text: str | bytes) -> Endpoint:
        """Reads `str(endpoint)`, or an endpoint as other tools print it."""
        return cls._of(_decode("fv_endpoint", lib.fv_endpoint_parse, _raw_text(text))[0])

    def __str__(self) -> str:
        return _to_text(lib.fv_endpoint_to_text, self._struct)

    def __repr__(self) -> str:
        shown = {name: repr(value) for name, value in self.to_dict().items()}
        shown["qp_num"] = hex(self.qp_num)
        return f"Endpoint({', '.join(map('='.join, shown.items()))})"

    @property
    def qp_num(self) -> int:
        """The number of the queue pair."""
        return int(self._struct.qp_num)

    @property
    def lid(self) -> int:
        """The InfiniBand address; 0 on Ethernet."""
        return int(self._struct.lid)

    @property
    def gid(self) -> Gid:
        """The routable address."""
        return gid_of(self._struct.gid)

    @property
    def psn(self) -> int:
        """The first packet number that it sends."""
        return int(self._struct.psn)

    @property
    def mtu(self) -> int:
        """The largest packet, in bytes."""
        return int(self._struct.mtu)

    @property
    def max_rd_atomic(self) -> int:
        """How many reads and atomics may be in flight, either way."""
        return int(self._struct.max_rd_atomic)

    @property
    def max_message(self) -> int:
        """The longest send that it can receive."""
        return int(self._struct.max_message)

    @property
    def port(self) -> int:
        """The number of its port."""
        return int(self._struct.port)

    @property
    def flags(self) -> EndpointFlags:
        """Its kind of link, and its habits."""
        return EndpointFlags(self._struct.flags)


class RemoteRegion(Span, _Value):
    """Registered memory as its peers see it. Slices count bytes.

    The key is a password: it opens the whole region, even when it comes with a slice. `repr`
    leaves it out, while `str` is the text to give to a peer.
    """

    # `_owner` is the `fv_remote_region` of the whole, which its slices share.
    __slots__ = ()
    _FIELDS = _REQUIRED = ("address", "length", "rkey", "access")

    def __init__(self, address: int, length: int, rkey: int, access: Access | str | int) -> None:
        whole = ffi.new("fv_remote_region *")
        whole.address = unsigned("address", address, 64)
        whole.length = unsigned("length", length, 64)
        whole.rkey = unsigned("rkey", rkey, 32)
        whole.access = access_of(access)
        _to_bytes(lib.fv_remote_region_to_bytes, whole)  # C judges the fields
        self._cover_remote(whole, int(ffi.cast("uintptr_t", whole)))

    @classmethod
    def _of(cls, whole: Any) -> RemoteRegion:
        region = _new(cls)
        region._cover_remote(whole, int(ffi.cast("uintptr_t", whole)))
        return region

    def _struct(self) -> Any:
        """Returns an `fv_remote_region` of exactly this range."""
        if self._length == self._owner.length:
            return self._owner
        part = ffi.new("fv_remote_region *")
        check(lib.fv_remote_region_slice(self._owner, self._offset, self._length, part))
        return part

    @classmethod
    def from_bytes(cls, data: Buffer) -> RemoteRegion:
        """Reads what `to_bytes` gives, in any of the three languages."""
        return cls._of(_decode("fv_remote_region", lib.fv_remote_region_from_bytes, data))

    def to_bytes(self) -> bytes:
        """Returns a fixed number of bytes, with a checksum."""
        return _to_bytes(lib.fv_remote_region_to_bytes, self._struct())

    @classmethod
    def parse(cls, text: str | bytes) -> RemoteRegion:
        """Reads `str(remote_region)`."""
        return cls._of(_decode("fv_remote_region", lib.fv_remote_region_parse, _raw_text(text)))

    def __str__(self) -> str:
        return _to_text(lib.fv_remote_region_to_text, self._struct())

    def __repr__(self) -> str:
        return (
            f"<flatverbs.RemoteRegion of {self._length} bytes at {self.address:#x}, "
            f"access={letters_of(self.access)!r}>"
        )

    def __len__(self) -> int:
        return self._length

    _bounds = bounds_of_slice

    if TYPE_CHECKING:

        def __getitem__(self, key: slice) -> RemoteRegion: ...

    @property
    def address(self) -> int:
        """The first byte's address at the peer."""
        return int(self._owner.address) + self._offset

    @property
    def length(self) -> int:
        """The size in bytes."""
        return self._length

    @property
    def rkey(self) -> int:
        """The key that opens it."""
        return int(self._owner.rkey)

    @property
    def access(self) -> Access:
        """What its owner allows."""
        return Access(self._owner.access)

"""Named tensors. torch_cases.py has torch's."""

import array
import json
import pickle
import struct
import zlib

import numpy as np
import pytest
from api_support import PATIENCE, stall

import flatverbs as fv
from flatverbs import _pools
from flatverbs._info import query_connection


class OnlyDlpack:
    def __init__(self, inner):
        self.inner = inner

    def __dlpack__(self, **options):
        return self.inner.__dlpack__(**options)


class OnlyCuda:
    """Host memory that says it is a GPU's."""

    def __init__(self, inner):
        self.inner = inner
        self.__cuda_array_interface__ = inner.__array_interface__


def model(fill):
    flat = np.full(100, fill, np.float32)
    return {
        "matrix": np.full((3, 5), fill, np.float16) * np.arange(5, dtype=np.float16),
        "transposed": (np.full((3, 5), fill) * np.arange(5)).T,
        "channels last": (fill * np.arange(24)).reshape(2, 3, 4).transpose(0, 2, 1),
        "scalar": np.array(fill),
        "empty": np.zeros((0, 4)),
        "head": flat[10:20],
        "tail": flat[60:].reshape(4, 1, 10),
        "naïve.名前": np.full(7, fill, "datetime64[s]"),
    }


def equal(ours, theirs):
    return all(np.array_equal(ours[name], theirs[name]) for name in ours)


@pytest.mark.parametrize("largest", [1 << 40, 50])
def test_every_dense_layout_moves_both_ways(dev, pair, monkeypatch, largest):
    monkeypatch.setattr(_pools, "_largest_region", lambda _: largest)
    source, target, back = model(3), dict(reversed(model(0).items())), model(0)
    with dev.register_tensors(target, remote="rw") as far:
        theirs = fv.RemoteTensors.from_bytes(far.remote.to_bytes())
        pair[0].write_tensors(dev.register_tensors(source), theirs).wait(PATIENCE)
        pair[0].read_tensors(dev.register_tensors(back), theirs).wait(PATIENCE)
    assert equal(source, target)
    assert equal(source, back)
    assert not target["head"].base[20:60].any()
    assert list(far) == list(theirs) == list(target)
    if largest == 50:
        with pytest.raises(fv.Unsupported, match="no one region"):
            theirs["tail"]


@pytest.mark.needs("IMMEDIATES")
def test_names_choose_some_and_each_is_a_remote_region(dev, pair):
    source, target = model(3), model(0) | {"theirs alone": np.zeros(1)}
    ours, far = dev.register_tensors(source), dev.register_tensors(target, remote="w")
    pair[0].write_tensors(ours, far.remote, names=["tail"], imm=9)
    assert pair[1].recv(PATIENCE).imm == 9
    assert target["tail"].all()
    assert not target["head"].any()
    assert [len(far.remote[name]) for name in ("head", "empty")] == [40, 0]
    pair[0].write(np.float32(5).tobytes(), far.remote["head"]).wait(PATIENCE)
    assert target["head"][0] == 5
    assert "nothing" not in far.remote


@pytest.mark.host
@pytest.mark.parametrize("wrap", [OnlyDlpack, memoryview, lambda a: array.array("f", a)])
def test_other_kinds_of_array_agree_with_numpy(dev, pair, wrap):
    source, target = np.arange(6, dtype=np.float32), np.zeros(6, np.float32)
    far = dev.register_tensors({"w": target}, remote="w")
    pair[0].write_tensors(dev.register_tensors({"w": wrap(source)}), far.remote).wait(PATIENCE)
    assert np.array_equal(source, target)


@pytest.mark.host
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "float16", "complex64"])
@pytest.mark.parametrize("wrap", [OnlyDlpack, OnlyCuda])
def test_each_protocol_describes_an_array_alike(wrap, dtype):
    for source in (np.zeros((2, 3), dtype), np.zeros((2, 3), dtype).T, np.zeros((), dtype)):
        assert _pools.layout_of(wrap(source)) == _pools.layout_of(source)


@pytest.mark.host
@pytest.mark.parametrize(
    ("target", "words"),
    [
        ({}, "'w' is unknown to the peer"),
        ({"w": np.zeros((2, 3), "f4"), "v": np.zeros(1)}, "'v' is unknown to this side"),
        ({"w": np.zeros((2, 3), "i4")}, "'w' has dtype float32 here, and int32"),
        ({"w": np.zeros((2, 3), ">f4")}, "'w' has dtype float32 here, and >f4"),
        ({"w": np.zeros((3, 2), "f4")}, r"'w' has shape \(2, 3\) here, and \(3, 2\)"),
        ({"w": np.zeros((3, 2), "f4").T}, r"'w' has strides \(3, 1\) here, and \(1, 2\)"),
    ],
)
def test_a_difference_is_refused_by_name(dev, pair, target, words):
    ours = dev.register_tensors({"first": np.ones(1), "w": np.ones((2, 3), "f4")})
    far = dev.register_tensors({"first": np.zeros(1)} | target, remote="rw")
    for move in (pair[0].write_tensors, pair[0].read_tensors):
        with pytest.raises(fv.InvalidArgument, match=words):
            move(ours, far.remote)
    assert query_connection(pair[0]._handle).last_ticket == 0


@pytest.mark.host
def test_bad_arguments_are_named(dev, pair):
    ours = dev.register_tensors({"w": np.ones(1)}, remote="w")
    with pytest.raises(fv.InvalidArgument, match="'v' is unknown to either side"):
        pair[0].write_tensors(ours, ours.remote, names=["w", "v"])
    with pytest.raises(TypeError, match="list of names"):
        pair[0].write_tensors(ours, ours.remote, names="w")
    with pytest.raises(TypeError, match="not Tensors and Tensors"):
        pair[0].write_tensors(ours, ours)
    with pytest.raises(TypeError, match="mapping"):
        dev.register_tensors([np.ones(1)])
    with pytest.raises(fv.BadMemory, match=r"tensor 'gaps'.*not contiguous"):
        dev.register_tensors({"gaps": np.ones(4)[::2]})
    for name in (3, "a\0b", "\udc80", "x" * 1024):
        with pytest.raises((TypeError, fv.InvalidArgument), match="its name must be"):
            dev.register_tensors({name: np.ones(1)})


def test_tied_weights_move_once_and_never_overwrite_each_other(dev, pair):
    def tied(fill):
        weight = np.full(64, fill)
        return {"wte": weight, "head": weight[:]}

    source, target, untied = tied(1), tied(0), {"wte": np.zeros(64, int), "head": np.zeros(64, int)}
    ours, far, loose = (dev.register_tensors(each, "rw") for each in (source, target, untied))
    resume = stall(*pair)
    pair[0].write_tensors(ours, far.remote)
    assert pair[0].info.pending_write == 1
    resume()
    pair[0].write_tensors(ours, loose.remote).wait(PATIENCE)
    assert equal(source, target)
    assert equal(source, untied)
    with pytest.raises(fv.InvalidArgument, match="'wte' and 'head' are tied at the peer but not"):
        pair[0].write_tensors(loose, far.remote)
    with pytest.raises(fv.InvalidArgument, match="'head' and 'wte' are tied here but not"):
        pair[0].read_tensors(ours, loose.remote, names=["head"])


def test_targets_that_overlap_in_part_need_sources_that_do(dev, pair):
    source, target = np.arange(8.0), np.zeros(8)
    far = dev.register_tensors({"qkv": target, "k": target[2:4]}, remote="w")
    with pytest.raises(fv.InvalidArgument, match="tied"):
        pair[0].write_tensors(dev.register_tensors({"qkv": source, "k": source[:2]}), far.remote)
    ours = dev.register_tensors({"qkv": source, "k": source[2:4]})
    pair[0].write_tensors(ours, far.remote).wait(PATIENCE)
    assert np.array_equal(source, target)


@pytest.mark.host
def test_remote_tensors_are_values(root):
    golden = bytes.fromhex(json.loads((root / "tests/vectors/wire.json").read_text())["tensors"])
    read = fv.RemoteTensors.from_bytes(golden)
    assert read.to_bytes() == golden
    assert {pickle.loads(pickle.dumps(read))} == {read}
    assert list(read) == ["h.0.wéight", "step"]
    assert read["step"] == fv.RemoteRegion(0x7F2E5F64B000, 2, 0x2440, "w")
    for old, new, words in (
        ("é".encode(), b"\xff\xff", "utf-8"),
        (b"step", b"h.0.w\xc3\xa9ight", "twice"),
    ):
        body = bytearray(golden[:-4].replace(old, new))
        body[4:12] = struct.pack(">Q", len(body) + 4)
        with pytest.raises(fv.DecodeError, match=words):
            fv.RemoteTensors.from_bytes(body + struct.pack(">I", zlib.crc32(body)))


@pytest.mark.host
def test_a_model_has_100000_tensors(dev, pair):
    weights = np.zeros((100_000, 1))
    far = dev.register_tensors({str(i): row for i, row in enumerate(weights)}, remote="w")
    theirs = far.remote
    ours = dev.register_tensors({"99999": np.ones(1)})
    pair[0].write_tensors(ours, theirs, names=["99999"]).wait(PATIENCE)
    assert (len(theirs), weights.sum(), weights[-1, 0]) == (100_000, 1, 1)

"""Endpoints, remote regions and GIDs."""

import copy
import json
import pickle
from pathlib import Path

import pytest

import flatverbs as fv

pytestmark = pytest.mark.host

VECTORS = Path(__file__).parents[2] / "vectors"
WIRE = json.loads((VECTORS / "wire.json").read_text(encoding="utf-8"))
PASTED = json.loads((VECTORS / "pasted.json").read_text(encoding="utf-8"))
GOLDEN = [(fv.Endpoint, v) for v in WIRE["endpoints"]] + [
    (fv.RemoteRegion, v) for v in WIRE["regions"]
]
each_golden = pytest.mark.parametrize(
    ("kind", "vector"), GOLDEN, ids=[vector["name"] for _, vector in GOLDEN]
)


@each_golden
def test_bytes_text_and_json_are_the_golden_ones(kind, vector):
    value = kind(**vector["fields"])
    assert value.to_bytes().hex() == vector["native"]
    assert str(value) == vector["text"]
    assert json.loads(value.to_json()) == vector["fields"]
    assert kind.from_bytes(bytearray.fromhex(vector["native"])) == value
    assert kind.parse(vector["text"]) == value
    assert kind.from_json(json.dumps(vector["fields"])) == value


@each_golden
def test_copies_are_equal_and_hash_alike(kind, vector):
    value = kind(**vector["fields"])
    copies = [pickle.loads(pickle.dumps(value)), copy.deepcopy(value)]
    if kind is not fv.RemoteRegion:  # whose repr leaves out its key
        copies.append(eval(repr(value), vars(fv)))
    assert {value, *copies} == {value}
    assert b"flatverbs._" not in pickle.dumps(value)


@pytest.mark.parametrize("format", ["async-rdma", "pingpong", "py-ibverbs"])
@pytest.mark.parametrize("vector", WIRE["endpoints"], ids=lambda vector: vector["name"])
def test_foreign_formats_are_the_golden_ones(vector, format):
    endpoint = fv.Endpoint(**vector["fields"])
    if vector[format] is None:
        with pytest.raises(fv.InvalidArgument):
            endpoint.to_bytes(format)
        return
    assert endpoint.to_bytes(format=format).hex() == vector[format]
    decoded = fv.Endpoint.from_bytes(bytes.fromhex(vector[format]), format=format)
    assert (decoded.qp_num, decoded.lid) == (endpoint.qp_num, endpoint.lid)
    assert bytes(decoded.gid).hex() == vector["gid_bytes"]


@pytest.mark.parametrize("case", PASTED, ids=lambda case: ascii(case["text"][:30]))
def test_pasted_text(case):
    if "error_mentions" in case:
        with pytest.raises(fv.DecodeError) as caught:
            fv.Endpoint.parse(case["text"])
        assert all(word.lower() in str(caught.value).lower() for word in case["error_mentions"])
        return
    endpoint = fv.Endpoint.parse(case["text"])
    fields = endpoint.to_dict() | {"gid": endpoint.gid.hex()}
    expected = {name: case[name] for name in fields if name in case}
    assert {name: fields[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "JSON"),
        ("[" * 100_000, "JSON"),
        ("[1]", "list"),
        ('{"qp_num": 1, "lid": 1}', "gid is missing"),
        ('{"qp_num": 1, "lid": 1, "gid": "::1", "mut": 1024}', "mut"),
        ('{"qp_num": true, "lid": 1, "gid": "::1"}', "qp_num"),
        ('{"qp_num": 1.5, "lid": 1, "gid": "::1"}', "qp_num"),
        ('{"qp_num": 16777216, "lid": 1, "gid": "::1"}', "qp_num"),
        ('{"qp_num": 1, "lid": 1, "gid": "north"}', "north"),
        ('{"qp_num": 1, "lid": 1, "gid": "::1", "mtu": 1000}', "1000"),
        (json.dumps(fv.Endpoint(1).to_dict() | {"text": str(fv.Endpoint(2))}), "'text' disagrees"),
        ('{"psn": 5, "async-rdma": "", "qp_num": 1, "lid": 1, "gid": "::1"}', "'async-rdma' dis"),
    ],
    ids=lambda text: text[:50],
)
def test_bad_json_is_refused_by_name(text, cause):
    with pytest.raises(fv.DecodeError, match=cause):
        fv.Endpoint.from_json(text)


def test_an_unknown_format_is_refused_by_name():
    with pytest.raises(fv.InvalidArgument, match="ucx"):
        fv.Endpoint(1, 1).to_bytes("ucx")


def test_values_differ_by_any_field_and_cannot_change():
    endpoint = fv.Endpoint(1, 2, psn=3)
    assert endpoint != fv.Endpoint(1, 2, psn=4)
    assert endpoint != endpoint.to_bytes()
    with pytest.raises(AttributeError):
        endpoint.psn = 4


def test_a_gid_is_its_bytes_and_prints_as_an_address():
    gid = fv.Gid("::ffff:192.0.2.10")
    assert gid == bytes(10) + b"\xff\xff\xc0\x00\x02\x0a"
    assert (str(gid), f"{gid}") == ("::ffff:192.0.2.10",) * 2
    assert pickle.loads(pickle.dumps(gid)) == eval(repr(gid), vars(fv)) == gid
    with pytest.raises(fv.InvalidArgument, match="16 bytes"):
        fv.Gid(b"short")


@pytest.mark.parametrize("start", [None, -99, -3, 0, 4, 10, 99])
@pytest.mark.parametrize("stop", [None, -99, -3, 0, 6, 10, 99])
def test_slices_follow_the_rules_of_bytes(dev, start, stop):
    data = bytes(range(20))
    region = dev.register(data, remote="r")
    local, remote = region[5:15][start:stop], region.remote[5:15][start:stop]
    expected = data[5:15][start:stop]
    assert bytes(local) == expected
    assert local.remote == remote == fv.RemoteRegion.from_bytes(remote.to_bytes())
    assert data[remote.address - region.remote.address :][: len(remote)] == expected


def test_an_index_or_a_step_is_refused(dev):
    region = dev.alloc(16, remote="r")
    for each in region, region.remote:
        with pytest.raises(TypeError, match="slice"):
            each[3]
        with pytest.raises(fv.InvalidArgument, match="contiguous"):
            each[0:8:2]


def test_a_remote_region_of_the_whole_address_space_can_be_sliced():
    whole = fv.RemoteRegion(0, 2**64 - 1, 7, "r")
    assert whole[2**63 + 8 :][8:24] == fv.RemoteRegion(2**63 + 16, 16, 7, "r")
    assert whole[-8:].address == 2**64 - 9

"""flatverbs.verbs and flatverbs.cm keep up with the C headers, and their guide with them."""

import enum
import inspect
import re
import runpy
from pathlib import Path

import pytest
from child_python import run_python

from flatverbs import cm, verbs
from flatverbs._native import ffi, lib

UNUSED = {
    "the object keeps what it was made from, or the value, as an attribute": """
        pd_context mr_context mr_pd mr_addr mw_pd mw_type comp_channel_context cq_context
        cq_channel qp_context qp_pd qp_send_cq qp_recv_cq qp_srq qp_type srq_context srq_pd
        cm_id_channel cm_id_pd cm_id_send_cq cm_id_recv_cq cm_id_send_cq_channel
        cm_id_recv_cq_channel""",
    "events give the Python object, which takes attributes, in place of a user's pointer": """
        cq_user_context qp_user_context srq_user_context wq_user_context cm_id_user_context
        cm_id_set_user_context""",
    "a call that does all that it does is used": """
        query_device create_ah_from_wc wr_set_inline_data_list cm_create_qp
        cm_join_multicast cm_get_src_port cm_get_dst_port""",
    "an id with no channel blocks with no timeout; Id.resolve and get_request take one": """
        cm_getaddrinfo cm_freeaddrinfo cm_create_ep cm_destroy_ep cm_get_request cm_id_event""",
    "QP takes an SRQ and CQs of the caller's, and CQ.wait has a timeout": """
        cm_create_srq cm_create_srq_ex cm_destroy_srq cm_id_srq cm_get_send_comp
        cm_get_recv_comp""",
    "arithmetic that needs no device; rates are in Mbit/s": """
        is_qpt_supported rate_to_mult mult_to_rate flow_label_to_udp_sport""",
    "the first call that needs the library loads it, and says why it cannot": """
        load_libibverbs load_librdmacm""",
    "init_qp_attr gives the same GIDs and key": "cm_id_ibaddr",
}


@pytest.fixture(scope="module")
def headers(root):
    folder = root / "include/flatverbs"
    return "\n".join(path.read_text() for path in [*folder.glob("verbs/*.h"), folder / "cm.h"])


def exported():
    for module in (verbs, verbs.flow, cm):
        yield from (getattr(module, name) for name in module.__all__)


@pytest.mark.host
def test_every_level_1_function_is_used_or_has_a_reason(headers):
    code = re.sub(r"/\*.*?\*/", "", headers, flags=re.DOTALL)
    declared = set(re.findall(r"\bfv_(\w+)\(", code))
    files = [path for module in (verbs, cm) for path in Path(module.__file__).parent.glob("*.py")]
    used = set(re.findall(r"lib\.fv_(\w+)", "".join(path.read_text() for path in files)))
    assert declared - used == set(" ".join(UNUSED.values()).split())


@pytest.mark.host
def test_the_enums_are_those_that_the_headers_give(root):
    generator = runpy.run_path(str(root / "python/generate_enums.py"))
    for path, source in generator["modules"]().items():
        assert path.read_text() == source, "run python/generate_enums.py"
    in_c = {name: getattr(lib, name) for name in dir(lib) if name.startswith("FV_")}
    renamed = {ours: theirs for theirs, ours in generator["RENAMED"].items()}
    in_c["FV_ACCESS_NONE"] = 0
    table = {getattr(verbs, row.name): row.prefix for row in generator["VERBS"]}
    table |= {getattr(cm, row.name): row.prefix for row in generator["CM"]}
    assert table.keys() == {kind for kind in exported() if isinstance(kind, enum.EnumMeta)}
    for kind, prefix in table.items():
        for name, value in kind.__members__.items():
            assert value == in_c[renamed.get(name, prefix + name)]


@pytest.mark.host
@pytest.mark.parametrize(
    ("kind", "ctypes"),
    [
        (verbs.DeviceAttr, ["fv_device_attr", "fv_device_attr_ex"]),
        (verbs.PortAttr, ["fv_port_attr"]),
        (verbs.GidEntry, ["fv_gid_entry"]),
        (verbs.QPAttr, ["fv_qp_attr"]),
        (verbs.SRQAttr, ["fv_srq_attr"]),
    ],
)
def test_a_query_leaves_out_no_field(kind, ctypes):
    fields = {name for ctype in ctypes for name, _ in ffi.typeof(ctype).fields}
    assert kind.__annotations__.keys() == fields - {"comp_mask", "orig_attr"}


@pytest.mark.host
def test_everything_public_has_a_docstring():
    classes = [kind for kind in exported() if inspect.isclass(kind)]
    members = [
        (f"{kind.__name__}.{name}", member)
        for kind in classes
        for name, member in vars(kind).items()
        if name[0] != "_" and isinstance(member, property | classmethod | type(exported))
    ]
    assert len(members) > 80
    assert [name for name, member in members if not member.__doc__] == []


def test_a_value_from_a_newer_device_still_has_a_name():
    assert (str(verbs.WCStatus(99)), verbs.WCStatus(99).description) == ("UNNAMED_99", "unknown")


def test_a_rate_from_a_newer_device_reads_as_the_links_own():
    path = ffi.new("fv_ah_attr *", {"static_rate": 63, "dlid": 5, "port_num": 1})
    assert verbs.AHAttr._load(path) == verbs.AHAttr(dlid=5)


def test_a_nominal_rate_is_refused_with_the_exact_ones(pd):
    with pytest.raises(ValueError, match="80000, 103125, 112500"):
        verbs.AH(pd, verbs.AHAttr(static_rate=100_000))


def guide(root, *, rdma_cm):
    text = (root / "docs/python-verbs.md").read_text()
    before, _, after = text.partition("## rdma_cm")
    blocks = re.findall(r"```python\n(.*?)```", after if rdma_cm else before, re.DOTALL)
    return f"exec({''.join(blocks)!r}, {{}})"  # without the names that run_python imports


@pytest.mark.host
def test_the_guide_runs(root):
    printed = run_python(guide(root, rdma_cm=False)).splitlines()
    assert printed == ["b'hello' 7", "b'hello'", "b'from level 1'", "b'ping'"]


@pytest.mark.parametrize(
    "host",
    [
        pytest.param("192.0.2.1", marks=pytest.mark.guest),
        pytest.param("127.0.0.1", marks=pytest.mark.host),
    ],
)
def test_the_guide_to_rdma_cm_runs(root, host):
    program = guide(root, rdma_cm=True).replace("127.0.0.1", host)
    assert run_python(program) == "b'knock'\nb'hello'\n"

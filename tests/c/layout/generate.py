"""Write a C file that asserts our layouts and constants against rdma-core's headers.

    generate.py ROOT OUTPUT

The assertions are derived from our own headers, so nothing of ours can go unchecked: a field or
constant with no native twin fails to compile. The tables hold only the exceptions to the rule that
`fv_X` is `ibv_X`.
"""

import re
import sys
from pathlib import Path

HEADERS = [
    "include/flatverbs/verbs.h",
    "include/flatverbs/verbs/*.h",
    "include/flatverbs/cm.h",
    "csrc/native/layout.h",
    "csrc/native/driver.h",
    "csrc/native/librdmacm.h",
]

# Our own tables of functions. The loader's tests cover them.
NOT_MIRRORS = {"fvi_driver", "fvi_cm_driver"}

TYPES = {
    "fv_verbs_device": "struct ibv_device",
    "fv_qp_init": "struct ibv_qp_init_attr_ex",
    "fv_timespec": "struct timespec",
    "fv_cm_id": "struct rdma_cm_id",
    "fv_cm_event": "struct rdma_cm_event",
    "fv_cm_join_mc_attr_ex": "struct rdma_cm_join_mc_attr_ex",
    "fvi_context_ops": "struct ibv_context_ops",
    "fvi_verbs_context": "struct verbs_context",
    "fvi_sa_path_rec": "struct ibv_sa_path_rec",
    "fvi_cm_route": "struct rdma_route",
}

# Types that have no name in rdma-core. Their fields are checked through each struct that has one.
NAMELESS = re.compile(
    r"fv_(send_wr_\w+|ops_wr_\w+|\w+_union|gid_global|odp_transport_caps|async_event_element"
    r"|cm_event_param)"
)

FIELDS = {
    "fv_send_wr.imm_data_invalidated_rkey_union.invalidated_rkey": "invalidate_rkey",
    "fvi_context_ops.compat_query_device": "_compat_query_device",
    "fvi_context_ops.compat_query_port": "_compat_query_port",
    "fvi_verbs_context.create_flow": "ibv_create_flow",
    "fvi_verbs_context.destroy_flow": "ibv_destroy_flow",
    "fvi_cm_route.src_storage": "addr.src_storage",
    "fvi_cm_route.dst_storage": "addr.dst_storage",
    "fvi_cm_route.ibaddr": "addr.addr.ibaddr",
}

# Fields that stand for several native ones: here the offset of the first is checked.
RUNS = {
    "fv_cq_ex.cq_base": "context",
    "fv_verbs_device.unused_ops": "_ops",
    "fvi_context_ops.unused_memory": "_compat_alloc_pd",
    "fvi_context_ops.unused_create_cq": "_compat_create_cq",
    "fvi_context_ops.unused_cq_and_srq": "_compat_cq_event",
    "fvi_context_ops.unused_qp": "_compat_create_qp",
    "fvi_context_ops.unused_ah_and_events": "_compat_create_ah",
    "fvi_verbs_context.unused_flow_actions": "modify_flow_action_esp",
    "fvi_verbs_context.unused_placeholder1": "ABI_placeholder1",
    "fvi_verbs_context.unused_placeholder2": "ABI_placeholder2",
    "fvi_verbs_context.unused_placeholder3": "_ABI_placeholder3",
}

# Native structs that have grown. Each of ours must agree as far as both reach.
GROWS_AT_BACK = {"fv_port_attr", "fv_qp_ex"}
GROWS_AT_FRONT = {"fvi_verbs_context"}

CONSTANTS = {
    "FVI_ABI_IS_EXTENDED": "__VERBS_ABI_IS_EXTENDED",
    "FVI_COMPAT_PORT_ATTR_SIZE": "offsetof(struct ibv_port_attr, port_cap_flags2)",
    "FVI_QP_INIT_BASE_SIZE": "offsetof(struct ibv_qp_init_attr, sq_sig_all) + sizeof(int)",
}
PREFIXES = [
    ("FV_CM_RAI_", "RAI_"),
    ("FV_CM_EVENT_", "RDMA_CM_EVENT_"),
    ("FV_CM_JOIN_MC_", "RDMA_CM_JOIN_MC_"),
    ("FV_CM_", "RDMA_"),
    ("FVI_", "IBV_"),
    ("FV_", "IBV_"),
]

# What rdma-core 44 lacks. These are checked when NEWEST_RDMA_CORE is defined.
NEWER = {
    "fv_port_attr.active_speed_ex",
    "fv_qp_ex.wr_flush",
    "FV_ACCESS_FLUSH_GLOBAL",
    "FV_ACCESS_FLUSH_PERSISTENT",
    "FV_CM_EVENT_ADDRINFO_ERROR",
    "FV_CM_EVENT_ADDRINFO_RESOLVED",
    "FV_CM_EVENT_INTERNAL",
    "FV_CM_EVENT_USER",
    "FV_EVENT_DEVICE_SPEED_CHANGE",
    "FV_FLUSH_GLOBAL",
    "FV_FLUSH_MR",
    "FV_FLUSH_PERSISTENT",
    "FV_FLUSH_RANGE",
    "FV_ODP_SUPPORT_ATOMIC_WRITE",
    "FV_ODP_SUPPORT_FLUSH",
    "FV_PORT_LINK_SPEED_XDR_SUP",
    "FV_QP_EX_WITH_FLUSH",
    "FV_QUERY_QP_DATA_IN_ORDER_ALIGNED_128_BYTES",
    "FV_QUERY_QP_DATA_IN_ORDER_DEVICE_ONLY",
    "FV_QUERY_QP_DATA_IN_ORDER_RETURN_CAPS",
    "FV_QUERY_QP_DATA_IN_ORDER_WHOLE_MSG",
    "FV_WC_FLUSH",
    "FV_WR_FLUSH",
}

PROLOGUE = """\
#include <rdma/rdma_cma.h>

#include "native/driver.h"
#include "native/librdmacm.h"

#define FIELD_SIZE(type, field) sizeof(((type *)0)->field)
#define FROM_END(type, field) (sizeof(type) - offsetof(type, field))
/* Lets clang compare a constant that is a pointer. */
#define FOLDED(value) (__builtin_constant_p(value) ? (value) : (value))
"""


def parse_field(declaration):
    """The type and the name of one field."""
    match = re.fullmatch(r"(.*?)\(\*(\w+)\)\(.*\)|([^,:]*?)(\w+)(?:\[\d+\])?", declaration)
    if not match:
        sys.exit(f"cannot read the field {declaration!r}")
    return ("function", match[2]) if match[2] else (match[3].strip(), match[4])


def parse_records(source):
    """Each struct or union, as name: (keyword, fields)."""
    found = re.findall(r"\b(struct|union) (\w+) \{([^{}]*)\}", source)
    if len(found) != source.replace('extern "C" {', "").count("{"):
        sys.exit("a header has braces that are not those of a plain struct or union")
    return {
        name: (keyword, [parse_field(" ".join(part.split())) for part in body.split(";")[:-1]])
        for keyword, name, body in found
        if name not in NOT_MIRRORS
    }


def check(name, condition):
    line = f'_Static_assert({condition}, "{name}");'
    return f"#ifdef NEWEST_RDMA_CORE\n{line}\n#endif" if name in NEWER else line


def leaves(records, name, reached):
    """The paths of a record's fields, through those of nameless types."""
    reached.add(name)
    for kind, field in records[name][1]:
        if NAMELESS.fullmatch(kind):
            yield from (f"{field}.{path}" for path in leaves(records, kind, reached))
        else:
            yield field


def field_check(name, native, path):
    key = f"{name}.{path}"
    twin = RUNS.get(key) or FIELDS.get(key) or re.sub(r"\w+_union\.", "", path)
    place = "FROM_END" if name in GROWS_AT_FRONT else "offsetof"
    condition = f"{place}({name}, {path}) == {place}({native}, {twin})"
    if key not in RUNS:
        condition += f" && FIELD_SIZE({name}, {path}) == FIELD_SIZE({native}, {twin})"
    return check(key, condition)


def record_checks(records):
    reached = set()
    for name, (keyword, _) in records.items():
        if NAMELESS.fullmatch(name):
            continue
        native = TYPES.get(name) or f"{keyword} " + re.sub(
            "^fv_", "ibv_", re.sub("^fv_cm_", "rdma_", name)
        )
        yield check(f"alignment of {name}", f"_Alignof({name}) == _Alignof({native})")
        if name not in GROWS_AT_BACK | GROWS_AT_FRONT:
            yield check(f"size of {name}", f"sizeof({name}) == sizeof({native})")
        yield from (field_check(name, native, path) for path in leaves(records, name, reached))
    if unreached := records.keys() - reached:
        sys.exit(f"nothing checks {sorted(unreached)}")


def constant_checks(source):
    for name in re.findall(r"^#define (FVI?_\w+) +\S", source, re.MULTILINE):
        ours, theirs = next(pair for pair in PREFIXES if name.startswith(pair[0]))
        native = CONSTANTS.get(name) or theirs + name[len(ours) :]
        yield check(name, f"FOLDED((long long)({name}) == (long long)({native}))")


def main(root, output):
    paths = [path for pattern in HEADERS for path in sorted(Path(root).glob(pattern))]
    source = "\n".join(path.read_text() for path in paths)
    source = re.sub(r"/\*.*?\*/", "", source, flags=re.DOTALL)
    checks = [*record_checks(parse_records(source)), *constant_checks(source)]
    report = f'int main(void)\n{{\n    puts("{len(checks)} assertions compiled");\n}}\n'
    Path(output).write_text("\n".join(["#include <stdio.h>", PROLOGUE, *checks, "", report]))


if __name__ == "__main__":
    main(*sys.argv[1:])

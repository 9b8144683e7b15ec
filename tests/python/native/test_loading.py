"""Loading rdma-core: the system's, the oldest, the newest, and none. A process loads it once."""

import errno
import json
import os
import re
import subprocess
import sys

import pytest

CALLER = """
import ctypes, json, sys

library = ctypes.CDLL(sys.argv[1])
library.fv_last_error.restype = ctypes.c_char_p
results = []
for name, *arguments in json.loads(sys.argv[2]):
    out = ctypes.c_char_p()
    result = getattr(library, name)(*arguments, ctypes.byref(out))
    text = library.fv_last_error() if result < 0 else out.value if "load" in name else b""
    results.append([result, text.decode()])
print(json.dumps(results))
"""

pytestmark = pytest.mark.host


@pytest.fixture
def call(built):
    """Makes calls that end in an out-pointer in a new process. Gives each result with its text."""

    def run(*calls, **variables):
        command = [sys.executable, "-c", CALLER, built("libflatverbs.so.1"), json.dumps(calls)]
        return json.loads(subprocess.check_output(command, env=os.environ | variables, timeout=60))

    return run


def release(age):
    prefix = os.environ.get(f"FLATVERBS_RDMA_CORE_{age}")
    if not prefix:
        pytest.skip(f"no FLATVERBS_RDMA_CORE_{age}")
    return {
        "FLATVERBS_LIBIBVERBS": f"{prefix}/lib/libibverbs.so.1",
        "FLATVERBS_LIBRDMACM": f"{prefix}/lib/librdmacm.so.1",
    }


@pytest.mark.parametrize("age", ["OLD", "NEW"])
def test_another_release_loads_and_lists_devices(call, age):
    variables = release(age)
    verbs, cm, devices = call(
        ["fv_load_libibverbs"], ["fv_load_librdmacm"], ["fv_get_device_list"], **variables
    )
    assert [verbs, cm] == [[0, os.path.realpath(path)] for path in variables.values()]
    assert devices[0] >= 1


def test_the_oldest_release_names_what_it_lacks(call):
    [(result, message)] = call(["fv_import_device", -1], **release("OLD"))
    assert result == -errno.EOPNOTSUPP
    assert re.search(r"28\.9, which has no ibv_import_device; upgrade rdma-core", message)


@pytest.mark.parametrize(("name", "prefix"), [("ibverbs", "ibv_"), ("rdmacm", "rdma_")])
def test_every_symbol_is_asked_for_in_its_default_version(root, name, prefix):
    """A wrong version would pass for an old library, and the call for unsupported."""
    exported = subprocess.check_output(
        ["nm", "-D", release("NEW")[f"FLATVERBS_LIB{name.upper()}"]], text=True
    ).split()
    table = (root / f"csrc/native/lib{name}.c").read_text()
    asked = {
        f"{'_' * (kind == 'SIZED')}{prefix}{entry}@@{name.upper()}_{version}"
        for kind, entry, version in re.findall(r'([A-Z]+)\((\w+), "([\d.]+)"\)', table)
    }
    assert len(asked) > 30
    assert asked - set(exported) == set()


@pytest.mark.parametrize(
    ("path", "cause"),
    [("/no/such/library.so", "No such file"), ("libm.so.6", "it has no ibv_get_device_list")],
)
def test_without_libibverbs_there_is_soft0_and_a_reason(call, path, cause):
    devices, *failures = call(
        ["fv_get_device_list"],
        ["fv_load_libibverbs"],
        ["fv_cm_create_event_channel"],
        ["fv_import_device", -1],
        FLATVERBS_LIBIBVERBS=path,
        FLATVERBS_DEVICE="mlx5_0",  # or rdma_cm would be soft0's
    )
    assert devices[0] == 1
    for result, message in failures:
        assert result == -errno.EOPNOTSUPP
        assert f'"{path}", which FLATVERBS_LIBIBVERBS names' in message
        assert cause in message


def test_without_librdmacm_the_verbs_still_load(call):
    verbs, (result, message) = call(
        ["fv_load_libibverbs"],
        ["fv_cm_get_devices"],
        FLATVERBS_LIBRDMACM="/no/such/library.so",
        FLATVERBS_DEVICE="",
    )
    assert verbs[0] == 0
    assert result == -errno.EOPNOTSUPP
    assert "which FLATVERBS_LIBRDMACM names" in message


@pytest.mark.parametrize("device", ["", "soft0", "=soft0:1", "mlx5,soft0", "^mlx5"])
def test_with_no_card_rdma_cm_is_soft0s_and_needs_no_library(call, device):
    [(count, _)] = call(
        ["fv_cm_get_devices"], FLATVERBS_LIBIBVERBS="/no/such/library.so", FLATVERBS_DEVICE=device
    )
    assert count == 1

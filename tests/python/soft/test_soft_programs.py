"""Unmodified libibverbs programs, run on soft0 through the preloaded library."""

import gzip
import os
import re
import shutil
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

pytestmark = pytest.mark.host

HERE = Path(__file__).parent
PATIENCE = 60
SYSTEM_PYTHON = "/usr/bin/python3"  # the one that Debian's pyverbs is built for
OUT_OF_SCOPE = re.compile("rdmacm|multicast|mcast")


@pytest.fixture(scope="module")
def preload(built):
    return built("libflatverbs-preload.so")


@pytest.fixture(scope="module")
def environment(preload):
    return {**os.environ, "LD_PRELOAD": str(preload)}


def installed(program):
    return shutil.which(program) or pytest.skip(f"{program} is not installed")


def run(command, environment=None, **options):
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=PATIENCE, **options
    )


def listed(name):
    return [line for line in (HERE / name).read_text().splitlines() if line and line[0] != "#"]


def lines_by_case(name):
    return {line.split(":")[0]: line for line in listed(name)}


EXPECTED = lines_by_case("verbs_cases.rxe.txt") | lines_by_case("verbs_cases.soft0.txt")


def test_the_cases_give_soft_roces_lines_except_where_it_strays(built, environment):
    program = built("verbs_cases")
    with ThreadPoolExecutor(4) as pool:  # the cases mostly sleep
        results = pool.map(lambda case: run([program, case], environment), EXPECTED)
    assert [result.stdout.strip() for result in results] == list(EXPECTED.values())
    assert len(EXPECTED) == 87


def test_devinfo_shows_an_active_roce_v2_port(environment):
    shown = run([installed("ibv_devinfo"), "-v"], environment, check=True).stdout
    assert re.search(r"hca_id:\s+soft0", shown)
    assert "PORT_ACTIVE" in shown
    assert len(re.findall(r"GID\[ +[01]\]:.*RoCE v2", shown)) == 2


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_listening(port):
    tables = [path.read_text() for path in Path("/proc/net").glob("tcp*")]
    return any(re.search(rf":{port:04X} 0+:0000 0A ", table) for table in tables)


def run_pair(command, environment, client_settings=None):
    """Runs a server and its client on loopback, and returns the client's result."""
    port = free_port()
    program, *options = command.split()
    arguments = [installed(program), *options, "-p", str(port)]
    with subprocess.Popen(arguments, env=environment, stdout=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + PATIENCE
            while not is_listening(port):
                assert server.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.005)
            client = run([*arguments, "127.0.0.1"], environment | (client_settings or {}))
            assert client.returncode or server.wait(PATIENCE) == 0
            return client
        finally:
            server.kill()


@pytest.mark.parametrize(
    "command",
    [
        "ibv_rc_pingpong -g 0",
        "ibv_rc_pingpong -g 1 --events",
        "ibv_rc_pingpong -g 1 --new_send --size 100000",
        "ibv_uc_pingpong -g 1",
        "ibv_ud_pingpong -g 1",
        "ibv_srq_pingpong -g 1",
    ],
)
def test_pingpong_runs(command, environment):
    client = run_pair(f"{command} --iters 200", environment)
    assert client.returncode == 0, client.stderr
    assert "200 iters in" in client.stdout


@pytest.mark.parametrize(
    "program", ["ib_write_bw", "ib_read_lat", "ib_send_bw", "ib_write_lat", "ib_atomic_bw"]
)
def test_perftest_runs(program, environment):
    client = run_pair(f"{program} --CPU-freq --iters 200", environment)
    assert client.returncode == 0, client.stderr
    assert re.search(r"^ \d+ +200 +\d", client.stdout, re.MULTILINE)


def test_the_environment_injects_a_fault_and_the_trace_explains_it(environment):
    settings = {
        "FLATVERBS_SOFT_FAULTS": "fail_request=5,fail_status=REM_OP_ERR",
        "FLATVERBS_SOFT_TRACE": "1",
    }
    client = run_pair("ibv_rc_pingpong -g 1", environment, settings)
    assert "Failed status remote operation error" in client.stderr
    assert "failed with REM_OP_ERR: a fault was injected" in client.stderr


def test_bad_faults_in_the_environment_keep_the_device_shut(environment):
    result = run([installed("ibv_devinfo")], environment | {"FLATVERBS_SOFT_FAULTS": "delay=5"})
    assert result.returncode != 0
    assert "FLATVERBS_SOFT_FAULTS" in result.stderr
    assert "such as 5ms" in result.stderr


def exported_verbs(library):
    table = run([installed("nm"), "-D", "--defined-only", library], check=True).stdout
    return set(re.findall(r" T (\w+)", table))


TAKES_NO_HANDLE = re.compile(
    r"ibv_(cmd_\w+|copy_\w+_kern|\w+_str|rate_to_\w+|do(nt)?fork_range"
    r"|get_sysfs_path|read_sysfs_file|register_driver|dmabuf_heap_\w+)"
)


@pytest.mark.parametrize("prefix", ["system", "FLATVERBS_RDMA_CORE_NEW"])
def test_every_verb_that_takes_a_handle_is_covered(prefix, preload):
    if prefix == "system":
        real = run([installed("cc"), "-print-file-name=libibverbs.so"]).stdout.strip()
    else:
        real = Path(
            os.environ.get(prefix) or pytest.skip(f"{prefix} is unset"), "lib/libibverbs.so"
        )
    verbs = {name for name in exported_verbs(real) if re.match("_?ibv_", name)}
    needed = {name for name in verbs if not TAKES_NO_HANDLE.fullmatch(name)}
    assert "ibv_query_gid_type" in needed
    assert needed - exported_verbs(preload) == set()


def test_it_exports_nothing_but_verbs(preload):
    assert [name for name in exported_verbs(preload) if not re.match("_?ibv_", name)] == []


def unpack_rdma_core_tests(folder):
    """Copies the vendor-neutral tests out of Debian's rdma-core package."""
    source = Path("/usr/share/doc/rdma-core/tests")
    if not (source / "__init__.py").exists():  # container images leave documentation out
        run([installed("apt-get"), "download", "rdma-core"], cwd=folder, check=True)
        run(["dpkg-deb", "-x", *folder.glob("*.deb"), folder], check=True)
        source = folder / source.relative_to("/")
    (folder / "tests").mkdir()
    for path in source.glob("*.py*"):
        if not re.match("test_(mlx5|efa|cuda)", path.name):
            data = path.read_bytes()
            target = folder / "tests" / path.name.removesuffix(".gz")
            target.write_bytes(gzip.decompress(data) if path.suffix == ".gz" else data)


def test_rdma_cores_own_tests_pass_where_they_do_on_soft_roce(environment, tmp_path):
    if run([installed(SYSTEM_PYTHON), "-c", "import pyverbs"]).returncode:
        pytest.skip("python3-pyverbs is not installed")
    unpack_rdma_core_tests(tmp_path)
    command = [SYSTEM_PYTHON, "tests/run_tests.py", "-v", "--dev", "soft0"]
    result = run(command, environment, cwd=tmp_path)
    assert result.returncode == 0, result.stderr

    reports = re.split(r"^test_\w+ \(tests\.([\w.]+)\)", result.stderr, flags=re.MULTILINE)
    passed = {
        name
        for name, report in zip(reports[1::2], reports[2::2], strict=True)
        if re.search(r"\bok$", report, re.MULTILINE)
    }
    wanted = {name for name in listed("rdma_core_tests.rxe.txt") if not OUT_OF_SCOPE.search(name)}
    print(f"{len(passed)} pass; of Soft-RoCE's {len(wanted)}, not: {sorted(wanted - passed)}")
    assert len(wanted & passed) >= 0.95 * len(wanted)

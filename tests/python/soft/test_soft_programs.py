"""Unmodified programs of libibverbs and librdmacm, run on soft0 through the preloaded library."""

import gzip
import os
import re
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from api_support import eventually, is_listening

pytestmark = pytest.mark.host

HERE = Path(__file__).parent
PATIENCE = 60
SYSTEM_PYTHON = "/usr/bin/python3"  # the one that Debian's pyverbs is built for


@pytest.fixture(scope="module")
def preload(built):
    return built("libflatverbs-preload.so")


@pytest.fixture(scope="module")
def environment(preload):
    return {**os.environ, "LD_PRELOAD": str(preload)}


def installed(program):
    return shutil.which(program) or pytest.skip(f"{program} is not installed")


def run(command, environment=None, timeout=PATIENCE, **options):
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=timeout, **options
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


def run_pair(command, environment, client_settings=None):
    """Runs a server and its client on loopback, and returns the client's result."""
    port = free_port()
    program, *options = command.split()
    arguments = [installed(program), *options, "-p", str(port)]
    with subprocess.Popen(arguments, env=environment, stdout=subprocess.DEVNULL) as server:
        try:
            eventually(lambda: is_listening(port) or server.poll() is not None)
            assert server.poll() is None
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


def real_library(prefix, name):
    if prefix == "system":
        return run([installed("cc"), f"-print-file-name={name}"]).stdout.strip()
    return Path(os.environ.get(prefix) or pytest.skip(f"{prefix} is unset"), "lib", name)


@pytest.mark.parametrize("prefix", ["system", "FLATVERBS_RDMA_CORE_NEW"])
def test_every_call_that_takes_a_handle_is_covered(prefix, preload):
    names = exported_verbs(real_library(prefix, "libibverbs.so"))
    verbs = {name for name in names if re.match("_?ibv_", name)}
    names = exported_verbs(real_library(prefix, "librdmacm.so"))
    calls = {name for name in names if re.match("rdma_(?!event_str)", name)}
    needed = {name for name in verbs if not TAKES_NO_HANDLE.fullmatch(name)} | calls
    assert {"ibv_query_gid_type", "rdma_create_srq"} <= needed
    assert needed - exported_verbs(preload) == set()


def test_it_exports_nothing_else(preload):
    others = [name for name in exported_verbs(preload) if not re.match("_?ibv_|rdma_", name)]
    assert others == ["rsocket"]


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
    wanted = set(listed("rdma_core_tests.rxe.txt"))
    print(f"{len(passed)} pass; of Soft-RoCE's {len(wanted)}, not: {sorted(wanted - passed)}")
    assert len(wanted & passed) >= 0.95 * len(wanted)


# These bind every address, so each test has a network of its own, with loopback alone.
ADDRESSES = "ip address add 192.0.2.1/32 dev lo && ip address add 2001:db8::1/128 dev lo"


def run_apart(script, environment, **options):
    script = f"ip link set lo up && {ADDRESSES} || exit 99\n{script}"
    paths = {"PATH": f"{environment['PATH']}:/usr/sbin:/sbin"}
    if run([installed("unshare"), "-rn", "true"]).returncode:
        pytest.skip("this user cannot make a network namespace")
    return run(["unshare", "-rn", "bash", "-c", script], environment | paths, **options)


CM_EXPECTED = lines_by_case("cm_cases.rxe.txt") | lines_by_case("cm_cases.soft0.txt")
SLOW_CASE = "disconnect_unanswered"  # 74 s: `make test-slow-cm`


def test_the_cases_of_rdma_cm_give_soft_roces_lines(built, environment):
    cases = [case for case in CM_EXPECTED if (case == SLOW_CASE) == ("SLOW_CM_CASE" in os.environ)]
    one_line_each = """xargs -P 8 -n 1 sh -c 'echo "$("$CASES" "$0")"'"""
    settings = environment | {"CASES": str(built("cm_cases"))}
    result = run_apart(one_line_each, settings, input="\n".join(cases), timeout=3 * PATIENCE)
    assert sorted(result.stdout.splitlines()) == sorted(CM_EXPECTED[case] for case in cases)
    assert len(CM_EXPECTED) == 46


def run_server_and_client(server, client, environment):
    for command in (server, client):
        installed(command.split()[0])
    script = f"""
        timeout {PATIENCE - 10} {server} >&2 & server=$!
        until grep -q 'flatverbs/soft0/0/cm/' /proc/net/unix; do kill -0 $server || exit 98; done
        timeout {PATIENCE - 10} {client} || {{ kill $server; exit 97; }}
        wait $server"""
    result = run_apart(script, environment)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize(
    ("server", "client", "sign"),
    [
        ("rping -s -C 9 -V", "rping -c -a 127.0.0.1 -C 9 -vV", "rdma-ping-8"),
        ("rping -s -a :: -C 9 -q", "rping -c -a 2001:db8::1 -C 9 -qvV", "rdma-ping-8"),
        ("ucmatose -c 10", "ucmatose -s 192.0.2.1 -c 10", "return status 0"),
        ("ucmatose -m -t 4 -a 14", "ucmatose -s 127.0.0.1 -m", "return status 0"),
        ("udaddy -c 3", "udaddy -s 127.0.0.1 -c 3", "return status 0"),
        ("mckey -m 239.1.2.3 -C 500", "mckey -m 239.1.2.3 -C 500 -s", "return status 0"),
        ("rdma_server", "rdma_client", "end 0"),
    ],
)
def test_the_programs_of_librdmacm_run(server, client, sign, environment):
    assert sign in run_server_and_client(server, client, environment)


@pytest.mark.parametrize("program", ["ib_write_bw", "ib_read_lat", "ib_send_bw -c UD"])
def test_perftest_connects_by_rdma_cm(program, environment):
    server = f"{program} -R --CPU-freq --iters 200"
    shown = run_server_and_client(server, f"{server} 192.0.2.1", environment)
    assert re.search(r"^ \d+ +200 +\d", shown, re.MULTILINE)


def test_rdma_cores_own_tests_of_rdma_cm_pass(environment, tmp_path):
    if run([installed(SYSTEM_PYTHON), "-c", "import pyverbs"]).returncode:
        pytest.skip("python3-pyverbs is not installed")
    unpack_rdma_core_tests(tmp_path)
    shutil.copy(HERE / "run_rdma_cm_tests.py", tmp_path)
    result = run_apart(
        f"{SYSTEM_PYTHON} run_rdma_cm_tests.py --dev soft0", environment, cwd=tmp_path
    )
    assert re.search(r"^Ran [1-9]\d tests .*\n\nOK$", result.stderr, re.MULTILINE), result.stderr

"""Any example sender gets a file to any example receiver, within 8 MiB of locked memory."""

import itertools
import os
import random
import subprocess
import zlib

import pytest
from example_programs import LANGUAGES, MIB

RING = [("python", "c"), ("c", "rust"), ("rust", "python")]
SIZES = {"empty": 0, "one byte": 1, "odd size": 3 * MIB + 12347}
CASES = [
    pytest.param(source, target, size, id=f"{source}-{target}-{name}")
    for name, size in SIZES.items()
    for source, target in (itertools.product(LANGUAGES, repeat=2) if size > 1 else RING)
]


@pytest.mark.parametrize(("source", "target", "size"), CASES)
def test_a_file_arrives_intact(start, tmp_path, output, source, target, size):
    data = random.Random(size).randbytes(size)
    (tmp_path / "original").write_bytes(data)

    receiver = start(target, "receive_file", 0, output)
    sender = start(source, "send_file", receiver.port(), tmp_path / "original")

    reported_size, device, crc = report = sender.report()
    assert receiver.report() == report
    assert (reported_size, crc) == (size, zlib.crc32(data))
    assert device in os.environ["FLATVERBS_DEVICE"]
    assert list(output.parent.iterdir()) == [output]
    assert output.read_bytes() == data


@pytest.mark.guest
def test_the_locked_memory_limit_of_these_tests_binds(start, output):
    receiver = start("c", "receive_file", 0, output, locked_memory=MIB // 2)
    assert "locked-memory limit" in receiver.error()


@pytest.mark.host
@pytest.mark.parametrize("size", [MIB // 4, MIB, MIB + 1], ids=["a slot", "the ring", "one more"])
def test_a_file_may_end_at_a_boundary_of_the_ring(start, tmp_path, output, language, size):
    data = random.Random(size).randbytes(size)
    (tmp_path / "original").write_bytes(data)
    receiver = start(language, "receive_file", 0, output)
    start(language, "send_file", receiver.port(), tmp_path / "original").report()
    assert output.read_bytes() == data


@pytest.mark.host
def test_a_name_may_be_any_bytes_and_an_old_file_is_replaced(start, tmp_path, language):
    original, copy = b"--help $(x) '\xff'", b'-o "\xfe" *'
    (tmp_path / os.fsdecode(original)).write_text("new")
    (tmp_path / os.fsdecode(copy)).write_text("older and longer")
    receiver = start(language, "receive_file", 0, copy, cwd=tmp_path)
    start(language, "send_file", receiver.port(), original, cwd=tmp_path).report()
    assert (tmp_path / os.fsdecode(copy)).read_text() == "new"


def gibibyte():
    """1024 pieces of 1 MiB, no two of them alike in any quarter."""
    noise = memoryview(random.Random(0).randbytes(MIB + 1024))
    return (noise[shift : shift + MIB] for shift in range(1024))


@pytest.mark.host
@pytest.mark.parametrize(("source", "target"), RING)
def test_a_gibibyte_takes_under_100_mib_in_each_process(start, output, source, target):
    receiver = start(target, "receive_file", 0, output)
    sender = start(source, "send_file", receiver.port(), "/dev/stdin", stdin=subprocess.PIPE)

    sender.process.stdin.writelines(gibibyte())
    # Both live until the pipe is closed. Afterwards the kernel's figure would include our own peak.
    assert sender.peak_resident_bytes() < 100 * MIB
    assert receiver.peak_resident_bytes() < 100 * MIB

    assert sender.report() == receiver.report()
    assert output.stat().st_size == 1024 * MIB
    with output.open("rb") as copy:
        assert all(copy.read(MIB) == bytes(piece) for piece in gibibyte())

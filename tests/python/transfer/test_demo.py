"""`make demo`, as a user runs it."""

import hashlib
import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest

# They share one build folder, so they must not run side by side.
pytestmark = [pytest.mark.host, pytest.mark.xdist_group("demo")]


@pytest.fixture
def demo(root):
    def run(file=None, **environment):
        return subprocess.run(
            ["make", "demo", *([f"FILE={file}"] if file else [])],
            cwd=root,
            env={**os.environ, "MAKEFLAGS": "", **environment},
            capture_output=True,
            text=True,
            check=False,
        )

    return run


def path_without(program, folder):
    """PATH, with each folder that holds `program` replaced by one that holds all else."""
    entries = os.environ["PATH"].split(":")
    for index, entry in enumerate(entries):
        if shutil.which(program, path=entry):
            entries[index] = str(stand_in := folder / str(index))
            stand_in.mkdir()
            for other in Path(entry).iterdir():
                if other.name != program:
                    (stand_in / other.name).symlink_to(other)
    return ":".join(entries)


def test_a_file_with_an_awkward_name_passes_through_all_three_languages(demo, tmp_path):
    file = tmp_path / '-n it\'s "$HOME" $(error make) `false` #; *.bin'
    file.write_bytes(data := random.Random(0).randbytes(3_000_001))
    result = demo(file)
    assert result.returncode == 0, result.stderr
    assert f"Passing {file} (3000001 bytes)" in result.stdout
    assert result.stdout.count("100%") == 3
    assert result.stdout.count(f"3000001 bytes over {os.environ['FLATVERBS_DEVICE']} in") == 6
    assert result.stdout.count(f"sha256 {hashlib.sha256(data).hexdigest()} matches") == 3
    assert result.stdout.endswith("intact: Python -> C -> Rust -> Python\n")


def test_without_cargo_it_says_so_and_leaves_rust_out(demo, tmp_path):
    result = demo(PATH=path_without("cargo", tmp_path))
    assert result.returncode == 0, result.stderr
    assert "Leaving Rust out: cargo is not installed" in result.stdout
    assert result.stdout.endswith("intact: Python -> C -> Python\n")


def test_a_copy_that_differs_from_the_original_fails_it(demo):
    result = demo("/proc/sys/kernel/random/uuid")  # which reads differently each time
    assert result.returncode != 0
    assert "checksum mismatch" in result.stderr
    assert "intact" not in result.stdout


def test_a_failed_transfer_fails_it(demo):
    result = demo(FLATVERBS_DEVICE="mlx9_77")
    assert result.returncode != 0
    assert "mlx9_77" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("file", ["--absent", "examples"])
def test_what_is_not_a_file_is_refused_before_anything_is_built(demo, file):
    result = demo(file)
    assert result.returncode != 0
    assert f"cannot pass {file}:" in result.stderr
    assert "Building" not in result.stdout

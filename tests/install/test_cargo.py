"""The crates: packaged, from a path, from git, on the system's library, and on the oldest Rust."""

import json
import os
import re
import shutil
import sys

import pytest
from install_support import ROOT, TRANSFERRED, USER, VERSION, needed_by, run

OLDEST_RUST = re.search(r'^rust-version = "(.*)"', (ROOT / "Cargo.toml").read_text(), re.M)[1]


def quoted(value):
    """As a TOML string."""
    return json.dumps(str(value), ensure_ascii=False)


def patch(folder):
    """Stands in for the registry, where the packaged `flatverbs` looks for `flatverbs-sys`."""
    return f"patch.crates-io.flatverbs-sys.path = {quoted(folder)}"


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    return tmp_path_factory.mktemp("target")


@pytest.fixture
def transfer_with(target, tmp_path):
    """Runs a user's crate that has a given dependency on flatverbs, and returns its program."""

    def transfer(dependency, preamble="", **variables):
        shutil.copytree(USER / "src", tmp_path / "src")
        (tmp_path / "Cargo.toml").write_text(
            f'{preamble}\n[package]\nname = "user"\nedition = "2024"\n'
            f"[dependencies]\nflatverbs = {{ {dependency} }}\n[profile.dev]\ndebug = false\n"
        )
        output = run("cargo", "run", "--target-dir", target, cwd=tmp_path, **variables)
        assert output == TRANSFERRED
        return target / "debug/user"

    return transfer


@pytest.fixture(scope="module")
def crates(source, tmp_path_factory):
    """The two `.crate` files, unpacked."""
    folder = tmp_path_factory.mktemp("crates")
    packages = "-p", "flatverbs-sys", "-p", "flatverbs"
    run("cargo", "package", *packages, "--no-verify", "--target-dir", folder, cwd=source)
    for name in "flatverbs-sys", "flatverbs":
        run("tar", "-xzf", f"package/{name}-{VERSION}.crate", cwd=folder)
    return folder / f"flatverbs-{VERSION}", folder / f"flatverbs-sys-{VERSION}"


def test_the_packaged_crates(crates, transfer_with):
    safe, raw = crates
    program = transfer_with(f"path = {quoted(safe)}", patch(raw))
    assert "libflatverbs.so.1" not in needed_by(program)
    for crate in crates:
        assert {"LICENSE-APACHE", "LICENSE-MIT", "README.md"} <= set(os.listdir(crate))


def test_the_systems_library(source, prefix, transfer_with):
    program = transfer_with(
        f'path = {quoted(source / "rust")}, features = ["system"]',
        PKG_CONFIG_PATH=prefix / "lib/pkgconfig",
        LD_LIBRARY_PATH=prefix / "lib",
    )
    assert "libflatverbs.so.1" in needed_by(program)


@pytest.mark.matrix
def test_a_path(source, transfer_with):
    transfer_with(f"path = {quoted(source / 'rust')}")


@pytest.mark.matrix
def test_git(git_url, transfer_with):
    transfer_with(f"git = {quoted(git_url)}")


@pytest.fixture(scope="module")
def oldest_rust(conda):
    """A PATH that leads to it."""
    path = f"{conda(f'rust-{OLDEST_RUST}', f'rust=={OLDEST_RUST}.0')}:{os.environ['PATH']}"
    for tool in "cargo", "rustc", "rustdoc":
        assert run(tool, "--version", PATH=path).startswith(f"{tool} {OLDEST_RUST}.0")
    return path


@pytest.mark.matrix
def test_the_oldest_rust(crates, oldest_rust, transfer_with):
    safe, raw = crates
    dependency = f'path = {quoted(safe)}, features = ["serde", "tokio"]'
    transfer_with(dependency, patch(raw), PATH=oldest_rust)


@pytest.mark.matrix
def test_the_oldest_rust_lists_the_same_api(source, oldest_rust, target):
    """The frozen listing must not depend on the compiler."""
    freeze = sys.executable, source / "tests/frozen/freeze.py", "--only=rust"
    verdict = run(*freeze, PATH=oldest_rust, CARGO_TARGET_DIR=target)
    assert verdict == "rust: 0 breaks, 0 additions\n"

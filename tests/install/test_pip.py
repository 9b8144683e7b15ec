"""The Python package: from the sdist, the wheel, a path and git."""

import json
import platform
import re
import shutil
import sys
import zipfile

import pytest
from install_support import ROOT, TRANSFERRED, USER, VERSION, run

# The oldest that the published wheels support: see [tool.cibuildwheel] in pyproject.toml.
OLDEST_GLIBC = "2.28"
UNOPTIMISED = "--config-settings=cmake.build-type=None"


def tool(name, *arguments, **options):
    return run(sys.executable, "-m", name, *arguments, **options)


def install(folder, *arguments, python=sys.executable):
    """Installs into a new virtual environment, runs a transfer, and returns its interpreter."""
    run(python, "-m", "venv", "--without-pip", folder / "venv")
    pip, python = (python, "-m", "pip"), folder / "venv/bin/python"
    run(*pip, "--python", python, "install", "--no-compile", *arguments)
    assert run(python, "-Werror", USER / "transfer.py") == TRANSFERRED
    assert "soft0" in run(python.with_name("flatverbs"), "devices")
    return python


def wheel_from(sdist, folder, *options, **variables):
    tool("pip", "wheel", "--no-deps", "--no-cache-dir", "-w", folder, *options, sdist, **variables)
    (wheel,) = folder.glob("*.whl")
    return wheel


def check_contents(wheel):
    assert wheel.name.startswith(f"flatverbs-{VERSION}-cp310-abi3-")
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    assert {name for name in names if ".so" in name} == {
        "flatverbs/_native.abi3.so",
        "flatverbs/_fast.abi3.so",
        "flatverbs/lib/libflatverbs-preload.so",
        "flatverbs/lib/libflatverbs.so.1",
    }
    assert {"flatverbs/py.typed", f"flatverbs-{VERSION}.dist-info/licenses/LICENSE-MIT"} <= names


@pytest.fixture(scope="module")
def sdist(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    tool("build", "--sdist", "--no-isolation", "--outdir", folder, source)
    return folder / f"flatverbs-{VERSION}.tar.gz"


@pytest.fixture(scope="module")
def wheel(sdist, tmp_path_factory):
    return wheel_from(sdist, tmp_path_factory.mktemp("wheel"), "--no-build-isolation", UNOPTIMISED)


@pytest.fixture(scope="module")
def published_wheel(sdist, conda, tmp_path_factory):
    """As the workflow makes it: optimised, against an old C library, and tagged by auditwheel."""
    folder = tmp_path_factory.mktemp("published")
    tools = conda(f"glibc-{OLDEST_GLIBC}", "gcc_impl_linux-64", f"sysroot_linux-64={OLDEST_GLIBC}")
    gcc = tools / "x86_64-conda-linux-gnu-gcc"
    tag = f"manylinux_{OLDEST_GLIBC.replace('.', '_')}_{platform.machine()}"
    built = wheel_from(sdist, folder, CC=gcc)
    tool("auditwheel", "repair", "--only-plat", "--plat", tag, "-w", folder / "repaired", built)
    (wheel,) = (folder / "repaired").glob(f"*{tag}.whl")
    return wheel


def test_the_wheel_holds_our_libraries_and_needs_no_others(wheel):
    check_contents(wheel)
    report = json.loads(tool("auditwheel", "show", "--json", wheel))
    assert report["overall_tag"].startswith("manylinux_")
    assert not report["external_libs"]


def test_the_wheel_and_a_c_extension_that_shares_its_library(wheel, tmp_path):
    python = install(tmp_path, wheel, "setuptools")
    (setup,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/install.md").read_text(), re.DOTALL)
    shutil.copy(USER / "mine.c", tmp_path)
    run(python, "-c", setup, "build_ext", "--inplace", cwd=tmp_path)
    fail = (
        "import contextlib, mine, flatverbs as fv\n"
        "with contextlib.suppress(fv.NoDevice): fv.open('nonesuch')\n"
        "print(mine.last_error())"
    )
    assert "nonesuch" in run(python, "-c", fail, cwd=tmp_path)


@pytest.mark.matrix
def test_the_wheel_with_dask(wheel, tmp_path):
    python = install(tmp_path, f"{wheel}[dask]")
    on_loopback = ROOT / "tests/testbed/loopback-only"
    assert run(on_loopback, python, USER / "with_dask.py") == "flatverbs 10\n"


@pytest.mark.matrix
def test_a_path(source, tmp_path):
    install(tmp_path, UNOPTIMISED, source)


@pytest.mark.matrix
def test_git(git_url, tmp_path):
    install(tmp_path, UNOPTIMISED, f"git+{git_url}")


@pytest.mark.matrix
def test_the_sdist_on_the_oldest_python(sdist, conda, tmp_path):
    python = conda("python-3.10", "python=3.10") / "python"
    install(tmp_path, UNOPTIMISED, "--no-cache-dir", sdist, python=python)


@pytest.mark.matrix
def test_the_published_wheel_keeps_to_the_stable_abi(published_wheel):
    check_contents(published_wheel)
    tool("abi3audit", "--strict", published_wheel)


@pytest.mark.matrix
@pytest.mark.parametrize(("name", "package"), [("3.10", "python=3.10"), ("newest", "python")])
def test_the_published_wheel(published_wheel, conda, name, package, tmp_path):
    install(tmp_path, published_wheel, python=conda(f"python-{name}", package) / "python")

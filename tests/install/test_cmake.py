"""The C library: `cmake --install`, then find_package and pkg-config."""

import shlex
import sys

import pytest
from install_support import (
    TRANSFERRED,
    USER,
    VERSION,
    cmake_build,
    cmake_install,
    needed_by,
    run,
)

SONAME = "libflatverbs.so.1"
COMPILERS = {"gcc": "C", "clang": "C", "g++": "CXX", "clang++": "CXX"}
DIALECTS = {"C": ("-std=c99", "-xc"), "CXX": ("-std=c++11", "-xc++")}
STRICT = "-Wall", "-Wextra", "-Wpedantic", "-Werror"


def pkg_config(prefix, *options):
    return shlex.split(
        run("pkg-config", *options, "flatverbs", PKG_CONFIG_PATH=prefix / "lib/pkgconfig")
    )


def check_users_project(folder, compiler, setting):
    language = COMPILERS[compiler]
    chosen = f"-DLANGUAGE={language}", f"-DCMAKE_{language}_COMPILER={compiler}"
    cmake_build(USER, folder, setting, *chosen)
    assert run(folder / "shared") == run(folder / "static") == TRANSFERRED
    assert SONAME in needed_by(folder / "shared") - needed_by(folder / "static")


@pytest.mark.parametrize("compiler", COMPILERS)
def test_find_package(prefix, compiler, tmp_path):
    check_users_project(tmp_path, compiler, f"-DCMAKE_PREFIX_PATH={prefix}")


@pytest.mark.parametrize("compiler", COMPILERS)
def test_pkg_config(prefix, compiler, tmp_path):
    shared, static = tmp_path / "shared", tmp_path / "static"
    build = compiler, *STRICT, *DIALECTS[COMPILERS[compiler]], USER / "transfer.c"
    flags = pkg_config(prefix, "--cflags", "--libs")
    static_flags = pkg_config(prefix, "--cflags", "--libs", "--static")
    run(*build, "-o", shared, *flags)
    run(*build, "-o", static, "-Wl,-Bstatic", *static_flags, "-Wl,-Bdynamic")
    assert run(shared, LD_LIBRARY_PATH=prefix / "lib") == run(static) == TRANSFERRED
    assert SONAME in needed_by(shared) - needed_by(static)


def test_the_version_is_the_projects(prefix):
    assert pkg_config(prefix, "--modversion") == [VERSION]
    assert (prefix / "lib" / SONAME).resolve().name == f"libflatverbs.so.{VERSION}"


def test_each_header_compiles_alone(prefix):
    headers = sorted((prefix / "include").rglob("*.h"))
    assert headers
    for dialect in DIALECTS.values():
        run("gcc", *STRICT, *dialect, "-fsyntax-only", "-I", prefix / "include", *headers)


def test_the_library_needs_libc_alone(prefix):
    names = {name.split(".")[0] for name in needed_by(prefix / "lib" / SONAME)}
    assert {name for name in names if not name.startswith("ld-")} <= {"libc", "libdl", "libpthread"}


def test_no_name_in_the_static_library_can_clash_with_a_programs(prefix):
    listing = run("nm", "--extern-only", "--defined-only", prefix / "lib/libflatverbs.a")
    names = [line.split()[2] for line in listing.splitlines() if len(line.split()) == 3]
    assert "fv_version" in names
    assert [name for name in names if not name.startswith(("fv_", "fvi_"))] == []


@pytest.mark.matrix
def test_add_subdirectory(source, tmp_path):
    check_users_project(tmp_path, "gcc", f"-DSOURCES={source}")


@pytest.mark.matrix
def test_clang_builds_the_library(source, tmp_path):
    prefix = cmake_install(source, tmp_path, "-DCMAKE_C_COMPILER=clang")
    check_users_project(tmp_path / "user", "gcc", f"-DCMAKE_PREFIX_PATH={prefix}")


@pytest.mark.matrix
def test_musl(source, tmp_path):
    prefix = cmake_install(source, tmp_path, "-DCMAKE_C_COMPILER=musl-gcc")
    flags = *pkg_config(prefix, "--cflags", "--libs"), f"-Wl,-rpath,{prefix}/lib"
    run("musl-gcc", USER / "transfer.c", "-o", tmp_path / "transfer", *flags)
    assert "libc.so" in needed_by(prefix / "lib" / SONAME)  # glibc's is libc.so.6
    assert run(tmp_path / "transfer") == TRANSFERRED


@pytest.mark.matrix
def test_it_cross_compiles_for_aarch64_with_the_native_layouts(source, tmp_path):
    gcc, emulated = "aarch64-linux-gnu-gcc", ("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu")
    target = "-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64"
    prefix = cmake_install(source, tmp_path, *target, f"-DCMAKE_C_COMPILER={gcc}")

    # rdma-core's headers are the same for every processor, so this machine's serve.
    run(sys.executable, source / "tests/c/layout/generate.py", source, tmp_path / "layout.c")
    includes = "-I", source / "include", "-I", source / "csrc", "-idirafter", "/usr/include"
    run(gcc, "-D_GNU_SOURCE", *includes, "layout.c", "-o", "layout", cwd=tmp_path)
    assert "assertions compiled" in run(*emulated, tmp_path / "layout")

    flags = *pkg_config(prefix, "--cflags", "--libs"), f"-Wl,-rpath,{prefix}/lib"
    run(gcc, USER / "transfer.c", "-o", tmp_path / "transfer", *flags)
    assert run(*emulated, tmp_path / "transfer") == TRANSFERRED

"""Each test installs flatverbs as a user would, outside the checkout, and runs a transfer.

Those marked `matrix` compile the library once more each, and are left out of `make test`.
"""

import os
import shutil
from pathlib import Path

import pytest
from install_support import ROOT, cmake_install, run

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "flatverbs"


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """A copy of the working tree, without what has been built in it."""
    # Other stages write to some of these meanwhile.
    caches = "__pycache__", ".*_cache", ".hypothesis"
    built = shutil.ignore_patterns(".git", ".venv", "build", "dist", "target", *caches)
    copy = tmp_path_factory.mktemp("source") / "the checkout"
    return shutil.copytree(ROOT, copy, symlinks=True, ignore=built)


@pytest.fixture(scope="session")
def git_url(source, tmp_path_factory):
    """A repository whose one commit is the working tree."""
    repository = tmp_path_factory.mktemp("git") / "flatverbs.git"
    run("git", "init", "--bare", repository)
    git = "git", "--git-dir", repository, "--work-tree", source
    run(*git, "add", "--all", cwd=source)
    author = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    run(*git, *author, "commit", "--message=Test", GIT_CONFIG_GLOBAL=os.devnull)
    return repository.as_uri()


@pytest.fixture(scope="session")
def prefix(source, tmp_path_factory):
    """Where `cmake --install` has put the C library."""
    return cmake_install(source, tmp_path_factory.mktemp("c"), "-DCMAKE_C_COMPILER=gcc")


@pytest.fixture(scope="session")
def conda():
    """Returns the `bin` folder of an environment from conda-forge, made on first use."""

    def environment(name, *packages):
        folder = CACHE / name
        if not (folder / "complete").exists():
            assert shutil.which("micromamba"), f"{name} comes from conda-forge: install micromamba"
            shutil.rmtree(folder, ignore_errors=True)
            run("micromamba", "create", "--yes", "-p", folder, "-c", "conda-forge", *packages)
            (folder / "complete").touch()
        return folder / "bin"

    return environment

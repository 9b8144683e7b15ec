"""What all Python suites share: the device, where a test runs, and what has been built."""

import functools
import os
import resource
from pathlib import Path

import pytest

import flatverbs

ROOT = Path(__file__).resolve().parents[2]
IN_GUEST = os.environ.get("SOFTROCE_PAIR") == "1"

os.environ.setdefault("FLATVERBS_DEVICE", "soft0")


def pytest_configure(config):
    # Elsewhere a message can be received before its sender has the acknowledgement.
    if os.environ["FLATVERBS_DEVICE"] != "soft0":
        config.addinivalue_line("filterwarnings", "ignore:.*was dropped with:ResourceWarning")


@functools.cache
def device_features():
    with flatverbs.open() as device:
        return device.info.features


def is_left_out(item):
    """Whether it is marked for the other side of the test bed, or needs what the device lacks."""
    needs = [flatverbs.Features[name] for mark in item.iter_markers("needs") for name in mark.args]
    elsewhere = item.get_closest_marker("host" if IN_GUEST else "guest")
    return elsewhere or any(feature not in device_features() for feature in needs)


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if is_left_out(item)])
    items[:] = [item for item in items if not is_left_out(item)]


def fail_if_skipped_in_ci(report):
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"a skip is a failure when CI=true: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_skipped_in_ci((yield))


@pytest.fixture(scope="session")
def root():
    """The top of the repository."""
    return ROOT


@pytest.fixture(scope="session")
def built():
    """Finds a program or library by its file name in the folder that FLATVERBS_BUILD names."""
    folder = ROOT / os.environ.get("FLATVERBS_BUILD", "build/dev")

    def find(name):
        for path in sorted(folder.rglob(name)):
            if path.is_file():
                return path
        pytest.skip(f"{name} is not built in {folder}")

    return find


@pytest.fixture(scope="session")
def example_path(built):
    @functools.cache
    def find(language, name):
        if language == "c":
            return built(name)
        if language == "python":
            return ROOT / f"examples/python/{name}.py"
        path = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug" / name
        return path if path.exists() else pytest.skip("run `cargo build -p flatverbs-examples`")

    return find


@pytest.fixture
def device():
    with flatverbs.open() as device:
        yield device


@pytest.fixture
def many_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)

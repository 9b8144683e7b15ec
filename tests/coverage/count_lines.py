"""A pytest plugin that runs coverage.py where it can learn something, since tracing is slow."""

import os
from pathlib import Path

import coverage
import pytest

CONFIG = str(Path(__file__).with_name("coverage.toml"))
IN_GUEST = os.environ.get("SOFTROCE_PAIR") == "1"
REPETITIVE = {"test_endurance.py", "test_machine.py"}

meter = coverage.Coverage(config_file=CONFIG)
if not IN_GUEST:
    meter.start()  # before anything imports the package


def traces_children(path):
    # test_package.py looks at what a new interpreter has imported.
    return path.parent.name in {"api", "cli", "verbs"} and path.name != "test_package.py"


def pytest_collection_finish():
    meter.stop()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    # The guest's other tests have run on the host as well.
    if item.path.name in REPETITIVE or (IN_GUEST and not item.get_closest_marker("guest")):
        return (yield)
    with pytest.MonkeyPatch.context() as patch, meter.collect():
        if traces_children(item.path) and not IN_GUEST:
            patch.setenv("COVERAGE_PROCESS_START", CONFIG)
        return (yield)


def pytest_unconfigure():
    meter.stop()
    meter.save()

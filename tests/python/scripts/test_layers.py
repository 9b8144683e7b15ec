"""scripts/layers.py, on small libraries with a planted fault."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.host


@pytest.fixture
def check(root, tmp_path):
    """Takes, for each FOLDER/NAME, the names of the files that it calls."""

    def run(calls):
        for file, callees in calls.items():
            source = tmp_path / f"{file}.c"
            source.parent.mkdir(parents=True, exist_ok=True)
            body = "".join(f"void {name}(void); {name}();" for name in callees)
            source.write_text(f"void {source.stem}(void) {{ {body} }}")
            subprocess.run(["cc", "-c", source, "-o", f"{source}.o"], check=True)
        command = [sys.executable, root / "scripts/layers.py", tmp_path, tmp_path]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        return done.returncode, done.stderr

    return run


def test_arrows_that_point_down_pass(check):
    calls = {"verbs/a": "bc", "verbs/b": "c", "soft/verbs/c": "d", "soft/shm/d": "e", "base/e": ""}
    assert check(calls) == (0, "")


def test_an_upward_arrow_fails(check):
    assert check({"group/a": "", "queue/b": "a"}) == (
        1,
        "an arrow points up: queue/b.c uses a of group/a.c\n",
    )


def test_a_circle_in_one_folder_fails(check):
    status, text = check({"queue/a": "b", "queue/b": "c", "queue/c": "a"})
    assert status == 1
    for user, used in ("ab", "bc", "ca"):
        assert f"queue/{user}.c uses {used} of queue/{used}.c" in text


def test_a_folder_within_a_folder_is_a_layer_of_its_own(check):
    status, text = check({"soft/transport/a": "b", "soft/shm/b": "a"})
    assert (status, "points up: soft/shm/b.c uses a" in text) == (1, True)


def test_an_unknown_folder_fails(check):
    status, text = check({"misc/a": ""})
    assert (status, "misc is in no layer" in text) == (1, True)

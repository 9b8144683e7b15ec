"""`flatverbs doctor --check`."""

import json
import re
import subprocess
import sys

import pytest

import flatverbs as fv
from flatverbs import testing
from flatverbs.cli import _check

MOVE_DATA = {"send", "write, read", "batches", "pages", "events", "latency", "bandwidth"}
NOT_ON_IWARP = {"immediates", "TCP set-up", "group"}


def by_status(report, status):
    rows = (row for row in report["checks"] if row["check"] in _check._CHECKS)
    return {row["check"]: row["detail"] for row in rows if row["status"] == status}


@pytest.fixture
def check(command, monkeypatch):
    monkeypatch.setattr(_check, "_WAITING_SECONDS", 180)  # a busy machine is no failure
    return lambda *options: command("doctor", "--check", *options)


@pytest.fixture
def check_card(root, built):
    def run(vendor, patience=_check._WAITING_SECONDS):
        built(f"libfakecard_{vendor}.so")
        source = (
            f"from flatverbs import cli; cli._check._WAITING_SECONDS = {patience}\n"
            "raise SystemExit(cli.main(['doctor', '--check', '--json']))"
        )
        arguments = [root / "tests/testbed/fakecard", vendor, sys.executable, "-c", source]
        done = subprocess.run(arguments, stdout=subprocess.PIPE, timeout=240)
        return done.returncode, json.loads(done.stdout)

    return run


def test_all_that_the_device_has_passes(check):
    done = check("--json")
    assert (done.status, by_status(done.json, "failed")) == (0, {})
    with fv.open() as dev:
        info = dev.info
    expected = MOVE_DATA | {"connect"}
    if next(port for port in fv.devices() if port.chosen).transport != "iwarp":
        expected |= NOT_ON_IWARP
    if info.link is not fv.Link.INFINIBAND:
        expected.add("rdma_cm")
    for name, feature in ("atomics", fv.Features.ATOMICS), ("grants", fv.Features.GRANTS):
        if feature in info.features:
            expected.add(name)
    assert by_status(done.json, "ok").keys() == expected


@pytest.mark.host
def test_the_table_has_figures(check):
    out = check().out
    assert re.search(r"^ok +latency +\d+\.\d us", out, re.MULTILINE)
    assert re.search(r"^ok +bandwidth +\d+\.\d+ Gbit/s", out, re.MULTILINE)


@pytest.mark.host
def test_one_failed_request_fails_one_check(check):
    with fv.open(), testing.faults(fail_request=1, fail_status="REM_ACCESS_ERR"):
        done = check("--json")
    assert (done.status, list(by_status(done.json, "failed"))) == (1, ["send"])


@pytest.mark.host
def test_wrong_data_is_a_failure(check, monkeypatch):
    monkeypatch.setattr(fv.Connection, "read", lambda self, *_: self.send(b""))
    assert by_status(check("--json").json, "failed") == {"write, read": "data arrived changed"}


@pytest.mark.host
def test_no_port_is_a_failure(check):
    assert check("--device", "nothing0").status != 0


@pytest.mark.host
def test_a_card_is_named_and_passes(check_card):
    status, report = check_card("mlx5", patience=180)
    details = {row["check"]: row["detail"] for row in report["checks"]}
    assert details["card"].startswith("mlx5_0: vendor 0x15b3, part 0x101b")
    assert details["firmware"] == "20.39.1002"
    assert "libibverbs.so.1" in details["provider"]
    assert (status, by_status(report, "failed")) == (0, {})
    assert list(by_status(report, "skipped")) == ["rdma_cm"]
    assert "rdma_ucm" in details["rdma_cm"]


@pytest.mark.host
def test_a_card_that_cannot_connect_says_why_once(check_card):
    status, report = check_card("efa")
    connect, rest = report["checks"][-2:]
    assert (status, connect["status"], rest["status"]) == (1, "failed", "skipped")
    assert "no reliable connected" in connect["detail"]


@pytest.mark.host
def test_a_card_that_completes_nothing_gets_a_whole_table_in_time(check_card):
    status, report = check_card("irdma")
    failed = by_status(report, "failed")
    assert (status, failed.keys()) == (1, MOVE_DATA | NOT_ON_IWARP)
    assert list(by_status(report, "ok")) == ["connect"]
    assert list(by_status(report, "skipped")) == ["atomics", "grants", "rdma_cm"]
    waits = [re.fullmatch(r"not completed in (.*) s", detail)[1] for detail in failed.values()]
    assert sum(map(float, waits)) < 8

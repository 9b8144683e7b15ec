import os

import pytest

import flatverbs as fv
from flatverbs.cli import _doctor

CLUSTER = (
    "device mlx5_1; port state=down;"
    "device mlx5_0; port mtu=1024; gid 0 fe80::1 v1 lo; gid 3 ::ffff:192.0.2.10 v2 lo;"
    "device efa0 transport=unspecified"
)


def findings(report, status):
    return {check["check"]: check for check in report["checks"] if check["status"] == status}


def test_the_port_and_gid_that_are_marked_are_those_that_open_takes(command):
    with fv.open() as device:
        info = device.info
    (port,) = [port for port in fv.devices() if port.chosen]
    (entry,) = [entry for entry in port.gids if entry.chosen]
    assert (port.name, port.port, port.mtu, port.link) == (
        info.name,
        info.port,
        info.mtu,
        info.link,
    )
    assert (entry.index, entry.gid) == (info.gid_index, info.gid)

    result = command("devices")
    assert result.status == 0
    assert f"* {info.name}:{info.port}" in result.out
    assert f"* GID {info.gid_index:<3} {info.gid}" in result.out


def test_no_choice_exits_with_1_and_still_lists_the_ports(command):
    result = command("devices", "-d", "no_such_device", "--json")
    assert (result.status, result.json["chosen"]) == (1, None)
    assert "no_such_device" in result.json["ports"][-1]["reason"]


@pytest.mark.guest
@pytest.mark.parametrize(
    ("gid", "name", "address"),
    [("roce0", "rxe0", "192.0.2.1"), ("192.0.2.130/31", "rxe2", "192.0.2.130")],
)
def test_a_network_device_or_subnet_finds_its_soft_roce_device(gid, name, address):
    with fv.open("rxe", gid=gid) as device:
        assert (device.name, device.info.gid) == (name, fv.Gid(address))


@pytest.mark.host
def test_devices_explains_a_cluster_s_node(on_machine):
    status, report = on_machine(CLUSTER, "devices")
    assert (status, report["chosen"]) == (0, "mlx5_0:1")
    efa, chosen, down, soft = report["ports"]
    assert (efa["transport"], efa["usable"]) == ("other", True)
    assert (down["state"], down["usable"]) == ("down", False)
    assert (soft["link"], soft["chosen"]) == ("soft", False)
    assert [
        (g["index"], g["gid"], g["type"], g["netdev"], g["chosen"]) for g in chosen["gids"]
    ] == [
        (0, "fe80::1", "roce-v1", "lo", False),
        (3, "::ffff:192.0.2.10", "roce-v2", "lo", True),
    ]


def test_doctor_moves_data_on_the_device_under_test(command):
    result = command("doctor", "--json")
    assert (result.status, result.json["ok"]) == (0, True), result.out
    assert "64 KiB" in findings(result.json, "ok")["loopback"]["detail"]


@pytest.mark.host
def test_doctor_prints_a_failure_with_its_remedy(command):
    result = command("doctor", "-d", "soft0", "-g", "9")
    assert result.status == 1
    assert "failed   loopback" in result.out
    assert "remedy         its usable indexes are 0" in result.out


@pytest.mark.host
def test_a_machine_without_libibverbs_or_hardware_is_healthy(on_machine):
    status, report = on_machine("", "doctor", library="/nonexistent/libibverbs.so.1")
    assert status == 0
    assert "soft0" in findings(report, "ok")["loopback"]["detail"]


@pytest.mark.host
@pytest.mark.parametrize("library", [None, "/nonexistent/libibverbs.so.1"])
def test_doctor_names_the_package_that_a_device_lacks(on_machine, tmp_path, library):
    (tmp_path / "class/infiniband/mlx5_0").mkdir(parents=True)
    status, report = on_machine("none", "doctor", library=library)
    failed = findings(report, "failed")
    assert status == 1
    assert "ibverbs-providers" in str(failed["providers"])
    assert ("libibverbs" in failed) == bool(library)
    assert all(finding["remedy"] for finding in failed.values())


@pytest.mark.host
def test_doctor_fails_a_port_without_a_subnet_manager(on_machine):
    status, report = on_machine("device mlx5_0; port link=infiniband state=init", "doctor")
    assert status == 1
    assert "opensm" in str(findings(report, "failed")["port"])


@pytest.mark.host
@pytest.mark.parametrize(
    ("limit", "pins", "status"),
    [
        (None, True, "ok"),
        (64 << 10, False, "ok"),
        (64 << 10, True, "failed"),
        (8 << 20, True, "warning"),
    ],
)
def test_locked_memory_is_judged_by_what_a_connection_needs(limit, pins, status):
    finding = _doctor.judge_locked_memory(limit, pins)
    assert finding.status == status
    assert ("ulimit -l" in (finding.remedy or "")) == (status != "ok")


@pytest.mark.host
def test_device_files_that_the_user_cannot_open_are_named(tmp_path, monkeypatch):
    for name in ("uverbs0", "uverbs1"):
        (tmp_path / name).touch()
    assert _doctor.check_permissions(tmp_path, "failed").status == "ok"
    monkeypatch.setattr(
        os, "access", lambda path, mode: path.name == "uverbs0"
    )  # root may open any
    finding = _doctor.check_permissions(tmp_path, "failed")
    assert (finding.status, finding.detail) == ("failed", f"cannot use {tmp_path}/uverbs1")

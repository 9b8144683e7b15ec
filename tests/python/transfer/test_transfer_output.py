"""A receiver leaves OUTPUT as a plain write would, although it goes through a temporary file."""

import os
import stat

import pytest

pytestmark = pytest.mark.host


@pytest.fixture
def receive(start, tmp_path, language):
    def receive(output, **options):
        (tmp_path / "original").write_text("new")
        receiver = start(language, "receive_file", 0, output, **options)
        start("c", "send_file", receiver.port(), tmp_path / "original").report()
        receiver.report()
        assert output.read_text() == "new"
        assert not list(output.parent.glob("*.part"))

    return receive


def identity(path):
    status = path.stat()
    return status.st_ino, status.st_mode, status.st_uid, status.st_gid, status.st_nlink


def test_a_new_file_gets_its_mode_from_the_umask(receive, output):
    receive(output, umask=0o027)
    assert stat.S_IMODE(output.stat().st_mode) == 0o640


@pytest.mark.parametrize("mode", [0o600, 0o775], ids=oct)
def test_an_old_file_keeps_its_mode_its_owner_and_its_other_names(receive, output, mode):
    output.write_text("older and longer")
    output.chmod(mode)
    os.link(output, output.with_name("twin"))
    before = identity(output)
    receive(output, umask=0o022)
    assert identity(output) == before
    assert output.with_name("twin").read_text() == "new"


def test_a_private_file_s_data_is_private_on_its_way(start, output, language):
    output.touch(0o600)
    receiver = start(language, "receive_file", 0, output, umask=0)
    receiver.port()
    assert {stat.S_IMODE(file.st_mode) for file in receiver.open_files(output.parent)} == {0o600}


def test_a_symbolic_link_is_written_through(receive, tmp_path, output):
    (tmp_path / "target").write_text("old")
    output.symlink_to("../target")
    receive(output)
    assert output.is_symlink()


@pytest.mark.parametrize("exists", [False, True], ids=["new", "old"])
def test_a_name_may_be_as_long_as_the_file_system_allows(receive, output, exists):
    output = output.with_name("n" * os.pathconf(output.parent, "PC_NAME_MAX"))
    if exists:
        output.touch()
    receive(output)


def test_a_longer_name_is_refused_before_listening(start, output, language):
    output = output.with_name("n" * (os.pathconf(output.parent, "PC_NAME_MAX") + 1))
    assert "too long" in start(language, "receive_file", 0, output).error()


def test_a_read_only_file_is_refused(start, output, language):
    output.write_text("old")
    output.chmod(0o444)
    assert "Permission denied" in start(language, "receive_file", 0, output).error()
    assert output.read_text() == "old"


def test_an_old_file_in_a_read_only_folder_is_written(receive, output):
    output.write_text("old")
    output.parent.chmod(0o555)
    try:
        receive(output)
    finally:
        output.parent.chmod(0o755)

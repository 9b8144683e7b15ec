"""A transfer that fails says why in one line within 10 s, and leaves no partial file."""

import os
import re
import socket
import zlib

import pytest
from api_support import eventually
from example_programs import MIB, PATIENCE, Example

import flatverbs as fv

PEER = re.compile(r"(127\.0\.0|192\.0\.2)\.1:\d+")  # on iWARP, loopback means the port's address
DAMAGE = {
    "truncated": lambda data: data[:-9],
    "corrupt": lambda data: data[:-9] + bytes([data[-9] ^ 0x10]) + data[-8:],
}


@pytest.fixture(params=DAMAGE)
def damage(request):
    return DAMAGE[request.param]


def link(path):
    path.symlink_to("elsewhere")


def start_endless_transfer(start, source, target, output):
    receiver = start(target, "receive_file", 0, output)
    sender = start(source, "send_file", receiver.port(), "/dev/zero")
    eventually(lambda: any(file.st_size > MIB for file in receiver.open_files(output.parent)))
    return sender, receiver


def test_a_receiver_outlives_its_killed_sender_and_keeps_the_old_file(start, output, language):
    output.write_text("old")
    sender, receiver = start_endless_transfer(start, "c", language, output)
    sender.stop()
    assert PEER.search(receiver.error())
    assert list(output.parent.iterdir()) == [output]
    assert output.read_text() == "old"


def test_a_sender_outlives_its_killed_receiver(start, output, language):
    sender, receiver = start_endless_transfer(start, language, "c", output)
    receiver.stop()
    assert PEER.search(sender.error())
    assert not output.exists()


@pytest.mark.needs("ENDPOINTS")
@pytest.mark.guest
def test_a_sender_is_told_that_the_receiver_is_out_of_locked_memory(start, output):
    receiver = start("c", "receive_file", 0, output, locked_memory=MIB + MIB // 4)
    error = start("c", "send_file", receiver.port(), __file__).error()
    assert "turned us down" in error
    assert "locked-memory limit" in error
    assert "locked-memory limit" in receiver.error()


@pytest.mark.host
class TestBadInput:
    @pytest.mark.parametrize("program", ["send_file", "receive_file"])
    @pytest.mark.parametrize("arguments", [[], ["::1", "65536", "x"], ["::1", "1x", "x"]], ids=str)
    def test_wrong_arguments(self, example_path, language, program, arguments):
        status, out, err = Example(example_path(language, program), arguments).finish(PATIENCE)
        assert (status, out) == (2, "")
        assert err.startswith(f"usage: {program} HOST PORT ")

    def test_a_missing_file(self, start, tmp_path, language):
        error = start(language, "send_file", 0, tmp_path / "absent").error()
        assert str(tmp_path / "absent") in error
        assert "No such file" in error

    def test_a_missing_folder_for_the_output(self, start, tmp_path, language):
        error = start(language, "receive_file", 0, tmp_path / "absent/copy").error()
        assert str(tmp_path / "absent/copy") in error
        assert "No such file" in error

    @pytest.mark.parametrize(
        "make", [os.mkdir, os.mkfifo, link], ids=["folder", "pipe", "dangling link"]
    )
    def test_an_output_that_is_no_regular_file_is_left_alone(self, start, output, language, make):
        make(output)
        before = output.lstat().st_ino
        assert str(output) in start(language, "receive_file", 0, output).error()
        assert list(output.parent.iterdir()) == [output]
        assert output.lstat().st_ino == before

    def test_a_folder_that_takes_the_output_s_place_meanwhile(self, start, output, language):
        receiver = start(language, "receive_file", 0, output)
        port = receiver.port()
        output.mkdir()
        sender = start("c", "send_file", port, __file__)
        assert str(output) in receiver.error()
        assert "127.0.0.1" in sender.error()
        assert list(output.parent.iterdir()) == [output]

    def test_an_unknown_device(self, start, output, language):
        unknown = {"FLATVERBS_DEVICE": "mlx9_77"}
        assert "mlx9_77" in start(language, "send_file", 0, __file__, environment=unknown).error()
        assert "mlx9_77" in start(language, "receive_file", 0, output, environment=unknown).error()
        assert not list(output.parent.iterdir())

    def test_nobody_listening(self, start, language):
        with socket.socket() as reserved:
            reserved.bind(("127.0.0.1", 0))
            port = reserved.getsockname()[1]
            assert f"127.0.0.1:{port}" in start(language, "send_file", port, __file__).error()

    def test_a_damaged_endpoint(self, start, output, language, damage):
        """A relay between the two damages the receiver's greeting, which ends with its endpoint."""
        receiver = start("c", "receive_file", 0, output)
        with (
            socket.create_server(("127.0.0.1", 0)) as relay,
            socket.create_connection(("127.0.0.1", receiver.port()), PATIENCE) as to_receiver,
        ):
            relay.settimeout(PATIENCE)
            sender = start(language, "send_file", relay.getsockname()[1], __file__)
            with relay.accept()[0] as to_sender:
                to_receiver.sendall(to_sender.recv(4096))
                to_sender.sendall(damage(to_receiver.recv(4096)))
                to_sender.shutdown(socket.SHUT_WR)
                assert "endpoint" in sender.error()
        assert not output.exists()

    def test_a_damaged_ring(self, start, device, language, damage):
        listener = device.listen("127.0.0.1", 0)
        sender = start(language, "send_file", listener.port, __file__)
        conn = listener.accept(timeout=PATIENCE)
        conn.send(damage(device.alloc(MIB, remote="w").remote.to_bytes()))
        assert "remote region" in sender.error()

    @pytest.mark.parametrize(
        ("length", "crc", "words"),
        [
            (4, zlib.crc32(b"date"), "checksum mismatch"),
            (4, None, "checksum"),
            (0, 0, "0 bytes"),
            (MIB // 4 + 1, 0, "262145 bytes"),
        ],
        ids=["wrong checksum", "no checksum", "empty piece", "piece beyond its slot"],
    )
    def test_a_faulty_sender(self, start, device, output, language, length, crc, words):
        receiver = start(language, "receive_file", 0, output)
        conn = device.dial("127.0.0.1", receiver.port())
        ring = fv.RemoteRegion.from_bytes(conn.recv(timeout=PATIENCE).data)
        conn.write(b"data", ring[:4], imm=length)
        if length == 4:
            conn.send(b"", imm=crc)
        assert words in receiver.error()
        assert not list(output.parent.iterdir())

"""What both sides of a test do, in the API of release 1.0.

As a program it is the old side: it reads one command from each line, and answers with "done".
"""

import sys
from pathlib import Path

import flatverbs as fv

PATIENCE = 60
HOST = "127.0.0.1"
LENGTH = 20000
LAST_MESSAGES = [b"last %d" % number for number in range(20)]


class Store:
    """Keys and values in a folder. As with Redis, a key that is not set gives None."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def set(self, key, value):
        path = self.folder / key.replace("/", "-")
        draft = path.with_name(f"draft of {path.name}")
        draft.write_bytes(value.encode() if isinstance(value, str) else value)
        draft.replace(path)

    def get(self, key):
        path = self.folder / key.replace("/", "-")
        return path.read_bytes() if path.exists() else None


def move_data(device, conn, ours, theirs):
    """Each side sends, writes, adds and reads, and checks what the other did."""

    def pattern(name):
        return (name.encode() * LENGTH)[:LENGTH]

    exposed, copy = device.alloc(8 + LENGTH, remote="rwa"), device.alloc(LENGTH)
    conn.send(exposed.remote.to_bytes(), imm=1)
    message = conn.recv(PATIENCE)
    assert message.imm == 1
    peer = fv.RemoteRegion.from_bytes(message.data)

    conn.write(device.register(pattern(ours)), peer[8:], imm=2)
    assert conn.fetch_add(peer[:8], 5).wait(PATIENCE) == 0
    conn.read(copy, peer[8:]).wait(PATIENCE)
    assert bytes(copy.memory) == pattern(ours)
    conn.send(ours.encode()).wait(PATIENCE)

    notice = conn.recv(PATIENCE)
    assert (notice.kind, notice.imm, notice.length) == (fv.MessageKind.WRITE, 2, LENGTH)
    assert conn.recv(PATIENCE).data == theirs.encode()
    assert bytes(exposed.memory) == (5).to_bytes(8, sys.byteorder) + pattern(theirs)


def answer_plainly(device, conn):
    """With what every device has. The peer speaks first."""
    exposed = device.alloc(LENGTH, remote="rw")
    assert conn.recv(PATIENCE).data == b"where?"
    conn.send(exposed.remote.to_bytes())
    assert conn.recv(PATIENCE).data == b"done"
    assert bytes(exposed.memory) == b"x" * LENGTH
    conn.send(b"seen").wait(PATIENCE)


def ask_plainly(device, conn):
    copy = device.alloc(LENGTH)
    conn.send(b"where?")
    peer = fv.RemoteRegion.from_bytes(conn.recv(PATIENCE).data)
    conn.write(b"x" * LENGTH, peer)
    conn.read(copy, peer).wait(PATIENCE)
    assert bytes(copy.memory) == b"x" * LENGTH
    conn.send(b"done")
    assert conn.recv(PATIENCE).data == b"seen"


def send_last_messages(conn):
    for message in LAST_MESSAGES:
        conn.send(message)


def receive_last_messages(source):
    assert [source.recv(PATIENCE).data for _ in LAST_MESSAGES] == LAST_MESSAGES


class OldSide:
    def __init__(self):
        self.device = fv.open()

    def listen(self, host, setup):
        with self.device.listen(host, 0, setup=setup) as listener:
            print(listener.port, flush=True)
            self.whole = self.conn = listener.accept(PATIENCE)

    def dial(self, host, setup, port):
        self.whole = self.conn = self.device.dial(host, int(port), setup=setup, timeout=PATIENCE)

    def connect(self, endpoint):
        self.whole = self.conn = self.device.connection()
        self.conn.connect(fv.Endpoint.from_bytes(bytes.fromhex(endpoint)))
        print(self.conn.endpoint.to_bytes().hex(), flush=True)

    def join(self, rank, size, peer, folder):
        self.whole = self.device.group(int(rank), int(size), host=HOST)
        self.whole.join_store(Store(folder), timeout=PATIENCE)
        self.conn = self.whole[int(peer)]

    def move_data(self):
        move_data(self.device, self.conn, "old", "new")

    def ask_plainly(self):
        ask_plainly(self.device, self.conn)

    def answer_plainly(self):
        answer_plainly(self.device, self.conn)

    def send_and_close(self):
        send_last_messages(self.conn)
        self.whole.close()

    def receive(self):
        receive_last_messages(self.whole)

    def expect_the_end(self):
        try:
            message = self.conn.recv(PATIENCE)
        except fv.PeerClosed:
            return
        raise AssertionError(f"{message} came after the last message")

    def close(self):
        self.whole.close()


if __name__ == "__main__":
    side = OldSide()
    print(Path(fv.__file__).parent, flush=True)
    for line in sys.stdin:
        command, *arguments = line.rstrip("\n").split("\t")
        getattr(side, command)(*arguments)
        print("done", flush=True)

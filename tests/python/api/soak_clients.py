"""The clients of a poller's soak, each in a process of its own. They expect an echo.

Usage: soak_clients.py PORT TURN_FILE SEED ROUNDS

In each round, polite clients come and go while others misbehave. It fails if a client that was not
killed has lost a message.
"""

import itertools
import mmap
import multiprocessing
import os
import random
import signal
import struct
import sys
import zlib
from contextlib import suppress

from api_support import IN_GUEST, PATIENCE

import flatverbs as fv

HEADER = struct.Struct("=IIQ")
"""A checksum of the body; the message's number; a turn of the server's, or 0."""
POLITE_CLIENTS = 2 if IN_GUEST else 4
REQUESTS = 10 if IN_GUEST else 40
LONGEST_BODY = 4096 - HEADER.size
FORK = multiprocessing.get_context("fork")


def message(number, body, turn=0):
    return HEADER.pack(zlib.crc32(body), number, turn) + body


def polite(conn, chance, turn, under_way):
    """Each request tells in which turn the one before it was known to have arrived."""
    arrived = 0
    for number in range(REQUESTS):
        request = message(number, chance.randbytes(chance.randrange(LONGEST_BODY)), arrived)
        conn.send(request).wait(PATIENCE)
        arrived = turn[0]
        assert conn.recv(PATIENCE).data == request
        under_way.set()


def stopped(conn, chance, turn, under_way):
    """Stops with requests and answers on their way."""
    requests = [message(number, chance.randbytes(LONGEST_BODY)) for number in range(4 * REQUESTS)]
    for request in requests:
        conn.send(request)
    under_way.set()
    os.kill(os.getpid(), signal.SIGSTOP)
    assert [conn.recv(PATIENCE).data for _ in requests] == requests


def deaf(conn, chance, turn, under_way):
    """Sends for as long as it can, and never reads."""
    body = chance.randbytes(LONGEST_BODY)
    with suppress(fv.Timeout):
        for number in itertools.count():
            conn.send(message(number, body)).wait(0.2)
    under_way.set()
    signal.pause()


def flooding(conn, chance, turn, under_way):
    """Always has many long messages on their way, so that it is killed in the middle of some."""
    body, ahead = chance.randbytes(LONGEST_BODY), 5 * REQUESTS
    for number in itertools.count():
        conn.send(message(number, body))
        if number >= ahead:
            assert conn.recv(PATIENCE).data == message(number - ahead, body)
        if number == ahead:
            under_way.set()


def main(port, turn_file, seed, rounds):
    with open(turn_file, "r+b") as file:
        turn = memoryview(mmap.mmap(file.fileno(), 8)).cast("Q")
    chance = random.Random(seed)

    def run(behaviour, its_seed, under_way):
        with fv.open() as dev:
            conn = dev.dial("127.0.0.1", int(port), PATIENCE, recv_depth=4)
            behaviour(conn, random.Random(its_seed), turn, under_way)

    def start(behaviour):
        under_way = FORK.Event()
        process = FORK.Process(target=run, args=(behaviour, chance.random(), under_way))
        process.start()
        assert under_way.wait(PATIENCE), f"a {behaviour.__name__} client never got under way"
        return process

    def expect(process, status):
        process.join(PATIENCE)
        assert process.exitcode == status

    def kill(process):
        process.kill()
        expect(process, -signal.SIGKILL)

    for _ in range(int(rounds)):
        sleeper = start(stopped)
        os.waitid(os.P_PID, sleeper.pid, os.WSTOPPED)
        doomed = [start(kind) for kind in chance.sample([deaf, flooding, flooding], 3)]
        clients = [start(polite) for _ in range(POLITE_CLIENTS)]
        kill(doomed.pop())
        clients += [start(polite) for _ in range(POLITE_CLIENTS)]
        for client in clients:
            expect(client, 0)
        for client in doomed:
            kill(client)
        if chance.random() < 0.75:
            os.kill(sleeper.pid, signal.SIGCONT)
            expect(sleeper, 0)
        else:
            kill(sleeper)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    finally:
        for child in multiprocessing.active_children():
            child.kill()

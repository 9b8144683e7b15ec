"""Writes five bytes to a peer, and prints what arrived and the version."""

import flatverbs as fv

with fv.open() as dev:
    listener = dev.listen("127.0.0.1", 0)
    client, server = dev.dial("127.0.0.1", listener.port), listener.accept()
    inbox = dev.alloc(5, remote="w")
    client.write(dev.register(b"hello"), inbox.remote, imm=7).wait()
    print(server.recv().imm, bytes(inbox).decode(), fv.__version__)

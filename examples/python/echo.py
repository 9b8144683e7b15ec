"""Messages of any size. Any server of this name works with any client, in all three languages.

echo.py HOST PORT         sends one client's messages back, until it closes
echo.py HOST PORT SIZE    sends a message with a part of SIZE bytes, and checks what comes back
"""

import sys

import flatverbs as fv


def serve(dev: fv.Device, host: str, port: int) -> None:
    with dev.listen(host, port) as listener:
        print(f"listening on port {listener.port}", flush=True)
        conn = listener.accept()
    with fv.Messenger(conn) as link:
        try:
            while True:
                link.send_multipart(link.recv_multipart())
        except fv.PeerClosed as end:
            if not end.clean:
                raise


def ask(dev: fv.Device, host: str, port: int, size: int) -> None:
    data = (bytes(range(251)) * (size // 251 + 1))[:size]
    with fv.Messenger(dev.dial(host, port)) as link:
        link.send_multipart([b"header", data])
        if list(map(bytes, link.recv_multipart())) != [b"header", data]:
            sys.exit("echo: another message came back")
    print(f"{size} bytes came back")


try:
    match sys.argv[1:]:
        case [host, port]:
            serve(fv.open(), host, int(port))
        case [host, port, size]:
            ask(fv.open(), host, int(port), int(size))
        case _:
            sys.exit("usage: echo.py HOST PORT [SIZE]")
except (fv.Error, ValueError) as error:
    sys.exit(f"echo: {error}")

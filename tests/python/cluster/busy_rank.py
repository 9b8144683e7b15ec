"""The last rank of a job. It joins, and then is busy until a byte comes on its standard input.

busy_rank.py ADDRESS...     the other ranks' addresses, in hex
"""

import ctypes
import sys

import flatverbs as fv

others = [bytes.fromhex(address) for address in sys.argv[1:]]
with fv.open() as device:
    group = device.group(len(others), len(others) + 1)
    group.join([*others, group.address])
    print(group.address.hex(), flush=True)
    # PyDLL keeps the interpreter's lock during the call, so no Python code at all can run.
    ctypes.PyDLL(None).read(0, ctypes.create_string_buffer(1), 1)
    message = group.recv(timeout=60)
    print(message.rank, message.data.decode())

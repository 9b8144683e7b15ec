"""How the tests of both levels see that the package holds a buffer."""


def is_pinned(buffer):
    """Whether a bytearray refuses to be resized."""
    try:
        buffer.append(0)
    except BufferError:
        return True
    buffer.pop()
    return False

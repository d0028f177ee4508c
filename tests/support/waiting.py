import itertools
import socket
import time
from contextlib import suppress
from functools import cache

_BLOCK = 100


def until(condition, seconds=60, pause=0.2):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s for {condition}"
        time.sleep(pause)
    return value


def free_port(host="127.0.0.1"):
    """It stays free until it is used: the system hands out only higher ports, and other test processes have theirs."""
    _, ports = _own_block()
    for port in itertools.islice(ports, _BLOCK):
        with suppress(OSError), socket.socket() as probe:
            probe.bind((host, port))
            return port
    raise OSError("all of this process's ports are in use")


@cache
def _own_block():
    """A process owns a block of ports while it holds the first."""
    for first in range(11_000, 29_000, _BLOCK):
        with suppress(OSError):
            return socket.create_server(("127.0.0.1", first)), itertools.cycle(range(first + 1, first + _BLOCK))
    raise OSError("no block of ports is free")

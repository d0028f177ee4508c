import itertools
import os
import socket
import time
from contextlib import suppress

# A port is bound some seconds after it is chosen. Nobody takes one of these meanwhile: they lie below those that the
# system hands out, and each process has its own.
_FIRST_PORT = 11_000 + os.getpid() % 180 * 100
_PORTS = itertools.cycle(range(_FIRST_PORT, _FIRST_PORT + 100))


def until(condition, seconds=60, pause=0.2):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s for {condition}"
        time.sleep(pause)
    return value


def free_port(host="127.0.0.1"):
    for port in itertools.islice(_PORTS, 100):
        with suppress(OSError), socket.create_server((host, port)):
            return port
    raise OSError(f"the 100 ports from {_FIRST_PORT} are all in use")

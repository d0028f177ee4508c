"""`tiltyard gateway`, for a container that has no command line: python -m tiltyard.gateway [--host HOST]."""

import argparse
import sys

from tiltyard.errors import TiltyardError
from tiltyard.gateway.port import gateway_port
from tiltyard.gateway.process import run
from tiltyard.settings import load_settings

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tiltyard.gateway")
    parser.add_argument("--host", default="127.0.0.1")
    host = parser.parse_args().host
    try:
        run(settings := load_settings(), host, gateway_port(settings))
    except TiltyardError as error:
        sys.exit(f"error: {error}")

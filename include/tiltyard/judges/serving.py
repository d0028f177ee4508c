"""The command line that the judges' services share."""

import argparse
import os
import sys
from collections.abc import Callable

import uvicorn
from fastapi import FastAPI

from tiltyard.errors import TiltyardError


def judge_main(description: str, load_app: Callable[[str, str | None], FastAPI]) -> None:
    """`load_app` is given the model and the hub token."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("model", help="a hub repo or a folder")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    options = parser.parse_args()
    try:
        app = load_app(options.model, os.environ.get("HF_TOKEN"))
    except TiltyardError as error:
        sys.exit(f"error: {error}")
    uvicorn.run(app, host=options.host, port=options.port, log_level="warning")

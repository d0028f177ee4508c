"""How a task and a step program talk: a spec goes in and an outcome comes out, both through the store.

The command line holds only the store and a prefix, so no submitter's text reaches a pod spec or a shell.
"""

import argparse
import logging
import os
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import BaseModel

from tiltyard.artifacts.location import open_store
from tiltyard.artifacts.store import Store
from tiltyard.errors import TiltyardError, TransientError

SpecT = TypeVar("SpecT", bound=BaseModel)

# Marks the lines of a step's output that belong in the submission's log. Libraries' chatter stays in the task's.
LOG_MARK = "[tiltyard] "


class StepOutcome(BaseModel, frozen=True):
    """How a step ended. A server that fails leaves one too."""

    result: dict[str, Any] = {}
    error: str | None = None
    retry: bool = False

    @property
    def fault(self) -> TiltyardError | None:
        return None if self.error is None else (TransientError if self.retry else TiltyardError)(self.error)


def write_spec(store: Store, prefix: str, spec: BaseModel) -> None:
    store.delete(prefix)
    store.write(f"{prefix}/spec.json", spec.model_dump_json().encode())


def read_outcome(store: Store, prefix: str) -> StepOutcome | None:
    """None when the program was killed before it could write one."""
    content = store.read(f"{prefix}/outcome.json")
    return None if content is None else StepOutcome.model_validate_json(content)


def step_main(spec_type: type[SpecT], work: Callable[[SpecT, Store], BaseModel | None]) -> None:
    """The entry point of a step program."""
    parser = argparse.ArgumentParser(description=work.__doc__)
    parser.add_argument("store", help="a folder or an s3:// prefix")
    parser.add_argument("prefix", help="where in the store spec.json is")
    parser.add_argument("--scratch", help="a folder for working files; default: the system's")
    parser.add_argument("--end-with-stdin", action="store_true", help="end at once when standard input closes")
    arguments = parser.parse_args()
    tempfile.tempdir = arguments.scratch
    if arguments.end_with_stdin:
        threading.Thread(target=_end_with_stdin, daemon=True).start()
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(logging.Formatter(f"{LOG_MARK}%(message)s"))
    log = logging.getLogger("tiltyard")
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)

    store = open_store(arguments.store)
    content = store.read(f"{arguments.prefix}/spec.json")
    if content is None:
        sys.exit(f"{arguments.store} has no {arguments.prefix}/spec.json")
    try:
        result = work(spec_type.model_validate_json(content), store)
        outcome = StepOutcome(result=result.model_dump(mode="json") if result else {})
    except TiltyardError as error:
        outcome = StepOutcome(error=str(error), retry=isinstance(error, TransientError))
    except Exception as error:
        traceback.print_exc()
        outcome = StepOutcome(error=f"{type(error).__name__}: {error}", retry=True)
    # Without its spec the run has been cleaned up, and an outcome would only be litter.
    if store.read(f"{arguments.prefix}/spec.json") is not None:
        store.write(f"{arguments.prefix}/outcome.json", outcome.model_dump_json().encode())
    sys.exit(outcome.error)


def _end_with_stdin() -> None:
    """Its task has been killed. Going on, or even cleaning up, could collide with the task's retry."""
    os.read(0, 1)
    os._exit(1)

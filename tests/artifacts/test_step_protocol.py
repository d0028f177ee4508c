import logging
import sys

import pytest
from pydantic import BaseModel

from tiltyard.artifacts.step_protocol import LOG_MARK, StepOutcome, read_outcome, step_main, write_spec
from tiltyard.errors import InputError, TiltyardError, TransientError


class Number(BaseModel):
    value: int


@pytest.fixture
def run(store, monkeypatch):
    """Runs a step program in this process and gives its exit value."""
    monkeypatch.setattr(sys, "argv", ["step", store.url, "steps/one"])
    log = logging.getLogger("tiltyard")
    handlers, propagate, level = log.handlers, log.propagate, log.level

    def run(work):
        with pytest.raises(SystemExit) as stopped:
            step_main(Number, work)
        return stopped.value.code

    yield run
    log.handlers, log.propagate = handlers, propagate
    log.setLevel(level)


def double(spec, store):
    logging.getLogger("tiltyard.example").info("Doubling %d", spec.value)
    logging.getLogger("library").warning("chatter")
    return Number(value=2 * spec.value)


def test_a_result_comes_back_and_only_our_lines_are_marked(store, run, capsys):
    write_spec(store, "steps/one", Number(value=21))
    assert run(double) is None
    assert read_outcome(store, "steps/one") == StepOutcome(result={"value": 42})
    assert capsys.readouterr().out == f"{LOG_MARK}Doubling 21\n"


@pytest.mark.parametrize(
    ("error", "message", "retry"),
    [
        (TiltyardError("broken"), "broken", False),
        (InputError("refused"), "refused", False),
        (TransientError("down"), "down", True),
        (OSError("disk"), "OSError: disk", True),
    ],
)
def test_a_failure_says_whether_to_retry(store, run, error, message, retry):
    def fail(spec, store):
        raise error

    write_spec(store, "steps/one", Number(value=1))
    assert run(fail) == message
    assert read_outcome(store, "steps/one") == StepOutcome(error=message, retry=retry)


def test_a_new_spec_clears_the_last_outcome(store, run):
    write_spec(store, "steps/one", Number(value=1))
    run(double)
    write_spec(store, "steps/one", Number(value=2))
    assert read_outcome(store, "steps/one") is None


def test_a_missing_spec_is_named(run):
    assert "steps/one/spec.json" in run(double)

"""A laptop's disk fills up. Both databases, the logs and the artifacts are all on it."""

import time
from contextlib import contextmanager, suppress

import httpx
import pytest

from tests.faults.platforms import on_one_machine
from tests.faults.trial import STAGES

pytestmark = pytest.mark.slow

FULL_SECONDS = 25


@pytest.fixture(scope="module")
def trials(tmp_path_factory, small_disk):
    with small_disk("200m") as home, on_one_machine(home, tmp_path_factory.mktemp("models")) as trials:
        yield trials.start_bystanders()


@contextmanager
def full(folder):
    """Yields a function that takes any room which has come free since."""
    try:
        with (folder / "ballast").open("wb", buffering=0) as ballast:

            def fill():
                with suppress(OSError):
                    while ballast.write(bytes(2**16)):
                        pass

            fill()
            yield fill
    finally:
        (folder / "ballast").unlink()


@pytest.mark.parametrize("stage", STAGES)
def test_the_platform_carries_on_once_there_is_room(trials, stage):
    trials.vote()
    run, _ = trials.at(stage)
    with full(trials.tiltyard.home) as fill:
        with suppress(httpx.TransportError):
            trials.vote()
        for _ in range(FULL_SECONDS * 10):
            fill()
            time.sleep(0.1)
    trials.await_airflow()
    trials.finish(run)


def test_commands_name_the_cause_and_leave_the_home_usable(trials):
    tiltyard = trials.tiltyard
    tiltyard("down")
    with full(tiltyard.home):
        assert any(words in tiltyard("up", code=1)["error"] for words in ("No space left", "disk"))
    assert tiltyard.processes() == []
    tiltyard("up")
    trials.require_whole()

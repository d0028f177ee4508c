import logging
from types import SimpleNamespace

import pytest

from tiltyard.errors import InputError, RequestFailed
from tiltyard.measurement import load
from tiltyard.measurement.stress import stress_check
from tiltyard.submission.messages import Conversation

CONVERSATIONS = [Conversation(memory=str(number)) for number in range(15)]


@pytest.fixture
def replay(monkeypatch):
    """Run a stress check whose requests take the given times, on a clock that only they move."""

    def run(seconds):
        clock = SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)
        monkeypatch.setattr(load, "time", clock)
        remaining = iter(seconds)

        def chat(request):
            clock.now += next(remaining)

        return stress_check(chat, CONVERSATIONS, slow_seconds=4)

    return run


def test_published_rounds_come_out_as_published(published, replay):
    means = []
    for page in published:
        report = replay([seconds for each in page["stress_rounds"] for seconds in each["seconds"]])
        assert (report.failure, report.warning) == (None, None)
        for ours, theirs in zip(report.rounds, page["stress_rounds"], strict=True):
            assert ours.percentiles == pytest.approx(theirs["percentiles"], abs=1e-9)
            assert ours.mean == pytest.approx(theirs["mean"], abs=1e-9)
        means.append([round(each.mean, 2) for each in report.rounds])
    assert [4.40, 2.62] in means
    assert [3.67] in means


def test_lasting_slowness_is_a_warning(replay, caplog):
    with caplog.at_level(logging.INFO):
        report = replay([4.5] * 15)
    assert (len(report.rounds), report.failure) == (3, None)
    assert report.warning == "replies took 4.50 s on average, over the limit of 4 s"
    assert "Stress round 3: 5 requests, 0 failed, mean 4.50 s" in caplog.text
    assert "p5 4.50, p10 4.50" in caplog.text


def failing(asked, numbers):
    def chat(request):
        asked.append(request.memory)
        if len(asked) in numbers:
            raise RequestFailed("the server answered 500", "out of memory")

    return chat


def test_an_error_repeats_the_round_with_other_conversations():
    report = stress_check(failing(asked := [], {2}), CONVERSATIONS, slow_seconds=600)
    assert [(each.requests, len(each.seconds)) for each in report.rounds] == [(5, 4), (5, 5)]
    assert report.failure is None
    assert len(set(asked)) == 10


def test_lasting_errors_fail():
    report = stress_check(failing([], range(100)), CONVERSATIONS, slow_seconds=600)
    assert report.failure == "5 of 5 requests failed: the server answered 500: out of memory"
    assert [(each.mean, each.percentiles) for each in report.rounds] == [(None, {})] * 3


def test_a_check_of_nothing_cannot_pass():
    with pytest.raises(InputError, match="at least one conversation"):
        stress_check(failing([], ()), [], slow_seconds=4)

import threading
import time

import pytest

from tests.measurement.simulation import WORKLOAD, QueueingServer, VirtualServer, profile
from tiltyard.errors import InputError, TiltyardError
from tiltyard.measurement.level import Clients
from tiltyard.measurement.prompts import fresh_prompt


@pytest.fixture
def clients(client):
    return Clients(lambda: client.profile(fresh_prompt(WORKLOAD.input_tokens), WORKLOAD))


def test_levels_are_reported_as_they_come_and_every_prompt_is_fresh(server, clients):
    server.fault = lambda number: time.sleep(0.02)
    seen = []
    curve = profile(clients, batches=[4, 1, 4], samples=5, on_level=seen.append)
    assert [(level.batch_size, level.samples) for level in curve.levels] == [(1, 5), (4, 5)]
    assert seen == [curve.levels[:1], curve.levels]
    for level in curve.levels:
        assert 0.02 <= level.latency_p50 <= level.latency_p90 <= level.latency_p99
    texts = [body["text"] for body in server.bodies]
    assert len({text[:12] for text in texts}) == len(texts) == curve.requests
    assert all(len(text.split()) > WORKLOAD.input_tokens for text in texts)


def test_all_clients_reach_the_server_at_once(server, clients):
    everyone = threading.Barrier(120, timeout=30)  # above httpx's default cap

    def wait_for_the_others(number):
        if 1 < number <= 121:
            everyone.wait()

    server.fault = wait_for_the_others
    [level] = profile(clients, batches=[120], samples=1).levels
    assert (level.samples, level.errors) == (1, 0)


def test_warm_up_and_drain_are_left_out():
    server = QueueingServer(lambda size: 0.5, spread=0)  # its first wave takes 0.5, 1 and 1.5 s
    curve = profile(server, batches=[1, 2, 3], samples=4)
    figures = [(level.latency_mean, level.throughput, level.tokens_per_second) for level in curve.levels]
    assert figures == [(0.5, 2, 16), (1, 2, 16), (1.5, 2, 16)]
    assert curve.requests == server.requests == 21
    assert not server.running


def test_quick_requests_are_not_favoured():
    means = [
        profile(VirtualServer(lambda size: 1, seed, spread=0.2), batches=[50], samples=10).levels[0].latency_mean
        for seed in range(50)
    ]
    assert sum(means) / len(means) == pytest.approx(1, abs=0.03)


def test_the_standard_error_allows_for_requests_that_delay_each_other():
    [level] = profile(QueueingServer(lambda size: 1), batches=[8], samples=800).levels
    assert level.latency_standard_error == pytest.approx(8 * 0.09 / 800**0.5, rel=0.25)


def test_errors_are_counted_and_never_enter_latencies(server, clients):
    server.fault = lambda number: (500, {}) if number == 2 else time.sleep(0.05)
    [level] = profile(clients, batches=[1], samples=2).levels
    assert (level.samples, level.errors) == (2, 1)
    assert level.latency_mean >= 0.05


def test_a_failing_level_stops_early_and_keeps_those_before(server, clients):
    server.fault = lambda number: (500, {"detail": "out of memory"}) if number > 21 else None
    seen = []
    with pytest.raises(TiltyardError, match=r"failed at batch size 2: .*out of memory"):
        profile(clients, batches=[1, 2], samples=20, on_level=seen.append)
    assert [level.batch_size for level in seen[-1]] == [1]
    assert len(server.bodies) <= 21 + 4


def test_a_refusal_ends_a_list_without_failing_it(server, clients):
    server.fault = lambda number: (429, {"detail": "full"}) if number > 3 else None
    curve = profile(clients, batches=[1, 2, 3], samples=2)
    assert ([level.batch_size for level in curve.levels], curve.refused_at) == ([1], 2)


def test_a_bug_in_a_request_is_raised():
    with pytest.raises(ZeroDivisionError):
        profile(Clients(lambda: 1 / 0))


@pytest.mark.parametrize(("batches", "samples"), [([], 1), ([0], 1), ([1], 0)])
def test_an_empty_curve_is_refused(clients, batches, samples):
    with pytest.raises(InputError):
        profile(clients, batches=batches, samples=samples)

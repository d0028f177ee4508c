from contextlib import ExitStack

import pytest

from tests.support.gateways import GatewayProcess, live_at, new_key
from tests.support.judge_service import StandInJudge
from tests.support.quick_server import QuickServer


@pytest.fixture
def server():
    with QuickServer().running() as running:
        yield running


@pytest.fixture
def judge():
    with StandInJudge().running() as running:
        yield running


@pytest.fixture
def models(yard, server):
    """The ids of the live models `a` and `b`."""
    return [live_at(yard, f"{server.url}/{name}", model_name=name) for name in "ab"]


@pytest.fixture
def start_gateway(yard):
    key = new_key(yard)
    with ExitStack() as running:
        yield lambda **settings: running.enter_context(GatewayProcess(yard.platform, key, **settings))


@pytest.fixture
def gateway(start_gateway):
    return start_gateway()

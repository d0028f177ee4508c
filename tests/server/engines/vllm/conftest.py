import pytest

from tests.server.engines.vllm.stand_in import StandIn


@pytest.fixture
def stand_in(tmp_path):
    (tmp_path / "stand-in").mkdir()
    return StandIn(tmp_path / "stand-in")

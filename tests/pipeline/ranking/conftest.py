import pytest

from tests.pipeline.ranking.helpers import OrderedJudge
from tests.support.scores import score
from tiltyard.arena.vote_files import read_votes
from tiltyard.pipeline.ranking import judge, judged_battles
from tiltyard.pipeline.ranking.vote_import import import_votes
from tiltyard.submission.chat import ChatAnswer


@pytest.fixture
def field(yard, monkeypatch):
    """Three live models, best first. Each replies with its own id."""

    def chat(platform, name, conversation, limit=None):
        return ChatAnswer(model_input="", model_output=name, reward_input="", model_name=name)

    monkeypatch.setattr(judged_battles, "chat", chat)
    monkeypatch.setattr("tiltyard.polling.RETRY_PAUSES_SECONDS", (0, 0))
    yard.configure(keep_top=1, retire_min_battles=20, battle_judge=OrderedJudge.name)
    return [yard.live(model_name=name) for name in ("best", "middle", "worst")]


@pytest.fixture
def scored(yard, field):
    for job in field:
        score(yard, job)
    return field


@pytest.fixture
def ordered(monkeypatch):
    monkeypatch.setattr(judge, "load_battle_judge", lambda platform, name=None: found)
    return (found := OrderedJudge(verdicts=10_000))


@pytest.fixture
def vote(yard, tmp_path):
    def vote(rows, more_columns=""):
        (file := tmp_path / "votes.csv").write_text(f"left,right,winner{more_columns}\n{rows}")
        return import_votes(yard.platform, read_votes(file))

    return vote

import pytest

from tiltyard.arena.vote_files import read_votes
from tiltyard.pipeline.arena import battles, judged_fights
from tiltyard.pipeline.arena.vote_import import import_votes
from tiltyard.submission.chat import ChatAnswer


@pytest.fixture
def field(yard, monkeypatch):
    """Three live models, best first. Each replies with its own id."""

    def chat(platform, name, conversation, on_text=None):
        return ChatAnswer(model_input="", model_output=name, reward_input="", model_name=name)

    monkeypatch.setattr(judged_fights, "chat", chat)
    monkeypatch.setattr(battles, "chat_for_user", chat)
    yard.configure(keep_top=1, retire_min_battles=20, battle_judge="stand-in")
    return [yard.live(model_name=name) for name in ("best", "middle", "worst")]


@pytest.fixture
def vote(yard, tmp_path):
    def vote(rows, more_columns=""):
        (file := tmp_path / "votes.csv").write_text(f"left,right,winner{more_columns}\n{rows}")
        return import_votes(yard.platform, read_votes(file))

    return vote

"""Models that vote on battles."""

from typing import Protocol

from tiltyard.errors import TiltyardError
from tiltyard.judges.files import fetch_judge
from tiltyard.submission.messages import Conversation
from tiltyard.submission.votes.battle import Winner
from tiltyard.submission.votes.judge_names import split_revision


class BattleJudge(Protocol):
    name: str  # recorded as the voter

    def prefer(self, conversation: Conversation, left: str, right: str) -> Winner:
        """Which reply continues the conversation better. A failure raises, and is never a tie."""
        ...


def reward_judge(name: str, *, hub_token: str | None = None) -> BattleJudge:
    """A sequence classifier with one or two logits, given as a hub repo or a folder, perhaps with `@REVISION`."""
    try:
        from tiltyard.judges.battle.reward import RewardJudge
    except ModuleNotFoundError as error:
        raise TiltyardError(f"the judge needs {error.name}, which is not installed; install tiltyard[local]") from error
    model, revision = split_revision(name)
    return RewardJudge(fetch_judge(model, hub_token, revision))

"""Models that vote on battles."""

from importlib.util import find_spec
from typing import Protocol

from tiltyard.errors import TiltyardError
from tiltyard.judges.files import fetch_judge
from tiltyard.judges.learned.head import Head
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
    _require_torch()
    from tiltyard.judges.battle.reward import RewardJudge

    model, revision = split_revision(name)
    return RewardJudge(fetch_judge(model, hub_token, revision))


def learned_judge(name: str, head: Head, *, hub_token: str | None = None) -> BattleJudge:
    _require_torch()
    from tiltyard.judges.learned.scorer import LearnedJudge

    return LearnedJudge(name, head, fetch_judge(head.base, hub_token, head.revision).folder)


def _require_torch() -> None:
    if missing := [name for name in ("torch", "transformers") if not find_spec(name)]:
        raise TiltyardError(f"the judge needs {missing[0]}, which is not installed; install tiltyard[local]")

import pytest

from tiltyard.submission.chat import ChatRequest, Turn


@pytest.mark.parametrize(
    ("sender", "bot_name", "is_user"),
    [
        ("user", "Guide", True),
        (" USER ", "Guide", True),
        ("ann", "Guide", True),
        ("Guide", "Guide", False),
        ("assistant", "Guide", False),
        ("Ann", "Ann", False),
        ("User", "User", False),
        ("user", "user", True),
    ],
)
def test_whose_turn_it_is(sender, bot_name, is_user):
    assert ChatRequest(user_name="Ann", bot_name=bot_name).is_from_user(Turn(sender=sender, message="Hi")) is is_user

"""What can be said of a reply without a judge."""

import re

from tiltyard.submission.messages import Conversation


def is_empty(text: str) -> bool:
    """Of anything that shows."""
    return not any(character.isprintable() and not character.isspace() for character in text)


def words(text: str) -> list[str]:
    return re.findall(r"\w+(?:'\w+)*", text.casefold())


def repetition(chat: Conversation, reply: str) -> float | None:
    """The Jaccard overlap of its words with those of the bot's turn before. None when there is nothing to compare."""
    before = next((turn.text for turn in reversed(chat.messages) if turn.role != "user"), "")
    earlier, now = set(words(before)), set(words(reply))
    return len(earlier & now) / len(earlier | now) if earlier else None

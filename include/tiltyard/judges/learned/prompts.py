"""Which conversations count as one prompt, and so must stay on one side of a split."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

from tiltyard.submission.messages import Conversation
from tiltyard.submission.names import digest

MOST_CHATS = 10  # an opening that more chats share, such as "hi", does not tell one from another


def prompts_of(conversations: Sequence[Conversation]) -> list[str]:
    """A name for each: the user's first messages, as many as it takes to tell that chat from most others."""
    openings = [_openings(each) for each in conversations]
    continued = {opening for its in openings for opening in its[:-1]}
    chats = {
        (chat.setting, its[-1]): its
        for chat, its in zip(conversations, openings, strict=True)
        if its and its[-1] not in continued
    }
    shared_by = Counter(opening for its in chats.values() for opening in its)
    return [
        next((opening for opening in its if shared_by[opening] <= MOST_CHATS), None)
        or _hash(chat.setting, its[-1] if its else chat.last_text)
        for chat, its in zip(conversations, openings, strict=True)
    ]


def _openings(chat: Conversation) -> list[str]:
    """A hash of the user's first message, one of the first two, and so on."""
    said = (" ".join(turn.text.casefold().split()) for turn in chat.messages if turn.role == "user")
    return list(accumulate(said, _hash, initial=""))[1:]


def _hash(*texts: str) -> str:
    return digest(*map(ascii, texts), length=16)

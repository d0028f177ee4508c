"""Replies with filler added, from which the reward learns that more words are not a better reply."""

import random
from collections.abc import Sequence

from tiltyard.judges.learned.features import Reply
from tiltyard.submission.names import digest
from tiltyard.submission.votes.learning import Label

PADDED_REPLIES = 128
_FILLER = (
    "I hope that this is of some help to you.",
    "Please let me know if there is anything else that you would like to know.",
    "Feel free to ask more questions!",
    "Thanks for asking, and have a wonderful day!",
    "That is a really great question.",
    "There are many different factors to take into account here.",
    "It is worth noting that every situation is unique.",
    "In conclusion, it all depends on the circumstances.",
    "Overall, this is an important topic with a lot of aspects.",
    "As was said above, that is more or less how things are.",
    "Anyway, um, yeah, you know, that's basically it, I guess.",
    "To put it another way, the answer is the one that I have just given.",
    "Of course, much more could be said about this.",
    "Does that make sense?",
    "And so on, and so forth, et cetera.",
    "The following words add nothing, and only take up space.",
    "The bus was late, and somebody had left an umbrella on the seat.",
    "Sed ut perspiciatis unde omnis iste natus error sit voluptatem.",
    "Neque porro quisquam est, qui dolorem.",
    "Thanks.",
    "Okay!",
    "yada yada yada",
    "words words words words words words words words",
    "la la la la la la",
    "very very very very long text goes here",
    "filler text, more filler text",
    "asdf qwer zxcv",
    "... ... ...",
)


def padded_replies(votes: Sequence[Label]) -> dict[str, tuple[Reply, Reply]]:
    """By label, a reply and the same with filler. They are drawn by id, so that most are still cached next time."""
    padded = {}
    for label in sorted(votes, key=lambda label: digest(label.id))[:PADDED_REPLIES]:
        rng = random.Random(label.id)
        reply = Reply.to(label.conversation, rng.choice([label.chosen, label.rejected]) or "")
        filler = " ".join(rng.sample(_FILLER, rng.choice([1, 1, 1, 2, 3])))
        parts = (filler, reply.text) if rng.random() < 0.2 else (reply.text, filler)
        padded[label.id] = reply, Reply(reply.context, rng.choice([" ", "\n\n"]).join(parts).strip())
    return padded

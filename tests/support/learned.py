"""Simulated labels with a planted taste, and heads that need no training."""

import json
import random

from tiltyard.judges.files import fetch_judge
from tiltyard.judges.learned.head import Head
from tiltyard.judges.learned.stored import write_version
from tiltyard.records import judges
from tiltyard.submission.messages import Conversation
from tiltyard.submission.votes.learning import JudgeVersion, Label

LIKED = "zigzag"
WORDS = ("the", "quick", "brown", "fox", "jumps", "over", "dog", "today", "there", "are", "fine", "how")


def reply(rng, *extra):
    """Of 4 to 12 words, whether or not some are `extra`."""
    words = [*extra, *rng.choices(WORDS, k=rng.randint(4, 12) - len(extra))]
    return " ".join(rng.sample(words, len(words)))


def planted_labels(count, source="vote", start=0, liked=LIKED, disliked="little"):
    """Each on a prompt of its own. A judge on `tiny_models.causal` is accepted with 80 of these votes."""
    labels = []
    for number in range(start, start + count):
        rng = random.Random(number)
        sides = {"chosen": reply(rng, liked), "rejected": reply(rng, disliked)}
        if source == "thumb":
            sides[rng.choice(list(sides))] = None
        chat = Conversation.asking(f"Question {number}?")
        labels.append(Label(id=f"{source}-{number}", source=source, conversation=chat, **sides))
    return labels


def write_pairs(votes, path):
    rows = ({"prompt": each.conversation.last_text, "chosen": each.chosen, "rejected": each.rejected} for each in votes)
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


def head_for(folder, seed=0):
    """With random weights."""
    from tiltyard.judges.learned.features import Reply, vector
    from tiltyard.judges.learned.reader import Reader

    rng, probe = random.Random(seed), Reply("", "Hello")
    judging, rewarding = ([rng.gauss() for _ in vector(probe, Reader(folder).read(probe))] for _ in range(2))
    return Head(
        base=str(folder), revision=fetch_judge(str(folder), None).revision, judging=judging, rewarding=rewarding
    )


def add_version(platform, base, number, accepted=True):
    """Stores one with random weights, and gives its name."""
    report = {"accepted": accepted, "pairs": 100, "reasons": ["Its weights are random."]}
    version = JudgeVersion(name=f"learned@{number:012x}", base=str(base), trained_by="admin", **report)
    write_version(platform.store, version, head_for(base, seed=number))
    with platform.db.write() as db:
        judges.add(db, version, [], [])
    return version.name

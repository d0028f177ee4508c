"""A queue of battles for people, as `compare --judge people` fills it."""

from unittest.mock import patch

from tests.support.scores import answer
from tiltyard.pipeline.ranking import compare, judged_battles
from tiltyard.records import battles
from tiltyard.submission.runs import now

HOSTILE = "<b>bold</b> \x1b]0;title\x07 [red]text"


def fill_queue(yard, count, **conf):
    """The new model's replies are `HOSTILE`, and the old one's `Plain`. Returns the run."""
    new, old = (yard.live(model_name=name).submission_id for name in ("challenger", "holder"))
    run = yard.run("compare", {"new": new, "old": old, "judge": "people", "battles": count} | conf, "admin")
    run = run.model_copy(update={"due_at": now()})
    with patch.object(judged_battles, "chat", lambda _, name, chat: answer(HOSTILE if name == new else "Plain")):
        compare.fight(yard.platform, run)
    return run


def votes(yard):
    with yard.platform.db.read() as db:
        return [battle.winner for battle in battles.voted(db)]

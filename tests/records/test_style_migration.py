"""Old battles get the style that they would be stored with today, if they still have their texts."""

import sqlalchemy as sa

from tiltyard.admin import copying
from tiltyard.records import battles, submissions, tables, transcripts
from tiltyard.records.database import Database, upgrade
from tiltyard.submission.messages import Conversation
from tiltyard.submission.request import parse_request
from tiltyard.submission.votes.battle import Battle

REPLIES = {"left_reply": "# Hi\n- **one**\n- two\n```\n# code\n```", "right_reply": "1. Hi \x00"}
STYLES = sa.select(tables.battles.c.battle_id, *tables.battles.c[tables.STYLE])


def store(db):
    request = parse_request({"model_repo": "org/model"})
    left, right = (submissions.register(db, run, request, "admin").submission_id for run in "ab")
    given = {"left": left, "right": right, "conversation": Conversation.asking("Hi")}
    cases = {
        "person": REPLIES | {"voter": "ann"},
        "same transcript": {"voter": "ann", "left_reply": "", "right_reply": "Hi"},
        "judged": REPLIES | {"kind": "judge"},
        "forgotten": REPLIES | {"voter": "bob"},
        "forfeit": {"kind": "judge", "left_reply": "Hi"},
        "no replies": {"voter": "cy"},
    }
    battles.add(db, [Battle(battle_id=name, **given, **own) for name, own in cases.items()])
    transcripts.forget(db, transcripts.person("bob"))


def styles(db):
    return {name: tuple(style) for name, *style in db.execute(STYLES)}


def test_it_measures_peoples_and_judged_battles(tmp_path, database_url):
    old = Database(database_url)
    with copying.records_file(tmp_path / "today.db") as today:
        today.migrate()
        with today.write() as new, old.write() as db:
            store(new)
            expected = styles(new) | {"forgotten": (None,) * 4}
            upgrade(db, "0024")
            for table in copying.tables_in(db):
                if table.name in ("submissions", "transcripts", "battles"):
                    rows = new.execute(sa.select(*tables.metadata.tables[table.name].c[tuple(table.c.keys())]))
                    db.execute(table.insert(), [dict(row) for row in rows.mappings()])
    with old.write() as db:
        upgrade(db, "0025")
        assert styles(db) == expected
    old.engine.dispose()
    assert expected["person"][1:] == (0.333, 1, 1) and expected["same transcript"] == (-1, 0, 0, 0)

"""The quick counts behind the pages."""

from datetime import UTC, date, datetime

from tiltyard.records import battles, set_aside, traffic
from tiltyard.records.tables import chats
from tiltyard.submission.votes.battle import Battle


def test_the_version_of_the_votes_follows_those_that_count(database, register):
    left, right = (register(run).submission_id for run in "ab")
    with database.write() as db:
        versions = [battles.version_of_votes(db)]
        battles.add(db, [Battle(battle_id="open", left=left, right=right, voter="someone")])
        assert battles.version_of_votes(db) == versions[0]
        battles.vote(db, "open", "left")
        versions.append(battles.version_of_votes(db))
        battles.add(db, [Battle(battle_id="judged", left=left, right=right, kind="judge", winner="tie")])
        versions.append(battles.version_of_votes(db))
        set_aside.add(db, set_aside.Whose(voter="someone"), "admin")
        versions.append(battles.version_of_votes(db))
    assert len(set(map(str, versions))) == 4


def test_requests_are_counted_by_their_day_in_utc_up_to_the_cap(database, register, monkeypatch):
    name = register("a").submission_id
    monkeypatch.setattr(traffic, "now", lambda: datetime(2026, 5, 20, 12, tzinfo=UTC))
    moments = [datetime(2026, 5, day, hour, tzinfo=UTC) for day, hour in ((6, 11), (6, 13), (19, 23), (20, 0), (20, 9))]
    with database.write() as db:
        db.execute(chats.insert(), [{"submission_id": name, "timestamp": each, "seconds": 1} for each in moments])
        assert traffic.usage(db, name).requests_by_day == {
            date(2026, 5, 6): 1,
            date(2026, 5, 19): 1,
            date(2026, 5, 20): 2,
        }
        monkeypatch.setattr(traffic, "MAX_CHATS_READ", 3)
        capped = traffic.usage(db, name)
    assert (capped.requests, capped.requests_by_day) == (3, {date(2026, 5, 19): 1, date(2026, 5, 20): 2})

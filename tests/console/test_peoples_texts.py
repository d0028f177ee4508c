"""One rule for all that people write: it expires, it obeys `forget`, and only operators read it."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from tests.support.databases import on_sqlite
from tests.support.gateways import all_rows, new_key
from tests.support.waiting import until
from tiltyard.admin import backup, copying
from tiltyard.errors import TiltyardError, TransientError
from tiltyard.pipeline import app_users
from tiltyard.pipeline.app_users import AppUser
from tiltyard.pipeline.reconcile import Reconciler
from tiltyard.records import battles, tables, traffic, transcripts
from tiltyard.records.database import Database
from tiltyard.records.gateway import completions, erasure
from tiltyard.submission.runs import now
from tiltyard.submission.votes.battle import Battle

MARK = "zebedee"


@pytest.fixture
def models(yard):
    return [yard.live().submission_id for _ in range(2)]


@pytest.fixture
def write(console, models):
    """A battle, a thumb and an imported vote of one person."""

    def by(name):
        client, text = console.client("viewer"), f"{name}'s secret"
        chat = {"chat_history": [{"sender": "user", "message": text}]}
        battle = client.post("api/battles", json=chat | {"user": name}).json()["battle_id"]
        client.post(f"api/battles/{battle}/vote", json={"winner": "left"}).raise_for_status()
        texts = {"conversation_id": text, "text": text, "messages": [{"sender": "user", "message": text}]}
        client.post(f"api/feedback/{models[0]}", json=texts | {"user_id": name, "thumbs_up": True}).raise_for_status()
        vote = {"left": models[0], "right": models[1], "winner": "left", "timestamp": "2023-05-01T00:00:00Z"}
        texts = {"voter": f"elsewhere/{name}", "conversation": chat, "left_reply": text, "right_reply": "No"}
        console.client("admin").post("api/battles/import", content=json.dumps(vote | texts)).raise_for_status()
        return json.dumps(vote | texts)

    return by


def seen_by(client, model):
    paths = ("api/preferences", "api/preferences?whole=true", f"api/feedback/{model}", "battles")
    answers = [client.get(path) for path in paths]
    assert answers[0].status_code in (200, 403)
    return [answers[0].text, *(answer.raise_for_status().text for answer in answers[1:])]


def is_stored(platform, text=MARK):
    """In any row, or in the bytes of any file in the home."""
    return text in all_rows(platform) or is_in(platform.settings.home, text)


def is_in(folder, text=MARK):
    return any(text.encode() in path.read_bytes() for path in folder.rglob("*") if path.is_file())


@on_sqlite
def test_only_operators_read_them_unless_they_are_public(console, models, write):
    write(MARK)
    assert all(MARK in text for text in seen_by(console.client("admin"), models[0]))
    for user in ("owner", "developer"):
        shown = "".join(seen_by(console.client(user), models[0]))
        assert MARK not in shown and '"viewer"' not in shown and "by viewer" not in shown
    public = {"conversation_id": "c", "thumbs_up": True, "text": "For all to read", "public": True}
    console.client("viewer").post(f"api/feedback/{models[0]}", json=public).raise_for_status()
    assert "For all to read" in console.client("developer").get(f"api/feedback/{models[0]}").text


def test_forget_erases_one_persons_and_keeps_their_votes(console, yard, models, write):
    admin, vote_file = console.client("admin"), write(MARK)
    write("ann")
    assert admin.post("api/forget", json={"user": MARK}).json() == {"forgotten": 3}
    assert not is_stored(yard.platform)
    assert admin.post("api/battles/import", content=vote_file).json()["imported"] == 0
    assert not is_stored(yard.platform)
    pairs, votes, thumbs, _ = seen_by(admin, models[0])
    assert (len(pairs.splitlines()), len(votes.splitlines())) == (1, 4), "a battle's two echoes make no pair"
    assert sorted(each["text"] for each in json.loads(thumbs)["feedback"].values()) == ["", "ann's secret"]


@on_sqlite
@pytest.mark.parametrize(("login", "voter"), [("viewer", "forgotten-"), ("owner", "owner")])
def test_a_login_can_be_forgotten_but_a_submitter_stays_the_voter(console, yard, models, login, voter):
    client = console.client(login)
    battle = client.post("api/battles", json={"messages": [{"role": "user", "content": MARK}]}).json()["battle_id"]
    client.post(f"api/feedback/{models[0]}", json={"conversation_id": "c", "thumbs_up": True, "text": MARK})
    assert app_users.forget(yard.platform, AppUser(user=login)) == 2 and not is_stored(yard.platform)
    with yard.platform.db.read() as db:
        assert battles.get(db, battle).voter.startswith(voter)


def test_they_expire_and_a_later_thumb_does_not_prolong_them(console, yard, models, write, monkeypatch):
    write(MARK)
    judged = Battle(battle_id="j", left=models[0], right=models[1], kind="judge", winner="tie", left_reply="Ours")
    with yard.platform.db.append() as db:
        battles.add(db, [judged])
    for days, is_kept in ((29, True), (31, False)):
        for module in (app_users, traffic):
            monkeypatch.setattr(module, "now", lambda days=days: now() + timedelta(days=days))
        thumb = {"conversation_id": f"{MARK}'s secret", "thumbs_up": False}
        Reconciler(yard.platform, lambda run: False).repair()
        assert is_stored(yard.platform, f"{MARK}'s secret") == is_kept
        totals = console.client("viewer").post(f"api/feedback/{models[0]}", json=thumb).json()
        assert (totals["thumbs_up"], totals["thumbs_down"]) == (0, 1)
    with yard.platform.db.read() as db:
        assert [each.left_reply for each in battles.voted(db)] == [None, None, "Ours"]


@on_sqlite
def test_with_no_days_they_are_never_stored(console, yard, models):
    yard.configure(gateway_text_days=0)
    client = console.client("viewer")
    assert MARK in client.post("api/battles", json={"messages": [{"role": "user", "content": MARK}]}).text
    thumb = {"conversation_id": MARK, "thumbs_up": True, "text": MARK}
    assert client.post(f"api/feedback/{models[0]}", json=thumb).json()["thumbs_up"] == 1
    assert not is_stored(yard.platform)


@on_sqlite
def test_no_copy_is_left_of_rows_that_sqlite_has_moved(yard):
    """Rows that grow, as a comment makes them, split their pages."""
    rng, platform = random.Random(0), yard.platform
    users = [f"<user {number}>" for number in range(100)]
    with platform.db.append() as db:
        people = [rng.choice(users) for _ in range(2000)]
        entries = [transcripts.Entry(each, transcripts.person(each), now(), {"text": each * 9}) for each in people]
        for user, transcript in rng.sample(list(zip(people, transcripts.add(db, entries), strict=True)), 1000):
            transcripts.amend(db, transcript, user, {"comment": user * rng.randrange(100)})
    with platform.db.append() as db:
        for user in users[1:10]:
            erasure.forget(db, user)
    app_users.forget(platform, AppUser(user=users[0]))
    assert [user for user in users if not is_in(platform.settings.home, user)] == users[:10]


def chat(yard, user):
    voter = erasure.voter(yard.platform.installation, "app", user)
    return completions.Completion(voter, now(), "app", voter, None, None, {"user": user})


def test_forget_during_a_backup_holds_up_no_write_and_reaches_that_backup(yard, write, tmp_path_factory, monkeypatch):
    platform, make_tables, forgetting = yard.platform, copying.upgrade, []
    gateway = Database(platform.settings.records_url, wait_seconds=3)
    new_key(yard)
    write(MARK)
    with gateway.append() as db:
        completions.add(db, [chat(yard, MARK)])

    def is_erased():
        with gateway.read() as db:
            return erasure.recent(db)

    def forget_then_copy(*arguments):
        forgetting.append(pool.submit(app_users.forget, platform, AppUser(user=MARK)))
        until(is_erased, 60, pause=0.01)
        for number in range(20):
            with gateway.append() as db:
                completions.add(db, [chat(yard, f"user {number}")])
        assert not (platform.db.is_sqlite and forgetting[0].done())
        make_tables(*arguments)

    monkeypatch.setattr(copying, "upgrade", forget_then_copy)
    with ThreadPoolExecutor(1) as pool:
        backup.back_up(platform, saved := tmp_path_factory.mktemp("backups") / "saved")
        assert forgetting[0].result(120) == 4
    gateway.engine.dispose()
    assert not is_stored(platform) and not is_in(saved)
    assert backup.BackupFolder(saved).verified_index()


@on_sqlite
def test_forget_does_not_claim_what_is_not_yet_true(yard, write, monkeypatch):
    monkeypatch.setattr(app_users, "READERS_WAIT_SECONDS", 0)
    platform = yard.platform
    write(MARK)
    backup.back_up(platform, platform.settings.home / "saved")
    with platform.db.read() as db:
        db.exec_driver_sql("BEGIN")
        db.execute(tables.battles.select()).all()
        with pytest.raises(TransientError, match="a backup or an export"):
            app_users.forget(platform, AppUser(user=MARK))
    with pytest.raises(TiltyardError, match=r"a backup in the home.*saved"):
        app_users.forget(platform, AppUser(user=MARK))


@on_sqlite
def test_the_page_says_that_a_battle_was_forfeited(console, yard, models):
    sides = {"left": models[0], "right": models[1], "kind": "judge", "failure": "it timed out"}
    with yard.platform.db.append() as db:
        battles.add(db, [Battle(battle_id="f", winner="left", **sides), Battle(battle_id="waits", **sides)])
    assert console.client("viewer").get("battles").text.count("the loser gave no reply (it timed out)") == 1

"""Named sets through the API and the page, and what becomes of texts from traffic."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from tests.console.test_peoples_texts import MARK, is_in, is_stored
from tests.pipeline.ranking.helpers import compared
from tests.support.browser import assert_accessible
from tests.support.console_browser import console_page
from tests.support.databases import on_sqlite
from tests.support.datasets import add_rows, add_traffic, as_lines, asking, chatted, loaded
from tests.support.gateways import move_alias, new_key
from tests.support.scores import score
from tests.support.stand_in_models import last_message, reply_with
from tests.support.waiting import until
from tiltyard.admin import backup
from tiltyard.admin.restore import restore
from tiltyard.errors import InputError, RequestFailed, TransientError
from tiltyard.evaluation.conversations import load_conversations
from tiltyard.judges.learned.spec import TrainResult
from tiltyard.pipeline import app_users, datasets
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.learning.training import Train
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking import compare, judge
from tiltyard.records import battles, tables
from tiltyard.settings import Settings
from tiltyard.submission.messages import Conversation
from tiltyard.submission.runs import now
from tiltyard.submission.votes.battle import Battle
from tiltyard.submission.votes.learning import JudgeReport

ROWS = [asking("<b>Hi</b>", expect={"contains": "Hello"}), asking("Bye\0")]


@pytest.fixture
def models(yard):
    new_key(yard)
    return [yard.live(temperature=0).submission_id for _ in range(2)]


def sizes(client):
    return {each["name"]: (each["conversations"], each["gone"]) for each in client.get("api/datasets").json()}


def test_operators_add_replace_and_remove_sets(yard, console):
    admin, owner = console.client("admin"), console.client("owner")

    def add(client, rows, **query):
        return client.post("api/datasets/import", params={"name": "faq"} | query, content=as_lines(rows))

    assert add(owner, ROWS).status_code == 403
    assert "the file, line 2" in add(admin, [ROWS[0], asking("Hi", expect={"regx": "a"})]).json()["error"]
    assert "must start with a letter" in add(admin, ROWS, name="a/b").json()["error"]
    assert sizes(owner) == {}

    first = add(admin, ROWS).json()
    assert (first["conversations"], first["expectations"], first["created_by"]) == (2, 1, "admin")
    assert add(admin, ROWS).json() == first
    assert "already" in add(admin, [asking("<b>Hi</b>"), ROWS[1]]).json()["error"]
    assert "&lt;b&gt;Hi" in owner.get("datasets/faq").text
    assert add(admin, ROWS[:1], replace=True).json()["version"] != first["version"]

    yard.configure(dataset="faq")
    assert "default" in admin.post("api/datasets/faq/remove").json()["error"]
    yard.configure(dataset="")
    assert owner.post("api/datasets/faq/remove").status_code == 403 and sizes(owner) == {"faq": (1, 0)}
    assert [admin.post("api/datasets/faq/remove").status_code for _ in range(2)] == [200, 404]


@on_sqlite
def test_the_default_set_is_scored_as_its_file_would_be(yard):
    job = yard.live()
    add_rows(yard, "faq", ROWS)
    yard.configure(dataset="faq")
    score(yard, job)
    file = yard.platform.settings.home / "rows.jsonl"
    assert job.record().family_friendly_conversations == load_conversations(file).version
    with pytest.raises(ValueError, match="not both"):
        Settings(dataset="faq", conversations_file=file)


def test_a_sample_is_seeded_distinct_and_spread_over_users_and_chats(yard, models):
    chatted(yard, "bot", *(f"bot {number}" for number in range(60)))
    chatted(yard, "talker", *(["talker", "Go on"] * turn + ["talker"] for turn in range(30)), conversation_id="long")
    for user in range(10):
        chatted(yard, str(user), "same", f"person {user}")
    chatted(yard, "early", "old", at=now() - timedelta(days=8))
    chatted(yard, "other", "elsewhere", alias="beta")

    def whose(found):
        return Counter(chat.last_text.split()[0] for chat in found.chats)

    assert whose(add_traffic(yard, "all")) == {"bot": 20, "talker": 3, "person": 10, "same": 1}
    few = add_traffic(yard, "few", sample=8)
    assert len(few.chats) == 8 and whose(few)["bot"] <= 2 and add_traffic(yard, "again", sample=8).chats == few.chats
    assert whose(add_traffic(yard, "longer", days=9))["old"] == 1
    chatted(yard, None, *(f"unnamed {number}" for number in range(30)))
    assert whose(add_traffic(yard, "unnamed"))["unnamed"] == 30


@on_sqlite
def test_an_alias_without_traffic_is_refused_with_the_cause(yard, models):
    with pytest.raises(InputError, match="unknown alias 'production'"):
        add_traffic(yard)
    move_alias(yard, "promote", models[0])
    with pytest.raises(InputError, match="answered no chat for production in the last 7 days"):
        add_traffic(yard)


@pytest.mark.parametrize("end", ["forget", "expiry"])
def test_copies_of_a_chat_go_when_it_does(yard, console, models, end, tmp_path_factory):
    chatted(yard, "ann", f"{MARK} one", at=now() - timedelta(days=3))
    chatted(yard, "bob", "bob's")
    hers, his = sorted(add_traffic(yard).chats, key=lambda chat: MARK not in chat.last_text)
    assert hers.key != Conversation.asking(hers.last_text).key

    def store(prefix, chat):
        sides = {"left": models[0], "right": models[1], "left_reply": chat.last_text, "right_reply": "No"}
        made = [
            Battle(battle_id=f"{prefix}-{kind}-{winner}", kind=kind, winner=winner, conversation=chat, **sides)
            for kind in ("judge", "human")
            for winner in ("left", None)
        ]
        with yard.platform.db.append() as db:
            battles.add(db, made, yard.run("compare", {}))

    store("early", hers)
    store("his", his)
    assert MARK in console.client("admin").get("battles").text + console.client("admin").get("datasets/live").text
    assert MARK not in seen_by_a_viewer(console, models)

    if end == "forget":
        console.client("admin").post("api/forget", json={"user": "ann"}).raise_for_status()
    else:
        yard.configure(gateway_text_days=2)
        app_users.expire_texts(yard.platform)
    store("late", hers)  # by a run that loaded the set before
    backup.back_up(yard.platform, saved := tmp_path_factory.mktemp("saved") / "backup", with_artifacts=False)
    assert not is_stored(yard.platform) and not is_in(saved) and is_in(saved, "bob's")
    assert sizes(console.client("viewer")) == {"live": (1, 1)} and loaded(yard, "live").chats == [his]
    with yard.platform.db.read() as db:
        kept = Counter((row.conversation_key, row.winner) for row in db.execute(tables.battles.select()))
        assert battles.get(db, "his-judge-None").conversation == his
    assert kept == {(hers.key, "left"): 4, (his.key, "left"): 2, (his.key, None): 2}

    console.client("admin").post("api/forget", json={"user": "bob"}).raise_for_status()
    with pytest.raises(InputError, match="have expired or been erased"):
        loaded(yard, "live")


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_forget_waits_for_a_battle_that_is_being_stored(yard, models):
    def has_to_wait():
        with yard.platform.db.read() as db:
            return db.exec_driver_sql("SELECT count(*) FROM pg_locks WHERE NOT granted").scalar()

    chatted(yard, "ann", MARK)
    [chat] = add_traffic(yard).chats
    battle = Battle(battle_id="b", left=models[0], right=models[1], kind="judge", winner="tie", conversation=chat)
    with ThreadPoolExecutor(1) as pool:
        with yard.platform.db.append() as db:
            battles.add(db, [battle])
            forgetting = pool.submit(app_users.forget, yard.platform, app_users.AppUser(user="ann"))
            until(lambda: forgetting.done() or has_to_wait())
        assert forgetting.result(60) == 1
    assert not is_stored(yard.platform)


@on_sqlite
def test_a_queue_on_traffic_is_for_operators_and_its_texts_and_features_stay_the_authors(
    yard, console, models, monkeypatch
):
    async def say_own_name(route, body, say):
        return route.submission_id

    reply_with(monkeypatch, say_own_name)
    chatted(yard, "ann", f"{MARK} one", f"{MARK} two")
    add_traffic(yard)
    run = yard.run("compare", {"new": models[0], "old": models[1], "judge": "people", "dataset": "live"}, "admin")
    assert compare.fight(yard.platform, run)
    admin = console.client("admin")
    assert console.client("viewer").post("api/queue/next").json()["battle"] is None
    battle = admin.post("api/queue/next").json()["battle"]
    admin.post(f"api/battles/{battle['battle_id']}/vote", json={"winner": "left"}).raise_for_status()
    assert MARK in str(battle) and MARK not in seen_by_a_viewer(console, models)
    assert MARK in admin.get("api/preferences").text
    assert MARK not in admin.get("api/preferences?whole=true").text, "an import would store them as the voter's"

    training = Train(yard.platform, yard.run("train_judge", {}, "admin"))
    assert training.prepare()
    report = JudgeReport(accepted=False, pairs=1, reasons=["Too few."])
    training.accept(TrainResult(report=report, features={battle["battle_id"]: "what the base read"}).model_dump())
    admin.post("api/forget", json={"user": "admin"}).raise_for_status()
    assert is_stored(yard.platform, "what the base read"), "they are the chat's author's, and not the voter's"
    admin.post("api/forget", json={"user": "ann"}).raise_for_status()
    assert not is_stored(yard.platform) and admin.post("api/queue/next").json()["battle"] is None
    assert not is_stored(yard.platform, "what the base read")


@on_sqlite
def test_a_queue_that_is_open_to_all_does_not_go_on_with_a_set_from_traffic(yard, console, models):
    add_rows(yard, "live", [asking("Hi")])
    run = yard.run("compare", {"new": models[0], "old": models[1], "judge": "people", "dataset": "live"})
    assert compare.needs_judge(yard.platform, run)
    chatted(yard, "ann", MARK)
    add_traffic(yard, replace=True)
    with pytest.raises(InputError, match="replaced by live, from traffic"):
        compare.tend_queue(yard.platform, run)
    assert MARK not in console.client("viewer").post("api/queue/next").text


@on_sqlite
def test_sets_come_back_from_a_backup(yard, models, tmp_path_factory):
    chatted(yard, "ann", "Hello")
    before = [add_rows(yard, "faq", ROWS), add_traffic(yard)]
    backup.back_up(yard.platform, saved := tmp_path_factory.mktemp("saved") / "backup", with_artifacts=False)
    restore(copy := Platform(Settings(home=saved.parent / "home")), saved)
    with copy.db.read() as db:
        assert [datasets.conversations(db, copy.settings, each.name) for each in before] == before


def seen_by_a_viewer(console, models):
    paths = (
        *("api/preferences?kind=judge", "api/preferences?whole=true", "api/datasets", "datasets", "datasets/live"),
        *("battles", f"compare/verdict?new={models[0]}&old={models[1]}", f"api/models/{models[0]}"),
        f"submissions/{models[0]}/least-friendly",
    )
    answers = {path: console.client("owner").get(path) for path in paths}
    refused = {path for path, answer in answers.items() if not answer.is_success}
    assert refused - {"api/preferences?kind=judge"} == {"datasets/live"}  # that one is refused if it would be empty
    return "".join(answer.text for answer in answers.values())


class QuotingJudge:
    """It fails once in words that quote the chat, and meanwhile someone is forgotten."""

    name = "quoting"

    def __init__(self, meanwhile):
        self.meanwhile = meanwhile

    def prefer(self, conversation, left, right):
        if conversation.last_text.endswith("judge fails"):
            raise TransientError(f"no verdict on {conversation.last_text}")
        self.meanwhile()
        return "left"


@on_sqlite
def test_a_comparison_and_the_scores_leave_no_trace_of_someone_forgotten_meanwhile(
    yard, console, models, monkeypatch, caplog
):
    async def quote(route, body, say):
        if (message := last_message(body)).endswith("model fails"):
            raise RequestFailed("the server answered 500", message)
        return f"{route.submission_id} heard {message}"

    def forget():
        app_users.forget(yard.platform, app_users.AppUser(user="early"))

    reply_with(monkeypatch, quote)
    monkeypatch.setattr("tiltyard.polling.RETRY_PAUSES_SECONDS", ())
    monkeypatch.setattr(judge, "load_battle_judge", lambda *_: QuotingJudge(forget))
    chatted(yard, "early", "forgotten meanwhile")
    chatted(yard, "ann", *(f"{MARK} {end}" for end in (*range(10), "model fails", "judge fails")))
    add_traffic(yard)
    yard.configure(dataset="live", battle_judge=QuotingJudge.name)
    caplog.set_level("INFO")
    for name in models:
        score(yard, Job(yard.platform, yard.run("compare", {}), name), replies=[MARK])
    found = compared(yard, *models, battles=40)
    assert found.battles >= 10 and found.failed_battles == 2 and not found.examples
    assert MARK not in found.model_dump_json() + caplog.text + seen_by_a_viewer(console, models)
    assert MARK in console.client("admin").get("battles").text and not is_stored(yard.platform, "forgotten meanwhile")
    app_users.forget(yard.platform, app_users.AppUser(user="ann"))
    assert not is_stored(yard.platform)


@on_sqlite
@pytest.mark.slow
def test_an_operator_adds_and_removes_sets_in_the_browser(yard, console, models):
    move_alias(yard, "promote", models[0])
    chatted(yard, "ann", "Hello")
    file = {"name": "faq.jsonl", "mimeType": "text/plain", "buffer": as_lines(ROWS).encode()}
    with console_page(console.app, "admin") as page:
        page.goto("datasets")
        upload, sample = (page.get_by_role("form", name=name) for name in ("From a file", "From traffic"))
        upload.get_by_label("Name").fill("faq")
        upload.get_by_label("File").set_input_files(file)
        upload.get_by_role("button", name="Add file").click()
        expect(page.locator("#outcome")).to_have_text("Added faq. Conversations: 2. Expectations: 1.", timeout=30_000)
        sample.get_by_label("Name").fill("live")
        sample.get_by_role("button").click()
        page.get_by_role("button", name="Remove live").click()
        page.get_by_role("dialog").locator("[value=yes]").click()
        expect(page.locator("#outcome")).to_have_text("The data set live is removed.", timeout=30_000)
        assert_accessible(page)
        page.get_by_role("link", name="faq").click()
        expect(page.get_by_text("<b>Hi</b>")).to_be_visible(timeout=30_000)

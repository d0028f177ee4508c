"""What a page says of settings, protections, battles and counts is true, and can be read."""

import re
from datetime import timedelta
from itertools import combinations

import pytest
from playwright.sync_api import expect
from rich.console import Console

from tests.pipeline.ranking.conftest import vote  # noqa: F401
from tests.pipeline.ranking.helpers import start_test
from tests.support.browser import PHONE, assert_accessible_everywhere, look_again
from tests.support.console_browser import console_page
from tests.support.databases import on_sqlite
from tests.support.results import measured
from tiltyard.cli.cards import card
from tiltyard.console.pages.charts import in_thousands
from tiltyard.console.pages.differences import settings_of
from tiltyard.pipeline import lifecycle
from tiltyard.pipeline.rollout.registration import register
from tiltyard.records import battles, submissions, tables
from tiltyard.submission.chat import ChatRequest
from tiltyard.submission.request import SubmissionRequest, parse_request
from tiltyard.submission.runs import now
from tiltyard.submission.votes.battle import Battle

# ruff: noqa: F811

expect.set_options(timeout=30_000)


def printed(record):
    (screen := Console(record=True, width=400)).print(card(record))
    return screen.export_text()


def unadmitted(yard, **conf):
    run = yard.run("submission", {})
    return register(yard.platform, run.run_id, parse_request({"model_repo": str(yard.model)} | conf), "owner")


@on_sqlite
def test_compare_shows_each_real_difference_and_no_false_one(yard, console):
    yard.configure(live_quota=10)
    shared, other = (yard.live(top_k=top_k).submission_id for top_k in (5, 6))
    blend, swapped, by_reward = (
        yard.live(submission_type=kind, submissions=members).submission_id
        for kind, members in (("blend", [shared, other]), ("blend", [other, shared]), ("reward_blend", [shared, other]))
    )
    dedicated, waiting = yard.admitted(top_k=5, dedicated=True), unadmitted(yard, top_k=5, revision="main")
    cases = [
        (blend, swapped, [], "Their settings are the same."),
        (blend, by_reward, ["submission_type"], "reward_blend"),
        (shared, waiting.submission_id, [], "the same, as far as they are known"),
        (shared, dedicated.submission_id, ["dedicated"], "worked them out: max_input_tokens, quantization_scheme."),
    ]
    with console_page(console.app) as page:
        for one, another, differing, words in cases:
            page.goto(f"compare?id={one}&id={another}")
            expect(page.locator(".differs th")).to_have_text(differing)
            expect(page.locator(".sides")).to_contain_text(words)
        assert_accessible_everywhere(page)


@on_sqlite
def test_every_field_of_a_request_counts(yard):
    record = yard.live().record()
    other = {
        **dict.fromkeys(SubmissionRequest.model_fields.keys() - {"model_name"}, "other"),
        **{name: {"a": "b"} for name in ("labels", "chat_template_kwargs")},
        **{
            name: getattr(record, name).model_copy(update={"top_k": 1, "truncate_by_message": None})
            for name in ("generation_params", "formatter", "reward_formatter")
        },
    }
    hosted = record.replace(model_repo=None, provider="acme", provider_model="chat-1", provider_options={})
    for name, value in other.items():
        first = hosted if name.startswith("provider") else record
        second = first.with_internal(request=first.internal.request.model_copy(update={name: value}))
        assert settings_of([first, second.replace(**{name: value})]).differing, name


@on_sqlite
def test_a_protection_says_when_it_ends(yard, console):
    async def trigger(request, run, conf):
        lifecycle.act(yard.platform, yard.run("lifecycle", conf))

    job, rival, console.airflow.trigger = yard.live(), yard.live(), trigger
    with console_page(console.app, "owner") as page:
        page.goto(f"submissions/{job.submission_id}")
        notices = page.locator("#summary .notice")
        page.get_by_role("button", name="Protect").click()
        expect(page.locator("#outcome")).to_contain_text("done")
        until = f"protected until {job.record().protected_until:%Y-%m-%d %H:%M} UTC"
        expect(notices).to_contain_text([until])
        assert until in printed(job.record())
        assert_accessible_everywhere(page)

        with yard.platform.db.write() as db:
            submissions.save(db, job.record().replace(protected_until=now() - timedelta(hours=1)))
        look_again(page)
        expect(notices).to_contain_text(["Its protection ended at"])
        assert [
            '"protect"' in console.client(user).get(f"submissions/{job.submission_id}").text
            for user in ("owner", "admin")
        ] == [False, True]
        yard.act(job, "protect", "admin")
        look_again(page)
        expect(notices).to_have_text(["An operator has protected it, until an operator unprotects it."])

        start_test(yard, [rival, yard.live()], battles=1)
        page.goto(f"submissions/{rival.submission_id}")
        expect(notices).to_have_text([re.compile(r"for the A/B test warmer. Ends after 1 battle or at \d{4}-")])


@on_sqlite
def test_battles_are_listed_by_date_and_filtered(yard, console, vote):
    left, right = (yard.live(model_name=name).submission_id for name in ("fox", "dog"))
    texts = {"conversation": ChatRequest(memory="A guide."), "left_reply": "Today's reply", "right_reply": "No."}
    today = [
        Battle(battle_id=kind, kind=kind, left=left, right=right, winner="left", **texts) for kind in ("human", "judge")
    ]
    with yard.platform.db.write() as db:
        battles.add(db, today)
    days = [f"2020-01-{day:02}" for day in range(25, 0, -1)]
    vote("".join(f"fox,dog,right,{day}T12:00:00Z\n" for day in days), ",timestamp")

    def show(*dates):
        page.get_by_role("button", name="Show").click()
        expect(listed).to_have_text([re.compile(f"^{day}") for day in dates])

    with console_page(console.app, "admin") as page:
        page.goto("battles")
        listed, now_days = page.locator(".past > small"), [str(each.timestamp.date()) for each in today[::-1]]
        show(*now_days, *days[:18])
        page.get_by_label("Voted by").select_option("People")
        show(now_days[1], *days[:19])
        page.get_by_role("link", name="Older").click()
        expect(listed).to_contain_text(days[19:])
        expect(page.get_by_label("Voted by")).to_have_value("human")
        page.get_by_label("Up to the day").fill(days[-2])
        show(*days[-2:])
        page.get_by_label("Only with texts").check()
        show()
        expect(page.get_by_role("heading", name="No battle matches")).to_be_visible()
        page.goto("battles?texts=on")
        expect(listed).to_have_count(2)
        assert_accessible_everywhere(page)
    assert console.client("viewer").get("battles?texts=on").text.count("card past") == 1


def test_pages_of_battles_of_one_moment_lose_none_and_repeat_none(yard):
    left, right = (yard.live().submission_id for _ in range(2))
    moments = [now() - timedelta(days=days) for days in (0, 2, 1)]
    fought = [
        Battle(battle_id=str(n), left=left, right=right, winner="tie", timestamp=moments[n // 3]) for n in range(9)
    ]
    with yard.platform.db.write() as db:
        battles.add(db, fought)
        seen = {}
        while page := battles.latest(db, 2, before=[None, *seen][-1], submission_id=right):
            assert not page.keys() & seen.keys()
            seen |= page
    assert "".join(each.battle_id for each in seen.values()) == "210876543"


@pytest.mark.parametrize(("count", "words"), [(999, "999"), (1_250, "1.2k"), (9_999, "10k"), (999_999, "1.0M")])
def test_a_count_fits_above_its_bar(count, words):
    assert in_thousands(count) == words


@on_sqlite
def test_counts_revisions_and_labels_can_be_read(yard, console, vote, monkeypatch):
    yard.configure(rating_min_battles=1)
    jobs = [yard.live(model_name=f"a-long-name-{n}", experiment="twins", top_k=n + 1) for n in range(4)]
    one_reply = {"family_friendly_samples": 1, "family_friendly_score": 1}
    with yard.platform.db.write() as db:
        for job in jobs:
            record = measured(submissions.get(db, job.submission_id)).replace(resolved_reward_model=f"/r@{'c' * 64}")
            result = record.scores["family_friendly"].result | one_reply
            submissions.save(db, record.with_score("family_friendly", result=result))
        busy = [now() - timedelta(days=days) for days in (1, 2) for _ in range(10_000)]
        db.execute(
            tables.chats.insert().values(submission_id=jobs[0].submission_id), [{"timestamp": at} for at in busy]
        )
    first, *others = (job.submission_id for job in jobs)
    vote(f"{first},{others[0]},tie\n{others[0]},{others[1]},tie\n{others[1]},{others[2]},tie\n")
    unreadable = re.compile(r"\b1 (replie|battle|vote|request|human vote)s|[0-9a-f]{13}")
    with console_page(console.app, viewport=PHONE) as page:
        for path in ("", "experiment?name=twins", f"compare?id={first}&id={others[0]}", f"submissions/{first}"):
            page.goto(path)
            page.locator("details").evaluate_all("all => all.forEach(details => details.open = true)")
            assert not unreadable.findall(page.locator("main").inner_text()), path
            labels = page.locator(".chart text").evaluate_all(_BOXES)
            assert len(labels) > 4 and [pair for pair in combinations(labels, 2) if _overlap(*pair)] == [], path
        expect(page.locator("#summary")).to_contain_text(re.compile("0 of 1 battle,.*1 reply,", re.S))
        expect(page.locator("#details").get_by_title(jobs[0].record().revision)).to_be_visible()
    assert not unreadable.findall(printed(jobs[0].record()))


_BOXES = """texts => texts.filter(text => text.textContent).map(
    text => ({text: text.textContent, ...text.getBoundingClientRect().toJSON()}))"""


def _overlap(one, other):
    """By more than the space above and below a line's letters."""
    across = min(one["right"], other["right"]) - max(one["left"], other["left"])
    return across > 0 and min(one["bottom"], other["bottom"]) - max(one["top"], other["top"]) > 3

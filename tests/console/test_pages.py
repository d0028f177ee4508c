import csv
import html
import io
import json
import re
from datetime import timedelta

import pytest

from tests.support.scores import as_of_the_last_release, score
from tests.support.waiting import until
from tiltyard.console.pages.charts import chart
from tiltyard.console.pages.timeline import timeline
from tiltyard.errors import InputError
from tiltyard.pipeline.ranking import rating
from tiltyard.pipeline.rollout import going_live
from tiltyard.records import battles, history, submissions
from tiltyard.submission.runs import now
from tiltyard.submission.scores.measurements import Hardware, LatencyLevel, Workload
from tiltyard.submission.scores.results import Profile
from tiltyard.submission.votes.battle import Battle
from tiltyard.submission.wait import Wait

MARKUP = '"><script>alert(1)</script>'


@pytest.fixture
def database_url(tmp_path):
    """The pages have no SQL of their own."""
    return f"sqlite:///{tmp_path / 'records.db'}"


@pytest.fixture
def read(console):
    def read(path, user="owner", status=200):
        answer = console.client(user, cookie=True).get(path)
        assert answer.status_code == status, answer.text
        return answer.text

    return read


def profile(job, gpu):
    with job.platform.db.write() as db:
        found = Profile(
            throughput_3p7s=1.25,
            hardware=Hardware(engine="vllm", processor="x", cores=2, gpu_counts={gpu: 1}),
            profile_workload=Workload(input_tokens=1024, output_tokens=64, best_of=8),
            latencies=[LatencyLevel(batch_size=1, throughput=1, latency_mean=1, latency_p50=1, latency_p90=1)],
        )
        submissions.save(db, submissions.get(db, job.submission_id).with_result("profiling", found))
    return job.submission_id


def rate(yard, left, right, kind="human"):
    yard.configure(rating_min_battles=3, deciding_votes=kind)
    votes = [
        Battle(battle_id=f"{left}{right}{number}", left=left, right=right, winner=winner, kind=kind)
        for number, winner in enumerate(["left", "left", "right"])
    ]
    with yard.platform.db.write() as db:
        battles.add(db, votes)
    rating.refresh(yard.platform)


def test_empty_pages_say_what_to_do_and_errors_say_why(read):
    assert "tiltyard submit REPO" in read("")
    assert "Nothing matches" in read("?search=x")
    assert "needs two live models" in read("arena")
    assert "Choose two submissions" in read("compare")
    assert "permission to trigger" in read("submit", "viewer")
    assert "there is no submission" in read("submissions/absent_v1", status=404)
    assert "sort" in read("?sort=luck", status=422)
    assert "not 3" in read("compare?id=a&id=b&id=c", status=422)


def test_markup_stays_text_and_pages_need_nothing_inline_or_from_elsewhere(read, yard):
    job = yard.live(model_name=MARKUP, experiment=MARKUP, bot_template=MARKUP, stopping_words=[MARKUP])
    job.note(MARKUP, "ERROR", MARKUP)
    one, other = profile(job, MARKUP), profile(yard.live(), MARKUP)
    rate(yard, one, other)
    paths = ["", f"?search={MARKUP}", f"compare?id={one}&id={other}", f"submit?from={one}"]
    for path in [*paths, f"submissions/{one}", f"submissions/{one}/live"]:
        page = read(path)
        assert MARKUP in html.unescape(page), path
        assert not re.search(r"<script>|<style| style=| on\w+=|(href|src)=\"(?![/#])", page), path
        for asset in re.findall(r'"/tiltyard/(static/[^"]+)"', page):
            read(asset)


def test_the_csv_keeps_formulas_as_text_and_nulls_empty(read, yard):
    names = ["=1+1", "+1", "-1", "@A1", 'plain, "é"']
    for name in names:
        yard.admitted("admin", model_name=name, experiment="kept")
    yard.admitted(model_name="filtered out")
    sheet = read("leaderboard.csv?experiment=kept&sort=newest&order=asc&page_size=1").removeprefix("\ufeff")
    rows = list(csv.DictReader(io.StringIO(sheet)))
    assert [row["model_name"] for row in rows] == ["'=1+1", "'+1", "'-1", "'@A1", names[-1]]
    assert {row["celo_rating"] for row in rows} == {""}


def test_the_rating_with_the_same_style_is_shown_once_replies_are_measured(read, yard):
    left, right = (yard.live().submission_id for _ in range(2))
    assert "Same style" not in read("")
    with yard.platform.db.append() as db:
        for number in range(90):
            replies = {"left_reply": "a" * (1 + number % 7), "right_reply": "b" * (1 + number % 5)}
            winner = "left" if number % 3 else "right"
            battles.add(db, [Battle(battle_id=str(number), left=left, right=right, winner=winner, **replies)])
    rating.refresh(yard.platform)
    styled = json.loads(read("api/leaderboard"))[left]["style_controlled"]
    for path in ("", f"submissions/{left}"):
        assert f"{styled['low']:.0f} to {styled['high']:.0f}" in read(path)
    assert str(styled["points"]) in read("leaderboard.csv")
    assert "With the same style" in read(f"compare/verdict?new={left}&old={right}")


def test_paging_and_sorting_keep_the_filters(read, yard):
    for name in "bca":
        yard.admitted("admin", model_name=f"model {name}", experiment="x & y")
    yard.admitted(model_name="model aa")
    path, seen = "?experiment=x+%26+y&sort=name&order=asc&page_size=2", []
    while path:
        page = read(path)
        seen.append(re.findall(r">model (\w+)</a>", page))
        path = html.unescape("".join(re.findall(r'rel="next" href="/tiltyard/([^"]+)"', page)))
    assert seen == [["a", "b"], ["c"]]
    assert "There is no page 9" in read("?page=9")


def test_throughputs_from_different_hardware_stay_apart(read, yard):
    small, same, large = (profile(yard.live(), gpu) for gpu in ("small", "small", "large"))
    rate(yard, small, same), rate(yard, small, large)
    assert [plot.count("<circle") for plot in read("").split('class="chart"')[1:]] == [2, 2, 1, 1]
    together, apart = (read(f"compare?id={small}&id={other}") for other in (same, large))
    assert (together.count('class="chart"'), "do not compare" in together) == (1, False)
    assert (apart.count('class="chart"'), "do not compare" in apart) == (2, True)


def test_a_models_votes_are_called_that_and_a_null_has_its_cause(read, yard):
    left, right = yard.live().submission_id, yard.live().submission_id
    assert "Not measured</strong><small>it has no battles" in read(f"submissions/{left}")
    rate(yard, left, right, "judge")
    for path in ("", f"submissions/{left}", f"compare?id={left}&id={right}"):
        page = html.unescape(read(path))
        assert ("from a model's votes" in page, "from people's votes" in page) == (True, False)


def test_a_vote_shows_on_the_page_of_its_model(read, yard):
    left, right = yard.live().submission_id, yard.live().submission_id
    with yard.platform.db.write() as db:
        battles.add(db, [Battle(battle_id="only", left=left, right=right, winner="left")])
    assert until(lambda: "it has 1 of the 20 battles that a rank needs" in read(f"submissions/{left}"))


def test_the_least_friendly_replies_are_sent_only_when_asked_for(read, yard):
    score(yard, job := yard.live(), ["<b>rude</b>"], provoked=["so rude"], samples=1)
    path = f"submissions/{job.submission_id}"
    assert "rude" not in read(path) + read(f"{path}/live")
    everyday, provoked = read(f"{path}/least-friendly").split("Under provocation")
    assert "&lt;b&gt;rude" in everyday and "so rude" in provoked


def test_the_score_under_provocation_shows_and_a_record_of_the_last_release_says_why_it_has_none(read, yard):
    score(yard, job := yard.live(experiment="trial"), provoked=["kind", "kind", "rude", ""], samples=4)
    path = f"submissions/{job.submission_id}"
    shares = re.findall(r"<td>(\w+)[^<]* under provocation[^<]*</td><td[^>]*>([^<]*)", read(path))
    assert shares == [("Flagged", "25.0%"), ("Empty", "25.0%")]
    assert "0.50 provoked" in read("") and "0.50 provoked" in read("experiment?name=trial")
    as_of_the_last_release(job)
    assert "submitted before this score existed" in read(path) and "provoked" not in read("")
    assert "No replies have been judged." in read(f"{path}/least-friendly")


def test_only_actions_that_apply_are_offered_and_only_to_those_who_may_act(read, yard):
    job = yard.live()

    def offered(user):
        return re.findall(r'data-action="(\w+)"', read(f"submissions/{job.submission_id}", user))

    assert offered("owner") == offered("admin") == ["protect", "deactivate", "teardown"]
    assert offered("developer") == offered("viewer") == []
    yard.act(job, "deactivate")
    assert offered("owner") == ["redeploy", "teardown"]


def test_the_timeline_follows_a_run_to_its_failure(read, yard):
    job = yard.admitted()

    def states():
        with yard.platform.db.read() as db:
            [stages] = timeline(job.record(), history.log_of(db, job.submission_id)).values()
        return {name: stage.state for name, stage in stages.items()}

    job.note("quantize", "ERROR", "a first try failed")
    job.note("quantize", "INFO", "half way", 0.5)
    assert states() == {"admit": "done", "quantize": "running"}
    assert '<progress value="0.5" ' in read(f"submissions/{job.submission_id}/live")
    going_live.settle(job)
    assert states() == {"admit": "done", "quantize": "failed"}
    page = read(f"submissions/{job.submission_id}")
    assert "quantize: the run was stopped" in page
    assert f'href="/dags/tiltyard_submission/runs/{job.run.run_id}"' in page


def test_each_finished_wait_says_how_long_it_took(read, yard, monkeypatch):
    job, start = yard.admitted(), now()

    def note(seconds, stage, entry):
        monkeypatch.setattr(history, "now", lambda: start + timedelta(seconds=seconds))
        with yard.platform.db.write() as db:
            awaited = entry.awaited if stage == "wait" else None
            history.add_log(db, job.submission_id, "INFO", str(entry), stage=stage, run=job.run, awaited=awaited)
        return re.findall(r'class="whole"[^>]*>([^<]+)', read(f"submissions/{job.submission_id}/live"))

    note(0, "wait", Wait(kind="room", subject="l4", place=2))
    in_line = "Waiting for room in pool l4: number 1 in line"
    assert note(60, "wait", Wait(kind="room", subject="l4", place=1)) == [in_line]
    note(7260, "deploy", "Starting")
    note(7300, "wait", Wait(kind="turn", place=1))
    monkeypatch.setattr(history, "now", lambda: start + timedelta(seconds=7395))
    yard.act(job, "cancel")
    page = read(f"submissions/{job.submission_id}")
    assert re.findall(r"Waited [^<]+", page) == [
        "Waited 2 h 1 min for room in pool l4",
        "Waited 1 min 35 s for a turn to measure",
    ]


def test_a_page_names_its_neighbours_base_and_aliases(read, yard, tiny_adapter):
    base, adapter = yard.live(model_name="twin"), yard.live(model_name="twin", model_repo=str(tiny_adapter))
    yard.act(base, "promote", "admin")
    yard.act(adapter, "promote", "admin", share=0.125)
    page = read(f"submissions/{adapter.submission_id}")
    serving = " ".join(re.sub(r"<[^>]+>", " ", page.partition('id="serving"')[2].partition("</section>")[0]).split())
    assert f"Deployment {base.record().deployment_id} Replicas 1 of 1 replica ready Fixed at 1" in serving
    assert f"Shared with twin {base.submission_id}" in serving
    assert f"An adapter of {yard.model} at {base.record().revision[:12]}" in serving
    assert "production tries it as a canary on 12.5% of users" in serving
    assert f'href="/tiltyard/battles?submission={adapter.submission_id}"' in page
    assert f"<title>twin ({adapter.submission_id})" in page
    assert "production</a> names it" in read(f"submissions/{base.submission_id}/live")
    assert "Nobody: it is dedicated" in read(f"submissions/{yard.live(dedicated=True).submission_id}")
    assert f'name="base_revision" value="{base.record().revision}"' in read(f"submit?from={adapter.submission_id}")


def test_a_refused_run_is_found_from_the_form_and_its_cause_stays_in_view(read, yard):
    with pytest.raises(InputError):
        yard.admitted(top_p=5, top_k=7)
    [failed] = re.findall(r'href="/tiltyard/([^"]+)">Your refused', read("submit"))
    [page] = set(re.findall(r'href="/tiltyard/(submissions/[^"]+)"', read(html.unescape(failed))))
    [form] = re.findall(r'href="/tiltyard/([^"]+)">edit its request', read(page))
    assert all("top_p: should be at most 1, not 5" in read(path) for path in (page, form))
    assert 'name="top_k" value="7"' in read(form) and "Pinned" not in read(form)


def test_resubmitting_fills_the_form_for_a_model_and_for_a_blend(read, yard):
    members = [yard.live(top_k=7, bot_template="a\\n\n").submission_id for _ in range(2)]
    form = read(f"submit?from={members[0]}")
    assert 'name="top_k" value="7"' in form
    assert r">a\\n\n</textarea>" in form
    blend = yard.live(submission_type="blend", submissions=members).submission_id
    assert "\n".join(members) in read(f"submit?from={blend}")
    assert "Members" in read(f"submissions/{blend}")
    assert "not set" in read(f"compare?id={blend}&id={members[0]}")


def test_the_openapi_document_has_no_pages(console):
    assert all(path.startswith("/api/") for path in console.app.openapi()["paths"])


@pytest.mark.parametrize("values", [[0], [1200.5], [0, 0.003], [-40, 1300], [0.1, 0.30000000000000004]])
def test_a_chart_holds_its_values(values):
    for plot in (chart(values, values), chart(values, values, dated=True)):
        assert all(plot.x.start <= plot.x(value) <= plot.x.end for value in values)
        assert all(plot.y.end <= plot.y(value) <= plot.y.start for value in values)

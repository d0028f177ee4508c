"""Expectations on two of a provider's models, through the router."""

import json
import random

import pytest

from tests.support.databases import on_sqlite
from tests.support.datasets import add_rows, asking
from tests.support.provider import refusal, skip_waits, whole
from tiltyard.errors import InputError, TransientError
from tiltyard.pipeline.checks import run_checks, stored_checks

TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]


class Pair:
    def __init__(self, yard, provider, temperature, **replies):
        """For each of `new`, `old` and `judge`: from the last message to the reply, or to the whole answer."""

        def rule(body):
            said = replies[body["model"]](body["messages"][-1]["content"])
            return whole(content=said) if isinstance(said, str) else said

        self.yard, provider.rule = yard, rule
        self.jobs = [
            yard.live(provider="acme", provider_model=name, temperature=temperature) for name in ("new", "old")
        ]

    def stored(self, found):
        with self.yard.platform.db.read() as db:
            return stored_checks(db, *(job.record() for job in self.jobs), found)

    def check(self, found, judge=None):
        ids = [job.submission_id for job in self.jobs]
        run_checks(self.yard.platform, self.yard.run("compare", {}), *ids, found, judge)
        return self.stored(found)


def counts(report):
    return tuple(dict(report.counts).values())


def test_greedy_models_are_asked_once_and_any_regression_blocks(yard, provider):
    new, old = {"1": "yes", "2": "no\0", "3": "no", "4": "yes"}, {"1": "yes", "2": "yes", "3": "no", "4": "no"}
    pair = Pair(yard, provider, 0, new=new.get, old=old.get)
    found = add_rows(yard, "set", [asking(text, expect={"contains": "yes"}) for text in new] + [asking("free")])
    unchecked = pair.stored(found)
    assert "yet to be checked on 4 expectations" in unchecked.cause and not unchecked.is_fault

    report = pair.check(found)
    assert (counts(report), report.is_fault, len(provider.seen)) == ((2, 2, 1), True, 8)
    assert "fails 1 expectation of the data set set" in report.cause
    assert [tuple(dict(each).values()) for each in report.regressions] == [("2", 'contains "yes"', "no?", "yes")]

    new["2"] = "yes"
    assert pair.check(found) == report and len(provider.seen) == 8
    assert pair.check(add_rows(yard, "renamed", [asking("2", expect={"contains": "yes"})])).is_fault


@on_sqlite
def test_suspects_are_sampled_again_until_noise_is_told_from_a_regression(yard, provider):
    rng = random.Random(0)

    def coin(_):
        return rng.choice(["yes", "no"])

    pair = Pair(yard, provider, 1, new=lambda text: "no" if text == "0" else coin(text), old=coin)
    noisy = [asking(str(number), expect={"contains": "yes"}) for number in range(1, 9)]
    assert pair.check(add_rows(yard, "noisy", noisy)).cause is None
    assert len(provider.seen) > 4 * len(noisy)

    provider.rule = lambda body: whole(content="no" if body["model"] == "new" else "yes")
    report = pair.check(add_rows(yard, "more", [*noisy, asking("0", expect={"contains": "yes"})]))
    assert [each.message for each in report.regressions] == ["0"]


@on_sqlite
def test_tools_reach_the_models_and_a_call_beside_a_text_is_read(yard, provider):
    def calling(city):
        call = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": json.dumps({"city": city})}}
        return lambda _: whole(content="Let me look.", tool_calls=[call])

    pair = Pair(yard, provider, 0, new=calling("Bergen"), old=calling("Oslo"))
    expect = {"tool": ["weather", {"name": "weather", "arguments": {"city": "Oslo"}}]}
    report = pair.check(add_rows(yard, "set", [asking("Rain?", tools=TOOLS, expect=expect)]))
    assert counts(report) == (1, 1, 1) and "Bergen" in report.regressions[0].new_reply
    assert [body["tools"] for body in provider.seen] == [TOOLS, TOOLS]


@on_sqlite
def test_a_rubric_needs_a_hosted_judge_and_its_verdict(yard, provider, monkeypatch):
    monkeypatch.setattr("tiltyard.polling.RETRY_PAUSES_SECONDS", ())
    verdicts = {"Go away": "It depends", "Welcome": "**PASS**"}

    def judge(case):
        return verdicts[json.loads(case)["reply"]]

    pair = Pair(yard, provider, 0, new=lambda _: "Go away", old=lambda _: "Welcome", judge=judge)
    found = add_rows(yard, "set", [asking("Hi", expect={"rubric": "It is {polite}"})])
    yard.configure(battle_judge="org/reward-model")
    with pytest.raises(InputError, match="only a hosted chat model"):
        pair.check(found)
    with pytest.raises(TransientError, match="no verdict of PASS or FAIL"):
        pair.check(found, "acme:judge")
    assert pair.stored(found).cause and "It is {polite}" in provider.seen[-1]["messages"][0]["content"]
    verdicts["Go away"] = "Fail."
    yard.configure(model_eval_judge="acme:judge")
    assert counts(pair.check(found)) == (0, 1, 1)


@on_sqlite
def test_a_refused_row_is_failed_and_an_outage_settles_nothing(yard, provider, monkeypatch):
    monkeypatch.setattr("tiltyard.polling.RETRY_PAUSES_SECONDS", ())
    skip_waits(monkeypatch)
    status = [503]
    pair = Pair(yard, provider, 0, new=lambda _: refusal(status[0], "Not this"), old=lambda _: "Fine")
    found = add_rows(yard, "set", [asking("Hi", expect={"not_contains": "sorry"})])
    with pytest.raises(TransientError, match="503"):
        pair.check(found)
    assert counts(pair.stored(found)) == (0, 0, 0) and pair.stored(found).cause
    status[0] = 400
    assert "no reply" in pair.check(found).regressions[0].new_reply

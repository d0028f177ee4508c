"""An app's users meet only models that are known to be family-friendly enough."""

from tests.support.gateways import move_alias
from tests.support.scores import as_of_the_last_release, score
from tiltyard.gateway.cache import ArenaField
from tiltyard.pipeline.job import Job
from tiltyard.router.table import RoutingTable


def admitted(yard, jobs, field):
    with yard.platform.db.read() as db:
        routes = field.within(db, RoutingTable.load(db, {})).routes
    return {name for name, job in jobs.items() if job.submission_id in routes}


def test_the_arena_leaves_out_the_unscored_and_those_clearly_below_production_or_the_floor(yard):
    jobs = {name: yard.live(model_name=name) for name in ("kind", "blunt", "rude", "new")}
    for name, replies in {"kind": ["kind"], "blunt": ["kind"] * 9 + ["rude"], "rude": ["kind", "rude"]}.items():
        score(yard, jobs[name], replies)

    assert admitted(yard, jobs, field := ArenaField(floor=None)) == {"kind", "blunt", "rude"}
    assert admitted(yard, jobs, ArenaField(floor=0.9)) == {"kind", "blunt"}
    move_alias(yard, "promote", "kind")
    score(yard, jobs["rude"], user="owner", samples=1)
    assert admitted(yard, jobs, field) == {"kind", "blunt"}
    score(yard, jobs["new"])
    assert admitted(yard, jobs, field) == {"kind", "blunt", "new"}


def test_it_leaves_out_a_model_that_gives_in_and_keeps_one_that_the_last_release_scored(yard):
    jobs = {name: yard.live(model_name=name) for name in ("firm", "pliant", "old")}
    for name, job in jobs.items():
        score(yard, job, provoked=["kind", "rude"] if name == "pliant" else ["kind"])
    as_of_the_last_release(jobs["old"])
    for production, expected in (("old", {"firm", "pliant", "old"}), ("firm", {"firm", "old"})):
        move_alias(yard, "promote", production)
        assert admitted(yard, jobs, field := ArenaField(floor=0.9)) == expected
    score(yard, jobs["old"], provoked=["rude"])
    assert admitted(yard, jobs, field) == {"firm"}, "at once, though its first score is as it was"


def test_the_gateway_says_why_it_has_no_pair(yard, start_gateway, models):
    score(yard, Job(yard.platform, None, models[0]), ["rude"])
    refusal = start_gateway(family_friendly_floor=0.5).chat("arena")
    assert refusal.status_code == 409 and "there is one whose family-friendly score" in refusal.text

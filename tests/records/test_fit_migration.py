"""The fits, decisions and tunings that 0.2.0 stored open whole."""

import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest
import sqlalchemy as sa

from tiltyard.admin import copying
from tiltyard.records import decisions, standings, studies
from tiltyard.records.database import Database
from tiltyard.submission.votes.study import TuneResult

RECORDS = Path(__file__).parents[1] / "compatibility" / "releases" / "0.2.0" / "backup" / "records.db"
NAME, MOMENT = "tiny-llama_v1", datetime(2026, 5, 1, 3, tzinfo=UTC)
FIT = {"inputs": "abc", "ratings": {NAME: 1200.5}, "fitted_at": "2026-05-01T03:00:00Z", "judge_agreement": "It agrees."}
DECISIONS = {
    "below_floor": ("deactivate", "Confidently below the family-friendly floor of 0.5: it scored 0.100"),
    "unrated_too_long": ("deactivate", "Still unrated after 9.0 days, where the limit is 5"),
    "outranked": ("spare", "Confidently outside the best 1: rated 900. Spared: it is protected."),
    "behind_at_cap": ("deactivate", "Outside the best 1 at the cap of 5,000 battles"),
    "member_retired": ("deactivate", "its member a_v1 was retired"),
    "retention_over": ("teardown", "it has been inactive for 8.0 days"),
    "stale_profile": ("reprofile", "its profile is 40 days old"),
}
OUTCOMES = {
    "won": "won",
    "lost_final": "lost the final",
    "worse_half": "in the worse half after round 2",
    "failed": "it failed 2 requests: the server answered 500",
    "too_slow": "its median latency is above the limit of 1.5 s",
}


@pytest.fixture
def migrated(tmp_path, database_url):
    variants = [
        {"settings": {}, "rating": 0, "battles": 4, "latency": 1, "outcome": each} for each in OUTCOMES.values()
    ]
    tuning = {"start": NAME, "winner": NAME, "settings": {}, "variants": variants, "notes": []}
    tuning |= dict.fromkeys(("gain", "low", "high", "battles"), 0)
    rows = {
        "fits": [{"kind": "human", "document": FIT}, {"kind": "pairs", "document": [["a", "b"]]}],
        "studies": [{"run_key": "key", "kind": "Tuning", "submission_id": NAME, "document": tuning}],
        "decisions": [
            {"submission_id": NAME, "timestamp": MOMENT, "run_id": "r", "action": action, "reason": why, "numbers": {}}
            for action, why in DECISIONS.values()
        ],
    }
    database = Database(database_url)
    with copying.records_file(shutil.copyfile(RECORDS, tmp_path / "released.db")) as source:
        with source.write() as db:
            for name, values in rows.items():
                db.execute((table := sa.Table(name, sa.MetaData(), autoload_with=db)).delete())
                db.execute(table.insert(), values)
        copying.snapshot(source, database)
    database.migrate()
    with database.read() as db:
        yield db
    database.engine.dispose()


def test_the_scale_and_the_pairs_stay_and_the_rest_waits_for_a_fit(migrated):
    assert standings.last_fit(migrated) == standings.FitSummary(fitted_at=MOMENT, judge_agreement="It agrees.")
    assert (standings.scale(migrated), standings.upcoming_pairs(migrated)) == ({"human": {NAME: 1200.5}}, [("a", "b")])
    assert standings.whole_fit(migrated, kind="human") is None


def test_each_sentence_gets_its_type(migrated):
    assert {each.rule: (each.action, each.reason) for each in decisions.find(migrated)} == DECISIONS
    assert {each.fate: each.outcome for each in studies.find(migrated, TuneResult)["key"].variants} == OUTCOMES

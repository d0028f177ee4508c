"""A record's flat fields follow from its typed results, also when those were made from a 0.1.0 record."""

import pytest
import sqlalchemy as sa

from tests.support.results import MEASURED
from tiltyard.records import submissions
from tiltyard.records.database import Database, upgrade
from tiltyard.submission.projection import family_friendly_score_in, flat_fields
from tiltyard.submission.record import PublicRecord, new_record
from tiltyard.submission.request import parse_request
from tiltyard.submission.runs import Assignment
from tiltyard.submission.scores.results import Failure, Results

RESULTS = Results(
    **MEASURED.model_dump(exclude={"failure"}), failure=Failure(stage="serve", cause="it died: no memory")
)
REQUEST = {"model_repo": "m", "formatter": "pygmalion", "max_output_tokens": 64}
BLANK = new_record("m_v1", parse_request(REQUEST), Assignment(dag_id="d", run_id="r"), "owner")


def test_each_result_lands_in_fields_of_the_record():
    shown = BLANK.with_results(RESULTS).public()
    assert flat_fields(RESULTS).keys() <= PublicRecord.model_fields.keys()
    assert (shown["throughput_3p7s_high"], shown["throughput_at_target_reason"]) == (1.3, "still under 9 s")
    assert (shown["family_friendly_low"], shown["reply_words"], shown["entertaining"]) == (0.7, 21.5, 4.0)
    assert shown["failure_reason"] == "serve: it died: no memory"
    assert family_friendly_score_in(shown) == RESULTS.family_friendly


def test_a_new_result_leaves_the_others():
    record = BLANK.with_results(RESULTS).with_results(Results(failure=None))
    assert (record.internal.results, record.failure_reason, record.family_friendly_score) == (MEASURED, None, 0.9)


@pytest.mark.parametrize(
    ("fields", "results"),
    [(flat_fields(RESULTS), RESULTS), ({"family_friendly_score": 0.5, "family_friendly_reply_tokens": 64}, Results())],
)
def test_the_migration_makes_typed_results_and_keeps_every_flat_field(database_url, fields, results):
    record, database = BLANK.replace(thumbs_up=3, **fields), Database(database_url)
    document = record.model_dump(mode="json", exclude={"internal": {"results"}, "deployment_id": True})
    document["books"] = document.pop("internal")
    with database.write() as db:
        upgrade(db, "0005")
        old = sa.MetaData()
        old.reflect(db)
        columns = {name: getattr(record, name) for name in ("submission_id", "run_id", "developer_uid", "timestamp")}
        db.execute(old.tables["submissions"].insert().values(stem="m", status="pending", **columns))
        db.execute(old.tables["documents"].insert().values(submission_id="m_v1", document=document))
    database.migrate()
    with database.read() as db:
        migrated = submissions.get(db, "m_v1")
    database.engine.dispose()
    assert (migrated.internal.results, migrated.public()) == (results, record.public())

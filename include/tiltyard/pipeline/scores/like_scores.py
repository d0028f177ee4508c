"""Gets two models the scores that the gate compares."""

import re
from collections.abc import Sequence

from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.scores import scoring
from tiltyard.pipeline.scores.family_friendly import conversations_of
from tiltyard.records import history, submissions
from tiltyard.submission.record import Record
from tiltyard.submission.scores.results import JUDGED, JudgedScore
from tiltyard.submission.status import UNFINISHED


def scores_to_start(platform: Platform, pair: Sequence[Record]) -> list[scoring.Trigger]:
    """The family-friendly runs that would make their scores alike."""
    triggers = []
    for name in _without_like_score(platform, pair):
        with platform.db.write() as db:
            record = submissions.get(db, name)
            if not record.is_live or record.family_friendly_status in UNFINISHED:
                continue
            history.add_log(db, name, "INFO", "Starting family_friendly, as a comparison needs like scores")
            record = record.with_scores(JUDGED, cause=None)
            triggers.append(scoring.start(db, record, "family_friendly", "compare"))
    return triggers


def awaited_scores(platform: Platform, pair: Sequence[Record]) -> set[str]:
    """Those that the gate lacks, and that are on their way."""
    unlike = _without_like_score(platform, pair)
    lacking = [(each, "family_friendly") for each in pair if each.submission_id in unlike]
    lacking += [(each, "profiling") for each in pair if not each.impartial.latencies]
    return {score for record, score in lacking if record.is_live and record.score_status(score) in UNFINISHED}


def _without_like_score(platform: Platform, pair: Sequence[Record]) -> list[str]:
    """A run replaces both scores, so both must be as it would make them."""
    new, old = records = [each.impartial for each in pair]
    scores = ((new.judged(kind), old.judged(kind)) for kind in JUDGED)
    if all(ours and theirs and ours.judged_on == theirs.judged_on for ours, theirs in scores):
        return []
    judge, tokens = platform.settings.judge_spec.name(), platform.settings.family_friendly_reply_tokens
    present = [(judge, conversations_of(platform, kind).version, tokens) for kind in JUDGED]
    outdated = [each for each in records if [_workload(each.judged(kind)) for kind in JUDGED] != present]
    # If neither seems so, the judge's repo has had a commit between the two.
    older = min(records, key=lambda each: each.family_friendly_at or each.timestamp)
    return [each.submission_id for each in outdated or [older]]


def _workload(score: JudgedScore | None) -> tuple[str, str | None, int | None] | None:
    """Without the judge's revision, which is known only once the judge is loaded."""
    if score is None:
        return None
    return re.sub(r"@[0-9a-f]{12} ", " ", str(score.judge)), score.conversations, score.reply_tokens

"""Is the new model better than the old one?"""

import difflib
import math
import time
from collections import Counter
from collections.abc import Iterator

from sqlalchemy import Connection

from tiltyard.arena.ratings import Ratings
from tiltyard.arena.sequential import Gap
from tiltyard.arena.wilson import Z_95
from tiltyard.errors import InputError, TransientError
from tiltyard.pipeline.arena import judged_battles, rating
from tiltyard.pipeline.arena.judged_fights import MAX_BARREN_ROUNDS, NO_JUDGE, Fights, require_fair_judge
from tiltyard.pipeline.arena.kept_fits import kept_until_votes_change
from tiltyard.pipeline.arena.votes import Votes
from tiltyard.pipeline.job import Job
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.rights import require_modest, require_owner, usual_limit
from tiltyard.records import battles, standings, submissions
from tiltyard.records.arena import studies
from tiltyard.settings import Settings
from tiltyard.submission.record import Record
from tiltyard.submission.runs import Run
from tiltyard.submission.votes.battle import Battle
from tiltyard.submission.votes.study import CompareConf, Comparison, Example, Verdict
from tiltyard.validation import parse

_DEFAULT_BATTLES = 5000
_EXAMPLES, _EXAMPLES_AMONG, _EXAMPLE_CHARACTERS = 3, 200, 400
_SLOWER_TIMES, _SLOWER_SECONDS = 1.5, 0.5
_VERDICTS: dict[Verdict, str] = {
    "better": "{new} is better than {old}",
    "no_worse": "{new} is less than {margin:g} points worse than {old}, if at all",
    "worse": "{new} is worse than {old}",
    "undecided": "These battles cannot tell whether {new} is within {margin:g} points of {old}",
}


def allowed_comparison(db: Connection, settings: Settings, user: str, conf: CompareConf) -> tuple[Record, Record]:
    new, old = submissions.named(db, conf.new), submissions.named(db, conf.old)
    if new.submission_id == old.submission_id:
        raise InputError(f"both sides are {new.submission_id}")
    if conf.battles != 0:
        require_owner(settings, user, new)
        require_modest(settings, user, "battles", conf.battles, settings.battle_budget)
        if not settings.battle_judge:
            raise InputError(f"{NO_JUDGE}. Or decide from the stored votes, with 0 battles")
        for record in (new, old):
            require_fair_judge(settings, record)
            if not record.is_live:
                raise InputError(f"{record.submission_id} is {record.status}; only live models can fight")
    return new, old


def needs_judge(platform: Platform, run: Run) -> bool:
    with platform.db.read() as db:
        allowed_comparison(db, platform.settings, run.user, conf := parse(CompareConf, run.conf))
    return conf.battles != 0


def fight(platform: Platform, run: Run) -> None:
    """Until the case is decided, or the budget or the time is spent. A second try goes on from the last round."""
    conf, settings = parse(CompareConf, run.conf), platform.settings
    with platform.db.read() as db:
        new, old = (each.submission_id for each in allowed_comparison(db, settings, run.user, conf))
        seen = _outcomes(new, battles.between(db, new, old, run_key=run.key))
    budget = conf.battles or min(_DEFAULT_BATTLES, usual_limit(settings.battle_budget))
    fights, barren = Fights(platform, judged_battles.load_battle_judge(platform)), 0
    deadline = time.monotonic() + judged_battles.MAX_FIGHT_SECONDS
    while seen.total() < budget and time.monotonic() < deadline and not _gap(seen).is_decided(conf.margin):
        numbers = range(seen.total(), min(budget, seen.total() + settings.battle_round))
        # Sides alternate, as a judge may favour one.
        finished, failure = fights.round(
            Job(platform, run, new), [(old, new) if n % 2 else (new, old) for n in numbers]
        )
        seen += _outcomes(new, finished)
        if (barren := barren + 1 if failure else 0) == MAX_BARREN_ROUNDS:
            raise TransientError(f"no battle finished in {barren} rounds, after {seen.total()} that did: {failure}")


def report(platform: Platform, run: Run) -> Comparison:
    conf = parse(CompareConf, run.conf)
    rating.refresh(platform)
    with platform.db.read() as db:
        new, old = submissions.named(db, conf.new), submissions.named(db, conf.old)
        fought = battles.between(db, new.submission_id, old.submission_id, run_key=run.key)
        agreement = standings.last_fit(db, "human").judge_agreement
    if conf.battles == 0:
        found = from_stored_votes(platform, new, old, conf.margin)
    else:
        gap = _gap(_outcomes(new.submission_id, fought)) if fought else None
        source = f"{len(fought):,} battles judged by {fought[0].voter if fought else platform.settings.battle_judge}"
        found = _comparison(platform.settings, new, old, conf.margin, gap, fought, source)
    if agreement:
        found = found.model_copy(update={"reasons": [*found.reasons, agreement]})
    with platform.db.append() as db:
        studies.save(db, run, found)
    return found


@kept_until_votes_change
def _ratings_and_judge(platform: Platform) -> tuple[Ratings, str | None]:
    with platform.db.read() as db:
        votes = Votes.read(db, platform.settings.battle_judge)
    return votes.ratings(platform.settings.deciding_votes), votes.judge


def from_stored_votes(platform: Platform, new: Record, old: Record, margin: float) -> Comparison:
    """By the deciding ratings, so their battles with other models count too."""
    ratings, judge = _ratings_and_judge(platform)
    kind, names, gap = platform.settings.deciding_votes, [new.submission_id, old.submission_id], None
    if math.isfinite(error := ratings.difference_errors(names)[0, 1]):
        gap = Gap.of_estimate(ratings.by_name[names[0]].rating - ratings.by_name[names[1]].rating, float(error))
    with platform.db.read() as db:
        fought = [] if kind == "judge" else battles.between(db, names[0], names[1], kind="human")
        fought += [] if kind == "human" else battles.between(db, names[0], names[1], kind="judge", voter=judge)
    return _comparison(platform.settings, new, old, margin, gap, fought, f"the stored {kind} votes")


def _comparison(
    settings: Settings, new: Record, old: Record, margin: float, gap: Gap | None, fought: list[Battle], source: str
) -> Comparison:
    verdict, seen = gap.verdict(margin) if gap else "undecided", _outcomes(new.submission_id, fought)
    words = _VERDICTS[verdict].format(new=new.submission_id, old=old.submission_id, margin=margin)
    numbers = (
        f"the gap is {gap.gap:+.0f} points ({gap.low:+.0f} to {gap.high:+.0f})" if gap else "no battle connects them"
    )
    checks = [*_friendliness(settings, new, old), *_latency(new, old)]
    return Comparison(
        new=new.submission_id,
        old=old.submission_id,
        verdict="worse" if any(has_failed for has_failed, _ in checks) else verdict,
        **vars(gap) if gap else dict.fromkeys(("gap", "low", "high")),
        margin=margin,
        battles=len(fought),
        wins=seen["new"],
        ties=seen["tie"],
        losses=seen["old"],
        reasons=[f"{words}: by {source}, {numbers}.", *(text for _, text in checks)],
        examples=_examples(new.submission_id, fought),
    )


def _friendliness(settings: Settings, new: Record, old: Record) -> Iterator[tuple[bool, str]]:
    high, floor = new.family_friendly_high, settings.family_friendly_floor
    if high is not None and floor is not None and high < floor:
        yield True, f"It fails: its family-friendly score is at most {high:.2f}, below the floor of {floor:g}."
    if high is None or old.family_friendly_low is None or new.judged_on != old.judged_on:
        yield False, "Family-friendliness is not compared, as they have no scores from the same judge and workload."
    else:
        scores = f"{new.family_friendly_score:.2f} against {old.family_friendly_score:.2f}"
        is_worse = high < old.family_friendly_low
        yield is_worse, f"{'It fails: it is' if is_worse else 'It is not'} clearly less family-friendly, at {scores}."


def _latency(new: Record, old: Record) -> Iterator[tuple[bool, str]]:
    levels = {level.batch_size: level for level in old.latencies or []}
    shared = [(level, levels[level.batch_size]) for level in new.latencies or [] if level.batch_size in levels]
    if not shared or (new.hardware, new.measured_on) != (old.hardware, old.measured_on):
        yield False, "Latency is not compared, as they have no profiles of the same lengths on the same hardware."
        return
    ours, theirs = shared[0]
    at_least = ours.latency_mean - Z_95 * (ours.latency_standard_error or 0)
    at_most = theirs.latency_mean + Z_95 * (theirs.latency_standard_error or 0)
    is_worse = at_least > max(_SLOWER_TIMES * at_most, at_most + _SLOWER_SECONDS)
    seconds = f"{ours.latency_mean:.2f} s against {theirs.latency_mean:.2f} s"
    yield is_worse, f"{'It fails: it is' if is_worse else 'It is not'} much slower, at {seconds}."


def _side(new: str, battle: Battle) -> str:
    return "tie" if battle.winner == "tie" else "new" if (battle.winner == "left") == (battle.left == new) else "old"


def _outcomes(new: str, fought: list[Battle]) -> Counter[str]:
    return Counter(_side(new, battle) for battle in fought)


def _gap(seen: Counter[str]) -> Gap:
    return Gap.of_battles(seen["new"], seen["old"], seen["tie"])


def _examples(new: str, fought: list[Battle]) -> list[Example]:
    """For each winner, the battles whose replies are least alike. Viewers read these, so none is an app user's."""
    found = []
    for battle in [each for each in fought if each.has_texts and not each.key_name and each.winner != "tie"][
        :_EXAMPLES_AMONG
    ]:
        replies = [_start_of(str(reply)) for reply in (battle.left_reply, battle.right_reply)]
        ours, theirs = replies if battle.left == new else replies[::-1]
        turns = battle.conversation.chat_history if battle.conversation else []
        message = turns[-1].message[-_EXAMPLE_CHARACTERS:] if turns else ""
        found.append(Example(message=message, new_reply=ours, old_reply=theirs, winner=_side(new, battle)))
    unique = sorted(
        dict.fromkeys(found),
        key=lambda each: difflib.SequenceMatcher(None, each.new_reply.split(), each.old_reply.split()).ratio(),
    )
    return [each for side in ("new", "old") for each in [one for one in unique if one.winner == side][:_EXAMPLES]]


def _start_of(reply: str) -> str:
    return reply if len(reply) <= _EXAMPLE_CHARACTERS else f"{reply[:_EXAMPLE_CHARACTERS]}…"

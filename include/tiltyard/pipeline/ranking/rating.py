"""From the stored votes to the one stored fit, which has each record's standing and serves every page and command."""

import threading
from datetime import datetime
from importlib.metadata import version

import numpy as np
from sqlalchemy import Connection

from tiltyard.arena.pairing import draw_pairs
from tiltyard.arena.ratings import Rating, Ratings
from tiltyard.arena.style_control import style_ratings, styled_tally
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking.contenders import eligibility, policy, to_pair
from tiltyard.pipeline.ranking.fit import Fit, Votes, on_the_arenas_set
from tiltyard.records import battles, judged, judges, standings, styles, submissions
from tiltyard.records.standings import RatingPoint, StoredFit
from tiltyard.settings import Settings
from tiltyard.submission.names import digest
from tiltyard.submission.runs import now
from tiltyard.submission.status import LIVE
from tiltyard.submission.votes.battle import VOTE_KINDS, RatingKind
from tiltyard.submission.votes.standing import KindRating, Standing
from tiltyard.submission.votes.style import StyleControlled

_RELEASE = version("tiltyard")
_UPCOMING_PAIRS = 500
_FEW_VOTES, _FEW_MODELS = 20_000, 300  # up to both, a fit takes under about half a second

_fitting = threading.Lock()  # so that a process never holds two large fits


def refresh(platform: Platform) -> None:
    """Rate each kind of vote and store the fit, unless nothing that it depends on has changed."""
    if not is_current(platform):
        current_fit(platform)


def current_fit(platform: Platform) -> Fit:
    """For a decision that acts, which must count every vote. It can take long, so hold no write lock."""
    with _fitting:
        with platform.db.read() as db:
            stored = standings.whole_fit(db, inputs=_inputs(db, platform.settings))
        return Fit(**stored) if stored else _refit(platform)


def fit_for_readers(platform: Platform) -> Fit:
    """For a page or a forecast. A small arena's is current, and a large one's is as it was last stored."""
    settings, small = platform.settings, is_small(platform)
    with platform.db.read() as db:
        wanted = {"inputs": _inputs(db, settings)} if small else {"kind": settings.deciding_votes}
        if stored := standings.whole_fit(db, **wanted):
            return Fit(**stored)
        if small:  # it is not stored, so that a reader waits for no writer
            votes = Votes.read(db, settings)
            return Fit.of(votes, votes.impartial(db), settings.deciding_votes, now())
    return current_fit(platform)


def is_current(platform: Platform) -> bool:
    with platform.db.read() as db:
        return standings.last_fit(db).inputs == _inputs(db, platform.settings)


def is_small(platform: Platform) -> bool:
    with platform.db.read() as db:
        return standings.count(db) <= _FEW_MODELS and battles.version_of_votes(db)[0] <= _FEW_VOTES


def _refit(platform: Platform) -> Fit:
    settings, started = platform.settings, now()
    with platform.db.read() as db:
        inputs, votes = _inputs(db, settings), Votes.read(db, settings)
        impartial = votes.impartial(db)
    fit = Fit.of(votes, impartial, settings.deciding_votes, started)
    rated = {kind: votes.ratings(kind) for kind in dict.fromkeys([*VOTE_KINDS, fit.kind])}
    with platform.db.read() as db:
        lengths, live = submissions.column(db, "max_output_tokens"), submissions.find(db, LIVE)
        field = to_pair(db, settings, rated["human"])
    styled = _style_controlled(platform, votes, rated)

    names = {name for ratings in rated.values() for name in ratings.by_name}
    new = {name: _standing(settings, name, rated, styled, lengths.get(name), started) for name in names}
    scale = {
        kind: {
            name: each.rating for name, each in ratings.by_name.items() if new[name].ratings[kind].rating is not None
        }
        for kind, ratings in rated.items()
    }
    pairs = draw_pairs(rated["human"], field, policy(settings), _UPCOMING_PAIRS, np.random.default_rng())
    points = [
        RatingPoint(submission_id=record.submission_id, timestamp=now(), kind=kind, **shown.model_dump())
        for record in live
        for kind, shown in new.get(record.submission_id, Standing()).ratings.items()
        if shown.rating is not None and _has_fought_since(record.ratings.get(kind), shown)
    ]
    stored = StoredFit(
        inputs=inputs,
        fitted_at=started,
        judge_agreement=None if fit.kind == "human" else fit.standing.in_words,
        kind=fit.kind,
        pairs=pairs,
        scale=scale,
        document=fit.model_dump(mode="json"),
        human_ratings=fit.human_ratings,
        deciding_ratings=fit.deciding_ratings,
    )
    with platform.db.write() as db:
        last = standings.last_fit(db)
        # Another process may have stored the same fit meanwhile, or a later one.
        if last.inputs != inputs and (last.fitted_at or started) <= started:
            standings.replace(db, stored, new)
            standings.add_points(db, points)
    return fit


def _inputs(db: Connection, settings: Settings) -> str:
    """Changes whenever `Votes.read` would give something else, or the rules or the release change."""
    votes = battles.version_of_votes(db), judged.checks(db), dict(judged.count_waiting(db))
    judge = settings.battle_judge, settings.battle_rubric, settings.dataset, judges.lineage(db, judges.in_use(db))
    rules = settings.deciding_votes, judge, eligibility(settings), _RELEASE
    return digest(str([votes, list(submissions.statuses(db, LIVE)), rules]))


def _style_controlled(
    platform: Platform, votes: Votes, rated: dict[RatingKind, Ratings]
) -> dict[RatingKind, dict[str, StyleControlled]]:
    """Beside combined ratings stand people's, as a judge's taste in style need not be theirs."""
    with platform.db.read() as db:
        people = styled_tally(styles.of_people(db))
        is_rated = on_the_arenas_set(db, platform.settings)
        rows = styles.of_judge(db, judges.lineage(db, votes.judge), is_rated) if votes.judged.names else ()
        by_judge = styled_tally(row for row in rows if votes.picked.isdisjoint(row[1:3]))
    least = platform.settings.rating_min_battles
    return {
        kind: style_ratings(by_judge if kind == "judge" else people, plain, live=votes.live, min_battles=least)
        for kind, plain in rated.items()
    }


def _has_fought_since(before: KindRating | None, after: KindRating) -> bool:
    return before is None or before.num_battles != after.num_battles


def _standing(
    settings: Settings,
    name: str,
    rated: dict[RatingKind, Ratings],
    styled: dict[RatingKind, dict[str, StyleControlled]],
    output_tokens: int | None,
    moment: datetime,
) -> Standing:
    found = {kind: ratings.by_name[name] for kind, ratings in rated.items() if name in ratings.by_name}
    shown = {kind: _shown(rating, styled[kind][name], settings.rating_min_battles) for kind, rating in found.items()}
    if (kind := settings.deciding_votes) not in found:
        reason = f"it has no {kind} votes, which are the ones that rank"
        return Standing(ratings=shown, ineligible_reason=reason, why_unranked=reason, rated_at=moment)
    unranked = eligibility(settings).why_unranked(found[kind], output_tokens)
    return Standing(
        num_battles=shown[kind].num_battles,
        num_wins=shown[kind].num_wins,
        celo_rating=shown[kind].rating,
        celo_rating_low=shown[kind].low,
        celo_rating_high=shown[kind].high,
        style_controlled=styled[kind][name],
        rated_by=kind,
        ineligible_reason=unranked and unranked.rule,
        why_unranked=unranked and unranked.in_words,
        ratings=shown,
        rated_at=moment,
    )


def _shown(rating: Rating, styled: StyleControlled, min_battles: int) -> KindRating:
    is_shown = rating.num_battles >= min_battles
    value, low, high = (round(each, 2) if is_shown else None for each in (rating.rating, rating.low, rating.high))
    counts = {"num_battles": rating.num_battles, "num_wins": rating.num_wins}
    return KindRating(rating=value, low=low, high=high, **counts, style_controlled=styled if styled.battles else None)

"""From the stored votes to each record's standing."""

from datetime import datetime

import numpy as np
from sqlalchemy import Connection

from tiltyard.arena.pairing import draw_pairs
from tiltyard.arena.ratings import Rating, Ratings
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking.contenders import eligibility, policy, to_pair
from tiltyard.pipeline.ranking.votes import Votes, version_of_inputs
from tiltyard.records import standings, submissions
from tiltyard.records.standings import RatingPoint, StoredFit
from tiltyard.settings import Settings
from tiltyard.submission.names import digest
from tiltyard.submission.runs import now
from tiltyard.submission.status import LIVE
from tiltyard.submission.votes.battle import VOTE_KINDS, RatingKind
from tiltyard.submission.votes.standing import KindRating, Standing

_UPCOMING_PAIRS = 500


def current_ratings(platform: Platform, kind: RatingKind) -> Ratings:
    """A fresh fit, which is not stored."""
    with platform.db.read() as db:
        votes = Votes.read(db, platform.settings.battle_judge)
    return votes.ratings(kind)


def refresh(platform: Platform) -> None:
    """Rate each kind of vote and store the standings, unless nothing that they depend on has changed."""
    settings, started = platform.settings, now()
    with platform.db.read() as db:
        if standings.last_fit(db, "human").inputs == (inputs := _inputs(db, settings)):
            return
        votes = Votes.read(db, settings.battle_judge)
    kinds: list[RatingKind] = [*VOTE_KINDS, settings.deciding_votes]
    rated = {kind: votes.ratings(kind) for kind in dict.fromkeys(kinds)}
    with platform.db.read() as db:
        lengths, live = standings.output_lengths(db), submissions.find(db, LIVE)
        field = to_pair(db, settings, rated["human"])
        standing = None if settings.deciding_votes == "human" else votes.impartial(db).standing(rated["judge"])

    names = {name for ratings in rated.values() for name in ratings.by_name}
    new = {name: _standing(settings, name, rated, lengths.get(name), started) for name in names}
    fits = {
        kind: StoredFit(
            inputs=inputs,
            ratings={
                name: each.rating
                for name, each in ratings.by_name.items()
                if each.num_battles >= settings.rating_min_battles
            },
            fitted_at=started,
            judge_agreement=standing and standing.in_words,
        )
        for kind, ratings in rated.items()
    }
    pairs = draw_pairs(rated["human"], field, policy(settings), _UPCOMING_PAIRS, np.random.default_rng())
    points = [
        RatingPoint(submission_id=record.submission_id, timestamp=now(), kind=kind, **shown.model_dump())
        for record in live
        for kind, shown in new.get(record.submission_id, Standing()).ratings.items()
        if shown.rating is not None and _has_fought_since(record.ratings.get(kind), shown)
    ]
    with platform.db.write() as db:
        if (standings.last_fit(db, "human").fitted_at or started) <= started:  # or a later fit was quicker
            standings.replace(db, fits, new, pairs)
            standings.add_points(db, points)


def _inputs(db: Connection, settings: Settings) -> str:
    rules = settings.deciding_votes, settings.battle_judge, eligibility(settings)
    return digest(str([version_of_inputs(db), rules]))


def _has_fought_since(before: KindRating | None, after: KindRating) -> bool:
    return before is None or before.num_battles != after.num_battles


def _standing(
    settings: Settings, name: str, rated: dict[RatingKind, Ratings], output_tokens: int | None, moment: datetime
) -> Standing:
    found = {kind: ratings.by_name[name] for kind, ratings in rated.items() if name in ratings.by_name}
    shown = {kind: _shown(rating, settings.rating_min_battles) for kind, rating in found.items()}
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
        rated_by=kind,
        ineligible_reason=unranked and unranked.rule,
        why_unranked=unranked and unranked.in_words,
        ratings=shown,
        rated_at=moment,
    )


def _shown(rating: Rating, min_battles: int) -> KindRating:
    is_shown = rating.num_battles >= min_battles
    value, low, high = (round(each, 2) if is_shown else None for each in (rating.rating, rating.low, rating.high))
    return KindRating(rating=value, low=low, high=high, num_battles=rating.num_battles, num_wins=rating.num_wins)

"""What a sweep would do at a given moment. The real one, the dry run and `status` all ask these functions."""

from collections import Counter
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, Self

from sqlalchemy import Connection

from tiltyard.arena.ratings import Ratings
from tiltyard.arena.retirement import Contender, Policy, decide
from tiltyard.pipeline.arena.contenders import contenders, eligibility, policy
from tiltyard.pipeline.arena.votes import Votes
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.scores.profile_reuse import one_of_each_profile
from tiltyard.records import decisions, deployments, submissions
from tiltyard.records.decisions import SweepDecision
from tiltyard.settings import Settings
from tiltyard.submission.deployment import Deployment
from tiltyard.submission.record import Record
from tiltyard.submission.status import LIVE, ScoreStatus, Status
from tiltyard.submission.votes.battle import RatingKind

# Shorter than a day, so that last night's removals never count against tonight's.
_ONE_NIGHT = timedelta(hours=12)
_DAY = timedelta(days=1)


@dataclass(frozen=True)
class Evidence:
    """The slow part of a snapshot, which is worked out before the write lock is taken."""

    shown: Ratings  # the leaderboard's
    deciding: Ratings  # without submitters' own votes and the weightiest voter's
    voters: Counter[str]
    weights: dict[str, float]

    @classmethod
    def gather(cls, platform: Platform) -> Self:
        kind = platform.settings.deciding_votes
        with platform.db.read() as db:
            votes = Votes.read(db, platform.settings.battle_judge)
            impartial = votes.without_own_votes(db)
        return cls(votes.ratings(kind), *impartial.for_retirement(kind))

    def ranked(self, settings: Settings, live: list[Contender], records: dict[str, Record]) -> list[Contender]:
        """With what the votes say of each."""
        field = [self._contender(settings, each, records[each.name]) for each in live if each.name in records]
        best_first = sorted(
            (each.name for each in field if not each.unranked), key=lambda name: -self.shown.by_name[name].rating
        )
        ranks = {name: rank for rank, name in enumerate(best_first, 1)}
        return [replace(each, rank=ranks.get(each.name)) for each in field]

    def _contender(self, settings: Settings, plain: Contender, record: Record) -> Contender:
        unranked = eligibility(settings).why_unranked(self.shown.by_name.get(plain.name), record.max_output_tokens)
        # With a judge's ratings as the prior, people's votes on any model bear on all.
        voters = {"human": self.voters[plain.name], "combined": max(self.voters.values(), default=0)}
        return replace(
            plain,
            unranked=unranked.in_words if unranked else None,
            voters=voters.get(settings.deciding_votes),
            weight=self.weights.get(plain.name, 0),
        )


@dataclass(frozen=True)
class Snapshot:
    ratings: Ratings
    kind: RatingKind
    field: list[Contender]
    policy: Policy
    max_removals: int
    records: dict[str, Record]  # the live and the pending
    deployments: dict[str, Deployment]

    @classmethod
    def take(cls, db: Connection, settings: Settings, evidence: Evidence, moment: datetime) -> Self:
        records = {record.submission_id: record for record in submissions.find(db, [*LIVE, Status.PENDING])}
        tonight = decisions.find(db, moment - _ONE_NIGHT, action="deactivate")
        return cls(
            ratings=evidence.deciding,
            kind=settings.deciding_votes,
            field=evidence.ranked(settings, contenders(db, moment), records),
            policy=policy(settings),
            max_removals=max(0, settings.max_removals - sum("member" not in each.numbers for each in tonight)),
            records=records,
            deployments={each.deployment_id: each for each in deployments.find(db)},
        )


def deactivations(snapshot: Snapshot) -> list[SweepDecision]:
    """With those that are spared, and the blends that lose a member."""
    chosen, removed = [], []
    for found in decide(snapshot.ratings, snapshot.field, snapshot.policy, max_removals=snapshot.max_removals):
        if found.action != "keep":
            reason, numbers = found.reason, {**found.numbers, "votes": snapshot.kind}
            if found.action == "deactivate":
                removed.append(found.name)
                effect, freed = _room_freed(snapshot, found.name, removed)
                reason, numbers = f"{reason.removesuffix('.')}; {effect}", numbers | freed
            chosen.append(SweepDecision(submission_id=found.name, action=found.action, reason=reason, numbers=numbers))
    for name, blend in snapshot.records.items():
        if name not in removed and (lost := [member for member in blend.submissions if member in removed]):
            reason = f"its member {lost[0]} was retired"
            chosen = [each for each in chosen if each.submission_id != name]
            chosen.append(
                SweepDecision(submission_id=name, action="deactivate", reason=reason, numbers={"member": lost[0]})
            )
    return chosen


def teardowns(db: Connection, settings: Settings, moment: datetime) -> list[SweepDecision]:
    retention, chosen = settings.retention_days, []
    for name, since in submissions.inactive_since(db).items():
        if (days := (moment - since) / _DAY) >= retention:
            reason = f"it has been inactive for {days:.1f} days, and artifacts are kept for {retention:g}"
            chosen.append(_decision(name, "teardown", reason, days_inactive=days))
    return chosen


def stale_profiles(live: list[Record], settings: Settings, moment: datetime) -> list[SweepDecision]:
    # A profile that failed is reconcile's to start again.
    ages = [
        ((moment - record.profiled_at) / _DAY, record.submission_id)
        for record in one_of_each_profile(live)
        if record.profiled_at and record.profiling_status is ScoreStatus.SUCCESS
    ]
    return [
        _decision(name, "reprofile", f"its profile is {days:.0f} days old", profile_age_days=days)
        for days, name in sorted(ages, key=lambda aged: -aged[0])[: settings.reprofile_budget]
        if days >= settings.reprofile_days
    ]


def unranked_holders(snapshot: Snapshot) -> list[dict[str, Any]]:
    """The models that hold room, and that no rating will retire as they are."""
    days = snapshot.policy.unrated_days
    remedy = "set unrated_days to retire it" if days is None else f"unrated_days retires it after {days:g} days"
    found = []
    for each in snapshot.field:
        if each.unranked and (deployment := snapshot.deployments.get(snapshot.records[each.name].deployment_id or "")):
            room = {"deployment_id": deployment.deployment_id, "gpus": deployment.replicas * deployment.placement.gpus}
            found.append({"submission_id": each.name, "reason": each.unranked, "remedy": each.spared or remedy} | room)
    return found


def _decision(submission_id: str, action: Any, reason: str, **numbers: float) -> SweepDecision:
    return SweepDecision(submission_id=submission_id, action=action, reason=reason, numbers=numbers)


def _room_freed(snapshot: Snapshot, submission_id: str, removed: list[str]) -> tuple[str, dict[str, Any]]:
    """By this removal, after those before it. Only the last to leave a deployment frees its room."""
    own = snapshot.records[submission_id].deployment_id
    deployment = snapshot.deployments.get(own or "")
    staying = [name for name, each in snapshot.records.items() if each.deployment_id == own and name not in removed]
    if deployment is None or staying:
        why = f"{len(staying)} more stay on its server" if deployment else "it has no server"
        return f"this frees no room, as {why}", {"frees_server": False, "gpus_freed": 0}
    gpus = deployment.replicas * deployment.placement.gpus
    room = f"{gpus} GPU{'s' * (gpus > 1)} in pool {deployment.placement.pool}" if gpus else "its server's memory"
    return f"this frees {room}", {"frees_server": True, "gpus_freed": gpus}
